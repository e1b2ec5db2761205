package rdma

import (
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/stream"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/fake"
)

func (n *node) awaitFinding(cause stack.Cause, peer, detail string) {
	n.t.Helper()
	testenv.Eventually(n.t, string(cause)+": "+detail, func() bool {
		return slices.ContainsFunc(n.Diagnose(), func(f stack.Finding) bool {
			return f.Cause == cause && f.Peer == peer && strings.Contains(f.Detail, detail) && f.AgeSeconds >= 1 &&
				isSentence(f.Detail) && isSentence(f.Advice)
		})
	})
}

func isSentence(text string) bool {
	return strings.HasSuffix(text, ".") && !unicode.IsLower(rune(text[0]))
}

func (n *node) awaitHealth() {
	n.t.Helper()
	testenv.Eventually(n.t, "the findings to clear", func() bool { return len(n.Diagnose()) == 0 })
}

func peerOf(s stack.Socket) string { return s.RemoteAddr().String() }

func TestEachStallIsExplainedUntilItClears(t *testing.T) {
	t.Parallel()
	small := Options{BufferSize: 1 << 10, PeerCredits: 8}
	for name, test := range map[string]func(*testing.T){
		"nobody reads": func(t *testing.T) {
			l := fabric(onShm).link(t, small)
			written := goWrite(l.near, pattern(9<<10))
			l.a.awaitFinding(stack.NoCredits, peerOf(l.near), "all 8 credits are with the peer, which answers probes")
			l.b.awaitFinding(stack.RxChunksHeld, peerOf(l.far), "8 records with 8192 bytes lie unread")
			if q := l.near.Status().RDMA; q.WaitingFor != "peer_credits" || q.SendCredits != 0 || q.WaitingSeconds < 1 {
				t.Errorf("the status hides the stall: %+v", q)
			}
			mustRead(t, l.far, pattern(9<<10))
			mustFinish(t, written)
			l.a.awaitHealth()
			l.b.awaitHealth()
		},
		"the peer is frozen": func(t *testing.T) {
			l := onFake(fake.Config{}).link(t, small)
			defer l.b.host.Freeze()()
			goWrite(l.near, pattern(9<<10))
			l.a.awaitFinding(stack.NoCredits, peerOf(l.near), "has been silent")
		},
		"nobody pulls": func(t *testing.T) {
			l := fabric(onShm).link(t, small)
			mustWrite(t, l.near, pattern(100<<10))
			l.a.awaitFinding(stack.PeerNotReading, peerOf(l.near), "1 large pieces wait")
			mustRead(t, l.far, pattern(100<<10))
			l.a.awaitHealth()
		},
		"the fabric is stuck": func(t *testing.T) {
			a, b := onFake(fake.Config{})(t, Options{Credits: 1}, Options{})
			listener := b.listen()
			first, _ := a.dial(listener)
			second, _ := a.dial(listener)
			release := a.host.HoldSends()
			mustWrite(t, first, pattern(10))
			written := goWrite(second, pattern(10))
			a.awaitFinding(stack.CompletionsLate, peerOf(first), "have not completed")
			a.awaitFinding(stack.NoCredits, peerOf(second), "credits of the stack")
			release()
			mustFinish(t, written)
			a.awaitHealth()
		},
		"the send chunks are out": func(t *testing.T) {
			l := onFake(fake.Config{}).link(t, Options{BufferSize: 1 << 10, SendBuffers: 1})
			release := l.a.host.HoldCompletions()
			written := goWrite(l.near, pattern(2<<10))
			l.a.awaitFinding(stack.NoCredits, peerOf(l.near), "all 1 send chunks")
			release()
			mustFinish(t, written)
			l.a.awaitHealth()
		},
		"nobody reads in the ceph dialect": func(t *testing.T) {
			l := fabric(onShm).link(t, Options{BufferSize: 1 << 10, Dialect: DialectCeph, PeerCredits: 8})
			mustWrite(t, l.near, pattern(13<<10))
			l.b.awaitFinding(stack.RxChunksHeld, peerOf(l.far), "12 records with 12288 bytes lie unread")
			l.a.awaitFinding(stack.CompletionsLate, peerOf(l.near), "have not completed")
			mustRead(t, l.far, pattern(13<<10))
			l.a.awaitHealth()
			l.b.awaitHealth()
		},
		"chunks are kept, and the pool runs out": func(t *testing.T) {
			a, b := onShm(t, small, Options{BufferSize: 1 << 10, PeerCredits: 8, ReceiveBuffers: 24})
			listener := b.listen()
			near, far := a.dial(listener)
			goWrite(near, pattern(20<<10))
			kept := mustBorrow(t, far, 20<<10)
			_, err := a.Dial(t.Context(), listener.Addr().String())
			wantErrorText(t, err, "at the listener", "12 held by the application", "raise ms_async_rdma_receive_buffers")
			b.awaitFinding(stack.RxChunksHeld, peerOf(far), "The application holds 12 of the receive pool's 24 chunks")
			b.awaitFinding(stack.RxPoolExhausted, "", "each needs 12 receive chunks")
			kept.Release()
			b.awaitHealth()
		},
		"a handshake hangs": func(t *testing.T) {
			b := fakeNode(t, fake.New(), Options{HandshakeTimeout: time.Hour})
			c := dialPlain(t, b.listen())
			b.awaitFinding(stack.HandshakesPending, c.LocalAddr().String(), "1 connections")
			c.Close()
			b.awaitHealth()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

// fullLoadIsNoFinding has a writer that never rests, and a reader that pauses after each round.
func fullLoadIsNoFinding(t *testing.T, on fabric, pause time.Duration) {
	l := on.link(t, Options{})
	small, large := pattern(60<<10), pattern(1<<20)
	go func() {
		for err := error(nil); err == nil; {
			_, err = l.near.WriteBuffers(stack.Buffers{stack.Borrow(small), stack.Borrow(large)})
		}
	}()
	start := time.Now()
	for previous := start; time.Since(start) < 3*stream.StallAge/2; time.Sleep(pause) {
		round := time.Now()
		mustBorrow(t, l.far, 4<<20).Release()
		// If the machine held the traffic up for that long, a finding is the truth.
		if found := append(l.a.Diagnose(), l.b.Diagnose()...); len(found) > 0 && time.Since(previous) < stream.StallAge {
			t.Fatalf("got %+v, want nothing", found)
		}
		previous = round
	}
	l.far.Close()
}

func TestFullLoadIsNoFinding(t *testing.T) {
	t.Parallel()
	runSimulated(t, "fake", func(t *testing.T, on fabric) { fullLoadIsNoFinding(t, on, stream.StallAge/10) })
	t.Run("shm", func(t *testing.T) { fullLoadIsNoFinding(t, onShm, 0) })
}

func TestLoanEndsAShortageOfChunks(t *testing.T) {
	l := onFake(fake.Config{}).link(t, Options{BufferSize: 1 << 10, PeerCredits: 8, ReceiveBuffers: 16})
	p := l.far.(*socket).device.memory.Receive
	others, err := p.Reserve(4)
	if err != nil {
		t.Fatal(err)
	}
	transferPieces(t, l.near, l.far, stack.Borrow(pattern(10)))
	l.b.want("fixup_copy_count", 10)
	for _, c := range others {
		p.Put(c)
	}
	mustWrite(t, l.near, pattern(10))
	defer mustBorrow(t, l.far, 10).Release()
	later := &diagnosis{now: l.b.clock.Now().Add(time.Minute)}
	if later.pool(p.State(), ""); len(later.findings) > 0 {
		t.Errorf("got %+v, want nothing: chunks are lent again", later.findings)
	}
}
