package rdma

import (
	"fmt"
	"sync"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/chunk"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/poll"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/stream"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// waitingWidenings bounds the queue of sockets waiting for widenWindows. A socket that
// finds it full asks again at the next watchdog tick.
const waitingWidenings = 256

// A device is a verbs device as one worker has opened it, with its pools and dispatcher.
type device struct {
	stack      *Stack
	worker     *worker
	key        deviceKey
	verbs      verbs.Device
	limits     verbs.Limits
	memory     *chunk.Memory
	dispatcher *poll.Dispatcher // stopped when the device fails, or is closed

	users int // sockets, and the stack until the device dies; guarded by the stack's lock

	domainSlots chan struct{} // holds one for each domain
	mu          sync.Mutex    // guards domains
	domains     map[*chunk.Memory]struct{}

	settle    chan chan struct{} // to watchEvents, from settleEvents
	widenings chan *socket       // to widenWindows

	death sync.Once
	tasks sync.WaitGroup
}

type deviceKey struct {
	provider, name string
	worker         int
}

func openDevice(st *Stack, w *worker, p provider, name string) (*device, error) {
	v, err := p.verbs.Open(name)
	if err != nil {
		return nil, err
	}
	o := &st.options
	d := &device{
		stack: st, worker: w, key: deviceKey{p.name, name, w.number}, verbs: v, limits: v.Limits(), users: 1,
		settle: make(chan chan struct{}), widenings: make(chan *socket, waitingWidenings),
	}
	d.domainSlots, d.domains = make(chan struct{}, domainsWithin(d.limits.Pinnable)), map[*chunk.Memory]struct{}{}
	d.memory = chunk.New(chunk.Config{
		Device: v, Budget: st.budgets[p.name], BufferSize: o.BufferSize, SendBuffers: o.SendBuffers, ReceiveBuffers: o.ReceiveBuffers,
		Clock: st.clock, Counters: &w.counters, Marks: &st.marks, Warn: st.warnLater,
	})
	d.dispatcher = poll.New(v, w.spinner, st.clock, d.die)
	d.dispatcher.Start()
	d.tasks.Go(d.watchEvents)
	d.tasks.Go(d.widenWindows)
	return d, nil
}

// shared returns what the device's streams on one set of pools have in common.
func (d *device) shared(memory *chunk.Memory) stream.Shared {
	st, w, o := d.stack, d.worker, &d.stack.options
	return stream.Shared{
		Device: d.key.name, Memory: memory, Heap: &w.heap, Credits: &w.credits, CreditLimit: o.Credits,
		Limits: stream.Limits{Timeout: o.Timeout, Keepalive: o.Keepalive, PeerTimeout: o.PeerTimeout, Tick: st.watchdog.tick},
		Clock:  st.clock, Counters: &w.counters, Marks: &st.marks,
	}
}

// widenWindows registers memory for receive windows that need to grow. The need is
// discovered while polling, which must not block, so the slow registration happens on
// this goroutine.
func (d *device) widenWindows() {
	for {
		select {
		case <-d.dispatcher.Stopped():
			return
		case s := <-d.widenings:
			s.widen()
		}
	}
}

// failSockets fails the sockets that match.
func (d *device) failSockets(err error, match func(*socket) bool) {
	for _, sink := range d.dispatcher.Sinks() {
		if s, ok := sink.(*socket); ok && match(s) {
			s.fail(err)
		}
	}
}

// die fails every socket on the device. The watchdog then retires the device, and the
// next connection reopens it.
func (d *device) die(cause error) {
	d.death.Do(func() {
		d.dispatcher.Stop()
		d.failSockets(fmt.Errorf("rdma: device %s failed: %w", d.key.name, cause), func(*socket) bool { return true })
		d.stack.rouseWatchdog()
		d.stack.log.Error("rdma: device failed", "device", d.key.name, "error", cause)
	})
}

// close follows the end of the device's last socket.
func (d *device) close() error {
	d.death.Do(func() {})
	d.dispatcher.Close()
	d.tasks.Wait()
	d.memory.Close()
	return d.verbs.Close()
}
