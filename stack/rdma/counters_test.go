package rdma

import (
	"bytes"
	"errors"
	"io"
	"testing"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/credit"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/fake"
)

// wantPoolsBalance checks that, at rest, pool = free + posted + inqueue.
func (n *node) wantPoolsBalance() {
	n.t.Helper()
	inqueue := 0
	for _, d := range n.Dump().Devices {
		for _, p := range d.Pools {
			if p.Total != p.Free+p.Posted+p.InQueue {
				n.t.Errorf("pool does not add up: %+v", p)
			}
			inqueue += p.InQueue
		}
	}
	n.want("inqueue_rx_chunks", inqueue)
}

func inqueueOnEveryWayBack(t *testing.T, on fabric) {
	const gauge = "inqueue_rx_chunks"
	// threeChunks leaves chunks of 1024, 1024 and 952 bytes unread, or on iWARP 1020, 1020 and 960.
	threeChunks := func(t *testing.T) (link, []byte) {
		l, p := on.link(t, Options{BufferSize: 1 << 10}), pattern(3000)
		mustWrite(t, l.near, p)
		l.b.await(gauge, 3)
		l.b.wantPoolsBalance()
		return l, p
	}
	t.Run("Read", func(t *testing.T) {
		l, p := threeChunks(t)
		full, slab := 1024, 256
		if l.far.(*socket).terms.IWARP {
			full -= verbs.TrailerSize
		}
		if l.far.(*socket).domain != nil {
			slab = 16
		}
		for _, step := range []struct{ read, left int }{{full - 1, 3}, {1, 2}, {1500, 1}, {1500 - full, 0}} {
			mustRead(t, l.far, p[:step.read])
			p = p[step.read:]
			l.b.want(gauge, step.left)
			l.b.wantPoolsBalance()
		}
		for name, want := range map[string]int{
			gauge + "_max": 3, "rx_chunks": 3, "rx_bytes": 3000, "fixup_copy_count": 3000, "active_queue_pair": 1,
			"rx_bufs_in_use": 12, "rx_bufs_in_use_max": 12, "rx_bufs_total": slab,
		} {
			l.b.want(name, want)
		}
		posted := 3
		if l.near.Status().Provider == ProviderShm {
			posted = 0 // each was finished as it was written
		}
		for name, want := range map[string]int{
			"tx_chunks": 3, "tx_bytes": 3000, "peer_credits_min": 5, "created_queue_pair": 1,
			"inflight_tx_chunks_max": posted, "credits_min": 256 - posted,
		} {
			l.a.want(name, want)
		}
		l.a.await("inflight_tx_chunks", 0)
	})
	t.Run("Release", func(t *testing.T) {
		l, p := threeChunks(t)
		half := mustBorrow(t, l.far, 512)
		l.b.wantPoolsBalance()
		rest := mustBorrow(t, l.far, len(p)-512)
		l.b.want(gauge, 3)
		l.b.want("rx_bufs_in_use", 15)
		l.b.want("fixup_copy_count", 0)
		rest.Release()
		l.b.want(gauge, 1)
		l.b.wantPoolsBalance()
		half.Release()
		l.b.want(gauge, 0)
	})
	t.Run("remote close", func(t *testing.T) {
		l, p := threeChunks(t)
		l.near.Close()
		l.b.await("rx_bufs_in_use", 3)
		l.b.want("rx_fin", 1)
		l.b.want(gauge, 3)
		if got, err := io.ReadAll(l.far); err != nil || !bytes.Equal(got, p) {
			t.Errorf("read %d bytes and %v, want all %d", len(got), err, len(p))
		}
		l.b.want(gauge, 0)
		l.b.want("rx_bufs_in_use", 0)
	})
	t.Run("Close with unread chunks", func(t *testing.T) {
		l, _ := threeChunks(t)
		l.far.Close()
		l.b.want(gauge, 0)
	})
	t.Run("the peer's death", func(t *testing.T) {
		l, p := threeChunks(t)
		l.near.(*socket).fail(errors.New("injected"))
		l.b.await("rx_bufs_in_use", 3)
		l.b.want("rx_fin", 0)
		l.b.want(gauge, 3)
		mustRead(t, l.far, p[:1024])
		l.b.want(gauge, 2)
		l.far.Close()
		l.b.want(gauge, 0)
	})
	t.Run("Close with a chunk half lent", func(t *testing.T) {
		l, _ := threeChunks(t)
		held := mustBorrow(t, l.far, 100)
		l.far.Close()
		l.b.want(gauge, 1)
		held.Release()
		l.b.want(gauge, 0)
	})
	// An offer's record counts until its last byte is read, and each READ's chunk beside it.
	oneOffer := func(t *testing.T) (link, []byte) {
		l, p := on.link(t, Options{InlineThreshold: 100}), pattern(1000)
		mustWrite(t, l.near, p)
		l.b.await(gauge, 1)
		mustRead(t, l.far, p[:1])
		l.b.want(gauge, 2)
		l.b.wantPoolsBalance()
		return l, p[1:]
	}
	t.Run("Release of a pulled chunk", func(t *testing.T) {
		l, p := oneOffer(t)
		held := mustBorrow(t, l.far, len(p))
		l.b.want(gauge, 1)
		l.b.wantPoolsBalance()
		held.Release()
		l.b.want(gauge, 0)
	})
	t.Run("Close with a pulled chunk unread", func(t *testing.T) {
		l, _ := oneOffer(t)
		l.far.Close()
		l.b.want(gauge, 0)
	})
	t.Run("Release after the stack's Close", func(t *testing.T) {
		l, p := threeChunks(t)
		held := mustBorrow(t, l.far, 100)
		l.b.Close()
		if got := l.b.counters.Inqueue.Load(); got != 1 || !bytes.Equal(held.AppendTo(nil), p[:100]) {
			t.Errorf("%d chunks are in queue, want 1 and its bytes unchanged", got)
		}
		held.Release()
	})
}

func TestInqueueFallsOnEveryWayBack(t *testing.T) { eachFabric(t, inqueueOnEveryWayBack) }

func TestWaitForASendChunkIsCounted(t *testing.T) {
	simulate(t, fake.Config{}, func(t *testing.T, on fabric) {
		a, b := on(t, Options{BufferSize: 1 << 10, SendBuffers: 2}, Options{})
		listener := b.listen()
		near, far := a.dial(listener)
		late, lateFar := a.dial(listener)
		release := a.host.HoldCompletions()
		written := goWrite(near, pattern(3<<10))
		a.await("pending_sent_conns", 1)
		for name, want := range map[string]int{
			"tx_parital_mem": 1, "tx_no_mem": 0, "tx_bufs_in_use": 2, "tx_bufs_total": 2, "inflight_tx_chunks": 2, "credits": 253,
		} {
			a.want(name, want)
		}
		a.wantPoolsBalance()
		lateWritten := goWrite(late, pattern(100))
		a.await("pending_sent_conns", 2)
		a.want("tx_no_mem", 1)
		release()
		mustRead(t, far, pattern(3<<10))
		mustRead(t, lateFar, pattern(100))
		if err := errors.Join(<-written, <-lateWritten); err != nil {
			t.Fatal(err)
		}
		a.await("tx_bufs_in_use", 0)
		a.want("tx_bufs_in_use_max", 2)
		a.want("pending_sent_conns", 0)
	})
}

func TestCompletionsAreCounted(t *testing.T) {
	simulate(t, fake.Config{}, func(t *testing.T, on fabric) {
		l := on.link(t, Options{BufferSize: 1 << 10, PeerCredits: 8})
		// Each write needs a send chunk, so each is signalled. The fourth read reaches the mark.
		for range 4 {
			transfer(t, l.near, l.far, pattern(100))
		}
		l.b.want("rx_total_wc", 4)
		l.b.want("tx_control_records", 1)
		l.a.await("rx_total_wc", 1)
		l.a.await("tx_total_wc", 4)
		l.a.want("connections_ibverbs", 1)

		l.a.host.FailRequest(1, verbs.RetryExceeded)
		mustWrite(t, l.near, pattern(100))
		l.a.await("active_queue_pair", 0)
		l.a.want("tx_total_wc", 5)
		l.a.want("tx_total_wc_errors", 1)
		l.a.want("rx_total_wc_errors", 8+credit.ExtraReceives)
	})
}

func TestBusyDispatcherIsPolling(t *testing.T) {
	busy := newNode(t, Options{}, only(busyProvider{fake.New()}))
	busy.dial(busy.listen())
	busy.await("polling", 1)
}

func TestIdleDispatcherSleeps(t *testing.T) {
	eachFabric(t, func(t *testing.T, on fabric) {
		l := on.link(t, Options{})
		transfer(t, l.near, l.far, pattern(100))
		go readError(l.far) //nolint:errcheck // ends with the stack
		l.a.await("polling", 0)
		l.b.await("polling", 0)
	})
}
