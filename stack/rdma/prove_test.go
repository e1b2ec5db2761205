package rdma

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/fake"
)

// deadPaths are the ways in which a path carries nothing, and what an error says of each.
var deadPaths = map[string]struct {
	kill  func(dialer, listener *fake.Host)
	words []string
}{
	"a firewall":  {func(_, l *fake.Host) { l.DropPackets(0) }, []string{"at the dialer", "a SEND of 16 bytes failed: transport retries", "UDP port 4791"}},
	"a small MTU": {func(_, l *fake.Host) { l.DropPackets(1000) }, []string{"a SEND of 1024 bytes", "too small an MTU"}},
	"one way":     {func(_, l *fake.Host) { l.FailRequest(1, verbs.RetryExceeded) }, []string{"at the listener", "UDP port 4791"}},
	"silence":     {func(d, _ *fake.Host) { d.HoldSends() }, []string{"did not complete: no answer within", "UDP port 4791"}},
}

func TestDeadPathIsNamedWithItsLikelyCauses(t *testing.T) {
	for name, tt := range deadPaths {
		runSimulated(t, name, func(t *testing.T, on fabric) {
			a, b := on(t, Options{HandshakeTimeout: 5 * time.Second}, Options{})
			tt.kill(a.host, b.host)
			_, err := a.Dial(t.Context(), b.listen().Addr().String())
			wantErrorText(t, err, append(tt.words, "the RDMA path from fake0/1 to GID fd00::1 over RoCE v2", "ms_async_rdma_fallback=true")...)
			if errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("got %v, want the proof to give up before the handshake does", err)
			}
			b.awaitLog("the RDMA path")
		})
	}
}

func TestDeadPathFallsBackAndIsRemembered(t *testing.T) {
	for name, tt := range deadPaths {
		runSimulated(t, name, func(t *testing.T, on fabric) {
			a, b := on(t, Options{Fallback: true}, Options{Fallback: true})
			tt.kill(a.host, b.host)
			listener := b.listen()
			for range 3 {
				near, far := a.dial(listener)
				transfer(t, near, far, pattern(100))
				if got := far.Status(); got.Provider != simulatedTCP || !strings.Contains(got.Reason, "the RDMA path") {
					t.Errorf("got %+v, want tcp because of the path", got)
				}
			}
			a.want("created_queue_pair", 1)
			b.want("created_queue_pair", 1)
		})
	}
}

func TestDeadPathIsTriedAgainIfNothingElseWorks(t *testing.T) {
	a, b := onFake(fake.Config{})(t, Options{Fallback: true}, Options{})
	mend, listener := b.host.DropPackets(0), b.listen()
	_, err := a.Dial(t.Context(), listener.Addr().String())
	wantErrorText(t, err, "the RDMA path", "ms_async_rdma_fallback is false")
	mend()
	near, far := a.dial(listener)
	transfer(t, near, far, pattern(100))
	a.want("connections_ibverbs", 1)
}

func TestCallThatNeverComesFallsBack(t *testing.T) {
	simulate(t, fake.Profiles()["iWARP"], func(t *testing.T, on fabric) {
		o := Options{Fallback: true, HandshakeTimeout: 4 * time.Second}
		a, b := on(t, o, o)
		a.host.FailCall(fake.Resolve, 1)
		near, _ := a.dial(b.listen())
		if got := near.Status(); got.Provider != simulatedTCP || !strings.Contains(got.Reason, "over iWARP") {
			t.Errorf("got %+v, want tcp because of the path", got)
		}
	})
}
