package rdma

import (
	"bytes"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/fake"
)

// blockLog makes whoever logs wait, until the result is called.
func (n *node) blockLog() (unblock func()) {
	n.logged.mu.Lock()
	return sync.OnceFunc(n.logged.mu.Unlock)
}

func TestClosedQueuePairsEventReachesNoOther(t *testing.T) {
	a, b := onFake(fake.Config{})(t, Options{}, Options{})
	listener := b.listen()
	old, _ := a.dial(listener)
	number := old.Status().RDMA.QPN

	// The first event is logged, which holds the second up.
	unblock := a.blockLog()
	defer unblock()
	a.host.Inject(verbs.Event{Kind: verbs.PortUp, Port: 1})
	a.host.Inject(verbs.Event{Kind: verbs.QueuePairFatal, QPN: number})
	a.await("active_queue_pair", 0)
	b.await("active_queue_pair", 0)

	defer time.AfterFunc(100*time.Millisecond, unblock).Stop()
	near, far := a.dial(listener)
	unblock()
	a.awaitLog("the device failed a queue pair")
	if got := near.Status().RDMA.QPN; got != number {
		t.Fatalf("the new queue pair is %d, want %d again", got, number)
	}
	transfer(t, near, far, pattern(100))
}

func TestBlockedLoggerStopsNoTraffic(t *testing.T) {
	l := onFake(fake.Config{NoExport: true}).link(t, Options{})
	unblock := l.a.blockLog()
	defer unblock()
	watch := time.AfterFunc(testenv.Patience, unblock)
	transfer(t, l.near, l.far, pattern(1<<20))
	if !watch.Stop() {
		t.Error("the write waited for its warning to be logged")
	}
	unblock()
	l.a.awaitLog("cannot export memory")
}

// A busyProvider's devices never find their completion queue empty.
type busyProvider struct{ *fake.Host }

type busyDevice struct{ verbs.Device }

func (p busyProvider) Open(name string) (verbs.Device, error) {
	d, err := p.Host.Open(name)
	return busyDevice{d}, err
}

func (d busyDevice) Poll(dst []verbs.Completion) (int, error) {
	n, err := d.Device.Poll(dst)
	if n == 0 && err == nil {
		time.Sleep(100 * time.Microsecond)
		dst[0], n = verbs.Completion{}, 1 // of no socket
	}
	return n, err
}

func TestPollerThatNeverRestsKeepsTime(t *testing.T) {
	host := fake.New()
	a, b := fakeNode(t, host, Options{}), newNode(t, Options{}, only(busyProvider{host.Peer(fake.Config{})}))
	listener := b.listen()
	first, firstFar := a.dial(listener)
	near, far := a.dial(listener)
	// Woken once, the first reader takes the role over, and then keeps it.
	go readError(firstFar) //nolint:errcheck // ends with the stack
	time.Sleep(20 * time.Millisecond)
	mustWrite(t, first, pattern(1))
	time.Sleep(20 * time.Millisecond)

	start := time.Now()
	time.Sleep(100 * time.Millisecond)
	transfer(t, near, far, pattern(1))
	transfer(t, near, far, pattern(1))
	if heard, most := far.Status().RDMA.LastHeardSeconds, time.Since(start).Seconds(); heard > most {
		t.Errorf("the peer was last heard %.3f s ago, want under %.3f s", heard, most)
	}
}

// closeAtAnyMoment closes both ends under their readers and writers, and keeps
// buffers past that. The fabric's clean-up and the race detector judge it.
func closeAtAnyMoment(t *testing.T, on fabric, rounds int) {
	o := Options{BufferSize: 4 << 10, InlineThreshold: 8 << 10, Credits: 16, PeerCredits: 8, SendBuffers: 8}
	a, b := on(t, o, o)
	listener := b.listen()
	random, p := rand.New(rand.NewPCG(3, 4)), pattern(300<<10)
	for range rounds {
		var all sync.WaitGroup
		for range 3 {
			near, far := a.dial(listener)
			piece := p[:1+random.IntN(len(p)>>random.IntN(12))]
			for _, s := range []stack.Socket{near, far} {
				life := time.Duration(random.IntN(3000)) * time.Microsecond
				all.Go(func() { writeUntilError(s, piece) })
				all.Go(func() { readAndKeep(t, s, piece) })
				all.Go(func() {
					time.Sleep(life)
					s.Close()
				})
			}
		}
		a.Dump()
		b.Diagnose()
		all.Wait()
	}
	for _, n := range []*node{a, b} {
		for _, gauge := range []string{"active_queue_pair", "rx_bufs_in_use", "tx_bufs_in_use", "exported_bytes"} {
			n.await(gauge, 0)
		}
		n.want("tx_timeouts", 0)
	}
}

func writeUntilError(s stack.Socket, p []byte) {
	src := stack.Buffers{stack.Borrow(p)}
	if own, ok := s.Alloc(len(p)); ok {
		defer own.Release()
		copy(own.Bytes(), p)
		src = append(src, own)
	}
	for err := error(nil); err == nil; {
		_, err = s.WriteBuffers(src)
	}
}

// readAndKeep reads a stream that repeats p, and looks at it only afterwards.
func readAndKeep(t *testing.T, s stack.Socket, p []byte) {
	var kept stack.Buffers
	for err := error(nil); err == nil && len(kept) < 64; {
		kept, err = s.ReadBuffers(kept, 20<<10)
	}
	defer kept.Release()
	if got := kept.AppendTo(nil); !bytes.HasPrefix(bytes.Repeat(p, len(got)/len(p)+1), got) {
		t.Errorf("the %d bytes kept are not those written", len(got))
	}
}

func TestCloseAtAnyMoment(t *testing.T) {
	eachFabric(t, func(t *testing.T, on fabric) { closeAtAnyMoment(t, on, 30) })
}

// With no spinning and no timer to fall back on, a lost wake-up is a hang.
func noWakeUpIsLost(t *testing.T, on fabric, rounds int) {
	o := Options{Polling: -1, Keepalive: -1, PeerTimeout: -1}
	a, b := on(t, o, o)
	listener := b.listen()
	var all sync.WaitGroup
	defer all.Wait()
	for seed := range uint64(4) {
		near, far := a.dial(listener)
		go echo(far)
		all.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			request, scratch := stack.Buffers{stack.Borrow(pattern(10))}, make(stack.Buffers, 0, 1)
			for range rounds {
				roundTrip(t, near, request, scratch)
				if random.IntN(16) == 0 {
					time.Sleep(time.Duration(random.IntN(int(2 * time.Millisecond))))
				}
			}
			near.Close()
		})
	}
	all.Wait()
	a.want("rx_bytes", 4*rounds*10)
	b.await("active_queue_pair", 0)
}

func TestNoWakeUpIsLost(t *testing.T) {
	eachFabric(t, func(t *testing.T, on fabric) { noWakeUpIsLost(t, on, 1000) })
}
