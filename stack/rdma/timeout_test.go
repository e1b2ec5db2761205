package rdma

import (
	"encoding/json"
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/stream"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/fake"
)

const shortTimeout = 600 * time.Millisecond

// wantTimeout checks a report in all three places: the error, the log and the snapshot.
func wantTimeout(t *testing.T, n *node, s stack.Socket, err error, queue Queue) *TimeoutError {
	t.Helper()
	report, ok := errors.AsType[*TimeoutError](err)
	if !ok {
		t.Fatalf("got error %v, want a TimeoutError", err)
	}
	if report.Queue != queue || report.Peer != s.RemoteAddr().String() {
		t.Errorf("got %v, want queue %s and peer %s", err, queue, s.RemoteAddr())
	}
	if report.Internal+report.Active != report.Total || report.Total < n.options.Timeout {
		t.Errorf("%v internal + %v active = %v in all, want a true sum of %v or more", report.Internal, report.Active, report.Total, n.options.Timeout)
	}
	if posted := report.Active > 0; posted != (queue == QueueActive) {
		t.Errorf("a send in queue %s was active for %v", queue, report.Active)
	}
	n.awaitLog("timed out in queue " + string(queue))
	shown, err := json.Marshal(n.Dump())
	if err != nil || !strings.Contains(string(shown), `"peer":"`+report.Peer+`","queue":"`+string(queue)+`"`) {
		t.Errorf("the snapshot lacks the report: %s, %v", shown, err)
	}
	return report
}

func TestSendStuckInEachQueue(t *testing.T) {
	o := Options{Timeout: shortTimeout, BufferSize: 1 << 10, PeerCredits: 8}
	runSimulated(t, "peer_credits", func(t *testing.T, on fabric) {
		l := on.link(t, o)
		defer l.b.host.Freeze()()
		start := time.Now()
		_, err := l.near.Write(pattern(9 << 10))
		report := wantTimeout(t, l.a, l.near, err, QueuePeerCredits)
		if elapsed := time.Since(start); report.Total > elapsed || report.SendCredits != 0 || report.PeerSendCredits != 8 {
			t.Errorf("after %v got %v, want no longer a time, 0 credits here and 8 at the peer", elapsed, err)
		}
		l.a.want("peer_credits_min", 0)
		if waited := l.a.reading("peer_credits_wait").Sum; waited < report.Internal {
			t.Errorf("peer_credits_wait = %v, want %v or more", waited, report.Internal)
		}
	})
	runSimulated(t, "concurrent_sends", func(t *testing.T, on fabric) {
		o := o
		o.ConcurrentSends = 4
		l := on.link(t, o)
		defer l.a.host.HoldSends()()
		_, err := l.near.Write(pattern(5 << 10))
		report := wantTimeout(t, l.a, l.near, err, QueueConcurrentSends)
		if report.SendsInFlight != 4 || report.SendCredits != 4 {
			t.Errorf("got %v, want 4 sends in flight and 4 credits", err)
		}
		l.a.want("concurrent_sends_min", 0)
		if waited := l.a.reading("concurrent_sends_wait").Sum; waited < report.Internal {
			t.Errorf("concurrent_sends_wait = %v, want %v or more", waited, report.Internal)
		}
	})
	runSimulated(t, "active", func(t *testing.T, on fabric) {
		l := on.link(t, o)
		defer l.a.host.HoldSends()()
		mustWrite(t, l.near, pattern(10))
		if report := wantTimeout(t, l.a, l.near, readError(l.near), QueueActive); report.Internal != 0 {
			t.Errorf("a send that never waited was in the internal queue for %v", report.Internal)
		}
	})
	runSimulated(t, "active after a wait, as an offer", func(t *testing.T, on fabric) {
		o := o
		o.Credits = 1
		l := on.link(t, o)
		mustWrite(t, l.near, pattern(10))
		written := goWrite(l.near, pattern(128<<10))
		l.a.await("pending_sent_conns", 1)
		time.Sleep(50 * time.Millisecond)
		mustRead(t, l.far, pattern(10))
		if err := <-written; err != nil {
			t.Fatal(err)
		}
		defer l.b.host.Freeze()()
		if report := wantTimeout(t, l.a, l.near, readError(l.near), QueueActive); report.Internal < 50*time.Millisecond {
			t.Errorf("the send was in the internal queue for %v, want 50ms or more", report.Internal)
		}
	})

	// There is one token. The first socket times out with it, the second
	// survives its wait and is then stuck with it, and the third waits too long.
	for queue, o := range map[Queue]Options{
		QueueCredits:     {Timeout: shortTimeout, Credits: 1},
		QueueSendBuffers: {Timeout: shortTimeout, SendBuffers: 1},
	} {
		runSimulated(t, string(queue), func(t *testing.T, on fabric) {
			a, b := on(t, o, o)
			listener := b.listen()
			first, _ := a.dial(listener)
			second, _ := a.dial(listener)
			third, _ := a.dial(listener)
			defer a.host.HoldSends()()
			mustWrite(t, first, pattern(100))
			goWrite(second, pattern(100))
			a.await("pending_sent_conns", 1)
			_, err := third.Write(pattern(100))
			if report := wantTimeout(t, a, third, err, queue); report.SendsInFlight != 0 {
				t.Errorf("got %v, want no send of its own in flight", err)
			}
			if a.reading(string(queue)+"_wait").Sum < shortTimeout {
				t.Errorf("%s_wait is under %v", queue, shortTimeout)
			}
		})
	}
}

// slowReaderIsBackPressure stalls one write for credits, and one with its offer
// unpulled, until the peer of each has answered a probe that long after the start.
func slowReaderIsBackPressure(t *testing.T, on fabric, timeout, stall time.Duration) {
	a, b := on(t, Options{Timeout: timeout, BufferSize: 1 << 10, PeerCredits: 8}, Options{})
	listener := b.listen()
	inChunks, inChunksFar := a.dial(listener)
	offered, offeredFar := a.dial(listener)
	small, large := pattern(32<<10), pattern(128<<10)
	written := goWrite(inChunks, small)
	mustWrite(t, offered, large)
	start := time.Now()
	for _, s := range []stack.Socket{inChunks, offered} {
		testenv.Eventually(t, "a probe to be answered", func() bool {
			return time.Since(start).Seconds()-s.Status().RDMA.LastHeardSeconds > stall.Seconds()
		})
	}
	if len(written) > 0 {
		t.Fatalf("the write ended with %v, and did not wait for credits", <-written)
	}
	mustRead(t, inChunksFar, small)
	mustRead(t, offeredFar, large)
	if err := <-written; err != nil {
		t.Fatal(err)
	}
	a.want("tx_timeouts", 0)
	if a.value("tx_probes") == 0 {
		t.Error("the silent peer was not probed")
	}
}

func TestSlowReaderIsBackPressure(t *testing.T) {
	t.Parallel()
	runSimulated(t, "fake", func(t *testing.T, on fabric) { slowReaderIsBackPressure(t, on, shortTimeout, 20*shortTimeout) })
	t.Run("shm", func(t *testing.T) { slowReaderIsBackPressure(t, onShm, testenv.Patience, stream.StallAge) })
}

func TestKeepaliveTellsIdleFromDead(t *testing.T) {
	simulate(t, fake.Config{}, func(t *testing.T, on fabric) {
		const keepalive, peerTimeout = 100 * time.Millisecond, time.Second
		// The frozen end's watchdog still runs. With the same limit, it might hang up first.
		a, b := on(t, Options{Keepalive: keepalive, PeerTimeout: peerTimeout}, Options{})
		near, far := a.dial(b.listen())
		time.Sleep(10 * peerTimeout)
		if got := a.value("tx_probes"); got < 80 || got > 100 {
			t.Errorf("%d probes in %v, want about one every %v", got, 10*peerTimeout, keepalive)
		}
		transfer(t, near, far, pattern(10))

		defer b.host.Freeze()()
		frozen := time.Now()
		err := readError(near)
		if wantErrorText(t, err, "ms_async_rdma_peer_timeout"); !errors.Is(err, syscall.ETIMEDOUT) {
			t.Errorf("got %v, want ETIMEDOUT", err)
		}
		if took := time.Since(frozen); (took - peerTimeout).Abs() > keepalive {
			t.Errorf("the peer was given up after %v, want %v", took, peerTimeout)
		}
		a.want("tx_timeouts", 1)
	})
}

func TestClosedSocketLingersOnlySoLong(t *testing.T) {
	t.Parallel()
	l := fabric(onShm).link(t, Options{Timeout: shortTimeout})
	mustWrite(t, l.near, pattern(128<<10))
	l.near.Close()
	l.a.await("active_queue_pair", 0)
	if err := readError(l.far); err == nil {
		t.Error("a stream that lost its last bytes ended cleanly")
	}
}

func TestTimeoutReportsThePresentWindow(t *testing.T) {
	simulate(t, fake.Config{}, func(t *testing.T, on fabric) {
		l := on.link(t, Options{Timeout: shortTimeout})
		defer l.b.host.Freeze()()
		_, err := l.near.Write(pattern(30 << 10))
		wantErrorText(t, err, "credits: 0 of 8 ours")
	})
}
