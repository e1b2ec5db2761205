package session

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
)

func TestAckFreesEachMessageOnce(t *testing.T) {
	s := State{Sent: 5}
	for _, tt := range []struct {
		ack  uint64
		want int
	}{{2, 2}, {2, 0}, {1, 0}, {99, 3}, {5, 0}} {
		if got := s.Ack(tt.ack); got != tt.want {
			t.Errorf("Ack(%d) = %d, want %d", tt.ack, got, tt.want)
		}
	}
}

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
		if got, _ := tt.state.AnswerReconnect(&msgr2.Reconnect{ConnectSeq: 1}, tt.redialing); got != tt.want {
			t.Errorf("%s: tag %d, want %d", name, got, tt.want)
		}
	}
}

func TestJudgeIdent(t *testing.T) {
	for name, tt := range map[string]struct {
		received uint64
		id       msgr2.Ident
		want     Verdict
	}{
		"our answer was lost":               {0, msgr2.Ident{Cookie: 1, GlobalSeq: 11}, Repeated},
		"it would number its messages anew": {1, msgr2.Ident{Cookie: 1, GlobalSeq: 11}, Restarted},
		"a new cookie":                      {0, msgr2.Ident{Cookie: 2, GlobalSeq: 11}, Restarted},
		"a socket that lost a race":         {0, msgr2.Ident{Cookie: 2, GlobalSeq: 9}, Stale},
		"a new Ceph daemon counts from 1":   {0, msgr2.Ident{Cookie: 2, GlobalSeq: 1, Addr: denc.Addr{Nonce: 7}}, Restarted},
	} {
		s := State{ClientCookie: 1, PeerGlobalSeq: 10, Received: tt.received}
		if got := s.JudgeIdent(&tt.id); got != tt.want {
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

func TestQueueKeepsOrderAsItGrowsAndWraps(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	var q Queue[int]
	pushed, popped := 0, 0
	for range 10000 {
		if q.Len() == 0 || r.IntN(100) < 52 {
			*q.Push() = pushed
			pushed++
			continue
		}
		if got := *q.Pop(); got != popped || q.Len() != pushed-popped-1 {
			t.Fatalf("popped %d, leaving %d; want %d, leaving %d", got, q.Len(), popped, pushed-popped-1)
		}
		popped++
		q.Shrink()
	}
}
