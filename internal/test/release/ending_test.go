//go:build linux

package release

import (
	"context"
	"errors"
	"math"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/internal/test/release/party"
	"github.com/asyncmsgr/msgr/messenger"
)

func TestCloseIsSeenAsClean(t *testing.T) {
	inEachSetting(t, func(t *testing.T, s setting) {
		for i, closer := range []string{"by us", "by the old end"} {
			t.Run(closer, func(t *testing.T) {
				ends := connect(t, s).ends()
				ends[i].do(party.Command{CloseConn: true})
				if got := ends[1-i].ended(); !got.PeerClosed {
					t.Errorf("the Conn ended with %q, want ErrPeerClosed", got.Ended)
				}
			})
		}
	})
}

func TestKillIsSeenAsAFault(t *testing.T) {
	inEachSetting(t, func(t *testing.T, s setting) {
		p := connect(t, s)
		p.kill()
		got := p.ours.until("the socket to go", func(s party.Status) bool { return s.Conn.State != "open" })
		if wantEnded := s.Delivery == messenger.Lossy; got.PeerClosed || got.Conn.LastFault == "" || (got.Ended != "") != wantEnded {
			t.Errorf("got the fault %q and the end %q, want a fault that ends only a lossy Conn", got.Conn.LastFault, got.Ended)
		}
	})
}

func TestShutdownAnswersEveryCallThatRan(t *testing.T) {
	inEachSetting(t, func(t *testing.T, s setting) {
		for name, exchanges := range map[string][]party.Exchange{"small": small, "mixed": mixed} {
			t.Run(name, func(t *testing.T) {
				p := connect(t, s)
				p.old.start(party.Load{Calls: math.MaxInt, Depth: 8, Exchanges: exchanges})
				p.ours.until("Calls to run", func(s party.Status) bool { return s.Ran >= 50 })
				check(t, p.local.Messenger.Shutdown(patient(t)))

				old, ours := p.old.stopped(), p.ours.status()
				if old.Answered != ours.Ran || !old.PeerClosed {
					t.Errorf("%d of the %d Calls that ran were answered, and the Conn ended with %q; want all, and ErrPeerClosed", old.Answered, ours.Ran, old.Ended)
				}
			})
		}
	})
}

func TestLossyShutdownReportsWhatOnlyTheSocketHas(t *testing.T) {
	inEachRole(t, func(t *testing.T, s setting) {
		const sends = 3
		p := connect(t, s)
		p.freeze()
		defer p.thaw()
		p.ours.start(party.Load{Sends: sends, Exchanges: small})
		p.ours.finishes()
		check(t, p.local.Conn().Flush(patient(t)))

		// The peer stays frozen, so any limit gives the same result.
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		err := p.local.Messenger.Shutdown(ctx)
		left, ok := errors.AsType[*messenger.ShutdownError](err)
		if !ok || len(left.Conns) != 1 || left.Conns[0].Undelivered != sends || !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v, want %d messages undelivered at the deadline", err, sends)
		}
	})
}

func TestLossyShutdownWaitsUntilThePeerHasEverything(t *testing.T) {
	inEachRole(t, func(t *testing.T, s setting) {
		for name, l := range map[string]party.Load{
			"all in the socket":        {Sends: 3, Exchanges: small},
			"more than a socket holds": {Sends: 6 * len(mixed), Exchanges: mixed}, // and less than Policy.SendBytes
		} {
			inParallel(t, name, s, func(t *testing.T, s setting) {
				p := connect(t, s)
				p.freeze()
				p.ours.start(l)
				p.ours.finishes()

				ctx, done := patient(t), make(chan error, 1)
				go func() { done <- p.local.Messenger.Shutdown(ctx) }()
				select {
				case err := <-done:
					p.kill()
					t.Fatalf("Shutdown returned %v while the peer was frozen", err)
				case <-time.After(6 * time.Second): // longer than a closed Conn's socket lingers
				}
				p.thaw()
				check(t, <-done)
				if got := p.old.status().Conn.Received; got != uint64(l.Sends) {
					t.Fatalf("the old end had %d messages when Shutdown returned, want %d", got, l.Sends)
				}
				p.old.until("the Sends to be handled", func(s party.Status) bool { return s.Notes == l.Sends })
			})
		}
	})
}

func TestGoodbyeShowsWhichCallWasNotTaken(t *testing.T) {
	inEachSetting(t, func(t *testing.T, s setting) {
		s.RecvBytes = 1 // one message that waits for the Handler stops the old reader
		p := connect(t, s)
		ctx := patient(t)
		hold := func() <-chan error {
			result := make(chan error, 1)
			go func() {
				_, err := p.local.Conn().Call(ctx, party.Hold())
				result <- err
			}()
			return result
		}
		running := hold()
		p.old.until("the first Call to run", func(s party.Status) bool { return s.Ran == 1 })
		waiting := hold()
		p.old.until("the second Call to be taken", func(s party.Status) bool { return s.Conn.Received == 2 })
		untaken := hold()
		p.old.until("the third Call to stop the reader", func(s party.Status) bool { return s.Conn.ReadPaused })
		p.old.do(party.Command{CloseConn: true})

		for name, tt := range map[string]struct{ got, want, not error }{
			"running":   {<-running, messenger.ErrOutcomeUnknown, messenger.ErrNotSent},
			"waiting":   {<-waiting, messenger.ErrOutcomeUnknown, messenger.ErrNotSent},
			"not taken": {<-untaken, messenger.ErrNotSent, messenger.ErrOutcomeUnknown},
		} {
			if !errors.Is(tt.got, tt.want) || errors.Is(tt.got, tt.not) || !errors.Is(tt.got, messenger.ErrPeerClosed) {
				t.Errorf("the Call that was %s: got %v, want %v and ErrPeerClosed", name, tt.got, tt.want)
			}
		}
		if got := p.old.status().Ran; got != 1 {
			t.Errorf("%d Calls ran, want 1", got)
		}
	})
}
