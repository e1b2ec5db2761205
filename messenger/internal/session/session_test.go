package session

import (
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
)

func TestOneOfTwoSimultaneousReconnectsWaits(t *testing.T) {
	low, high := denc.Addr{Nonce: 1}, denc.Addr{Nonce: 2}
	for name, tt := range map[string]struct {
		state     State
		redialing bool
		want      msgr2.Tag
	}{
		"the lower address insists": {State{Local: low, Remote: high, ConnectSeq: 1}, true, msgr2.TagWait},
		"the higher yields":         {State{Local: high, Remote: low, ConnectSeq: 1}, true, msgr2.TagSessionReconnectOK},
		"no dial of ours, no race":  {State{Local: low, Remote: high, ConnectSeq: 1}, false, msgr2.TagSessionReconnectOK},
	} {
		if got, _ := tt.state.AnswerReconnect(&msgr2.Reconnect{ConnectSeq: 1}, 0, tt.redialing); got != tt.want {
			t.Errorf("%s: tag %d, want %d", name, got, tt.want)
		}
	}
}

func TestJudgeIdent(t *testing.T) {
	for name, tt := range map[string]struct {
		used, older bool
		id          msgr2.Ident
		want        Verdict
	}{
		"our answer was lost":               {false, false, msgr2.Ident{Cookie: 1, GlobalSeq: 11}, Repeated},
		"it would number its messages anew": {true, false, msgr2.Ident{Cookie: 1, GlobalSeq: 11}, Restarted},
		"a new cookie":                      {false, true, msgr2.Ident{Cookie: 2, GlobalSeq: 11}, Restarted},
		"a socket that lost a race":         {false, true, msgr2.Ident{Cookie: 2, GlobalSeq: 9}, Stale},
		"a restart with the clock behind":   {false, false, msgr2.Ident{Cookie: 2, GlobalSeq: 9}, Restarted},
		"a new Ceph daemon counts from 1":   {false, true, msgr2.Ident{Cookie: 2, GlobalSeq: 1, Addr: denc.Addr{Nonce: 7}}, Restarted},
	} {
		s := State{ClientCookie: 1, PeerGlobalSeq: 10}
		if got := s.JudgeIdent(&tt.id, tt.used, tt.older); got != tt.want {
			t.Errorf("%s: verdict %d, want %d", name, got, tt.want)
		}
	}
}

func TestBackoff(t *testing.T) {
	for _, tt := range []struct {
		attempt int
		jitter  float64
		want    time.Duration
	}{{0, 0, 0}, {1, 0, 100}, {2, 0, 200}, {3, 0.5, 300}, {4, 0, 500}, {1 << 30, 0, 500}} {
		if got := Backoff(tt.attempt, 100, 500, tt.jitter); got != tt.want {
			t.Errorf("attempt %d, jitter %v: %v, want %v", tt.attempt, tt.jitter, got, tt.want)
		}
	}
}
