package rdma

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/chunk"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/stream"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/fake"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/wire"
)

func mustAlloc(t testing.TB, s stack.Socket, p []byte) stack.Buffer {
	t.Helper()
	b, ok := s.Alloc(len(p))
	if !ok {
		t.Fatalf("Alloc(%d) failed", len(p))
	}
	copy(b.Bytes(), p)
	return b
}

// transferPieces checks that src passes, read by ReadBuffers.
func transferPieces(t testing.TB, from, to stack.Socket, src ...stack.Buffer) {
	t.Helper()
	var writing sync.WaitGroup
	defer writing.Wait()
	writing.Go(func() {
		if _, err := from.WriteBuffers(src); err != nil {
			t.Error(err)
		}
	})
	want := stack.Buffers(src).AppendTo(nil)
	got := mustBorrow(t, to, len(want))
	defer got.Release()
	if !bytes.Equal(got.AppendTo(nil), want) {
		t.Errorf("the %d bytes read are not those written", len(want))
	}
}

func eachPathIsCounted(t *testing.T, on fabric) {
	const threshold, large = 32 << 10, 600 << 10
	a, b := on(t, Options{}, Options{})
	listener := b.listen()
	near, far := a.dial(listener)
	wantPaths := func(direct, staged, copied, offered int) {
		t.Helper()
		a.await("total_rdma_reply", offered)
		a.want("inline_call_count", 2)
		a.want("read_chunk_count", direct)
		a.want("nomsg_call_count", staged)
		a.want("pullup_copy_count", copied)
		a.want("total_rdma_request", offered)
		b.want("rx_pulled_bytes", offered)
	}
	transferPieces(t, near, far, stack.Borrow(pattern(10)), stack.Borrow(pattern(threshold)))
	wantPaths(0, 0, threshold+10, 0)

	transferPieces(t, near, far, stack.Borrow(pattern(large)))
	wantPaths(0, 1, threshold+10+large, large)
	a.want("hardway_register_count", chunk.SmallestExport)

	regions := a.value("mrs_allocated")
	own := mustAlloc(t, near, pattern(2*chunk.SmallestExport))
	defer own.Release()
	a.want("mrs_allocated", regions+1)
	a.want("exported_bytes", 3*chunk.SmallestExport)
	transferPieces(t, near, far, own.Slice(1, threshold+2))
	wantPaths(1, 1, threshold+10+large, large+threshold+1)

	// Another socket's peer must not get the key to this memory.
	other, otherFar := a.dial(listener)
	transferPieces(t, other, otherFar, own.Slice(0, large))
	wantPaths(1, 2, threshold+10+2*large, 2*large+threshold+1)
	b.want("fixup_copy_count", 0)
	a.want("unstaged_call_count", 0)
}

func TestEachPathIsCounted(t *testing.T) { eachFabric(t, eachPathIsCounted) }

func TestLargePieceGoesInChunksWhenItCannotBeStaged(t *testing.T) {
	for name, tt := range map[string]struct {
		config fake.Config
		failed int
	}{
		"the device cannot export": {fake.Config{NoExport: true}, 1},
		"memlock leaves no room":   {fake.Config{Pinnable: 2 << 20}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			l := onFake(tt.config).link(t, Options{})
			transferPieces(t, l.near, l.far, stack.Borrow(pattern(1<<20)))
			for counter, want := range map[string]int{
				"inline_call_count": 1, "unstaged_call_count": 1, "nomsg_call_count": 0, "failed_marshal_count": tt.failed,
			} {
				l.a.want(counter, want)
			}
		})
	}
}

func TestOfferIsPulledWithNoChunkToSpare(t *testing.T) {
	l := onFake(fake.Config{}).link(t, Options{})
	l.b.host.FailCall(fake.Alloc, 1)
	transferPieces(t, l.near, l.far, stack.Borrow(pattern(100<<10)))
	l.b.want("rx_pulled_bytes", 100<<10)
	l.b.want("fixup_copy_count", 100<<10)
}

func sizesAroundEachBoundary(t *testing.T, on fabric) {
	const size, threshold = 4 << 10, 10_000
	l := on.link(t, Options{BufferSize: size, InlineThreshold: threshold, PeerCredits: 8})
	own := mustAlloc(t, l.near, pattern(wire.MaxOffer+2))
	defer own.Release()
	marker := stack.Borrow([]byte("|"))
	for _, boundary := range []int{
		1, 64, wire.ShortReceive, size, 2 * size, threshold, 8 * size,
		chunk.PullSize, stream.StageSize, 2 * stream.StageSize, wire.MaxOffer,
	} {
		for n := boundary - 1; n <= boundary+1; n++ {
			transferPieces(t, l.near, l.far, stack.Borrow(pattern(n)), marker, own.Slice(1, n+1), marker)
		}
	}
}

func TestSizesAroundEachBoundary(t *testing.T) { eachFabric(t, sizesAroundEachBoundary) }

func hundredWindowsBothWays(t *testing.T, on fabric) {
	for _, window := range []int{1, 8} {
		l := on.link(t, Options{Credits: window, BufferSize: 1 << 10, InlineThreshold: 1 << 30, ReceiveBuffers: 16})
		var both sync.WaitGroup
		both.Go(func() { transferPieces(t, l.near, l.far, stack.Borrow(pattern(100*window<<10))) })
		transferPieces(t, l.far, l.near, stack.Borrow(pattern(100*window<<10+1)))
		both.Wait()
	}
}

func TestHundredWindowsBothWaysWithNothingReleased(t *testing.T) {
	eachFabric(t, hundredWindowsBothWays)
}

func TestHugeMessagePassesUnderMemlockLimit(t *testing.T) {
	const size = 256 << 20
	l := onFake(fake.Config{Pinnable: 8 << 20}).link(t, Options{})
	p := bytes.Repeat(pattern(1<<20+1), size>>20)[:size]
	written := goWrite(l.near, p)
	got := mustBorrow(t, l.far, size)
	defer got.Release()
	sum := sha256.New()
	for _, piece := range got {
		sum.Write(piece.Bytes())
	}
	if err := <-written; err != nil || [32]byte(sum.Sum(nil)) != sha256.Sum256(p) {
		t.Errorf("the message changed on its way; the write gave %v", err)
	}
	l.a.Close() // which logs any warning that still waits
	l.b.Close()
	if log := l.a.logged.String() + l.b.logged.String(); bytes.Contains([]byte(log), []byte("WARN")) {
		t.Errorf("the stack ran into the limit: %s", log)
	}
}

func bothEndsCloseWithOffersPending(t *testing.T, on fabric) {
	l := on.link(t, Options{})
	mustWrite(t, l.near, pattern(1<<20))
	mustWrite(t, l.far, pattern(1<<20))
	mustRead(t, l.far, pattern(1 << 20)[:10])
	l.near.Close()
	l.far.Close()
	for _, n := range []*node{l.a, l.b} {
		n.await("active_queue_pair", 0)
		n.want("tx_timeouts", 0)
	}
}

func TestBothEndsCloseWithOffersPending(t *testing.T) { eachFabric(t, bothEndsCloseWithOffersPending) }

// creditsAddUp checks, after each step, that held + unread + owed is the window.
func creditsAddUp(t *testing.T, on fabric) {
	const window = 8
	l := on.link(t, Options{BufferSize: 1 << 10, PeerCredits: window})
	unread := 0
	for _, step := range []struct{ write, read, held, owed int }{
		{5, 0, 3, 0},
		{0, 3, 3, 3}, // below the mark of 4
		{3, 0, 0, 3},
		{0, 1, 4, 0}, // at the mark
	} {
		for range step.write {
			mustWrite(t, l.near, pattern(10))
		}
		for range step.read {
			mustRead(t, l.far, pattern(10))
		}
		unread += step.write - step.read
		testenv.Eventually(t, fmt.Sprintf("the credits after %+v", step), func() bool {
			// A probe or nudge returns what is owed early.
			held, far := l.near.Status().RDMA.SendCredits, l.far.Status().RDMA
			return far.UnreadChunks == unread && held+unread+far.CreditsOwed == window && held >= step.held && far.CreditsOwed <= step.owed
		})
	}
}

func TestCreditsAddUpToTheWindow(t *testing.T) { eachFabric(t, creditsAddUp) }

func TestStackCreditsAreSharedFairly(t *testing.T) {
	const writers, rounds = 4, 50
	a, b := onFake(fake.Config{})(t, Options{Credits: 2, BufferSize: 1 << 10, InlineThreshold: 1 << 30}, Options{})
	listener := b.listen()
	var read [writers]atomic.Int64
	var all sync.WaitGroup
	defer all.Wait()
	defer a.Close()
	for i := range writers {
		near, far := a.dial(listener)
		all.Go(func() { _, _ = near.Write(make([]byte, 64<<20)) })
		all.Go(func() {
			defer far.Close()
			for p := make([]byte, 1<<10); ; read[i].Add(1) {
				if _, err := io.ReadFull(far, p); err != nil {
					return
				}
			}
		})
	}
	for i := range writers {
		testenv.Eventually(t, "every connection to move", func() bool { return read[i].Load() > rounds })
	}
	a.want("inflight_tx_chunks_max", 2)
	a.want("credits_min", 0)
}

func TestSteadyStateAllocatesNothing(t *testing.T) {
	_, s, _ := dialChild(t, onShm, "echo", Options{})
	own := mustAlloc(t, s, pattern(128<<10))
	defer own.Release()
	scratch := make(stack.Buffers, 0, 32)
	for name, piece := range map[string]stack.Buffer{
		"in chunks": stack.Borrow(pattern(64)), "staged": stack.Borrow(pattern(128 << 10)), "exported": own,
	} {
		request := stack.Buffers{piece}
		if allocs := testing.AllocsPerRun(200, func() { roundTrip(t, s, request, scratch) }); allocs != 0 {
			t.Errorf("%s: %v allocations a round trip, want 0", name, allocs)
		}
	}
}

func TestThousandQueuePairsFitTheDefaults(t *testing.T) {
	const pairs = 1000
	a, b := onFake(fake.Config{})(t, Options{}, Options{})
	listener := b.listen()
	for range pairs {
		near, far := a.dial(listener)
		transfer(t, near, far, []byte("hello"))
	}
	b.want("active_queue_pair", pairs)
}
