package rdma

import (
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

const (
	// pullSize is the length of one RDMA READ. A piece of this size is still in
	// the cache when the reader comes to check it.
	pullSize = 64 << 10

	// cephChunkSize is the longest SEND of a Ceph peer with default settings.
	cephChunkSize = 128 << 10

	// What a device's pools may hold where no memlock limit is lower.
	lentBytes   = 64 << 20
	pullBytes   = 64 << 20
	exportBytes = 1 << 30
)

// A workID names a request or a receive. Its high bits name the socket: a slot
// in the device's table, and a generation that no other use of the slot shares,
// so that a closed queue pair's completions reach no later one.
type workID = uint64

const (
	sequenceMask = 1<<15 - 1 // of a request: its place in the send queue
	receiveBit   = 1 << 15
	socketMask   = math.MaxUint64 &^ (receiveBit | sequenceMask)
	slotShift    = 16
	slotBits     = 20
)

// A device is an open verbs device with its pools, dispatcher and sockets.
type device struct {
	stack  *Stack
	key    deviceKey
	verbs  verbs.Device
	limits verbs.Limits

	sendPool, receivePool, cephPool, pullPool pool
	sendChunks                                gate // a token for each free chunk of sendPool

	exportLimit int64
	exported    atomic.Int64

	dispatcher dispatcher

	users int // sockets, and the stack until the device dies; guarded by the stack's lock

	table      atomic.Pointer[[]atomic.Pointer[socket]]
	mu         sync.Mutex // guards changes to table, and the rest
	freeSlots  []int
	generation uint64

	settle chan chan struct{} // to watchEvents, from settleEvents

	death sync.Once
	dead  chan struct{} // closed when the device fails, or is closed
	tasks sync.WaitGroup
}

type deviceKey struct{ provider, name string }

func openDevice(st *Stack, provider verbs.Provider, name string) (*device, error) {
	v, err := provider.Open(name)
	if err != nil {
		return nil, err
	}
	d := &device{
		stack: st, key: deviceKey{provider.Name(), name}, verbs: v, limits: v.Limits(), users: 1,
		settle: make(chan chan struct{}), dead: make(chan struct{}),
	}
	d.table.Store(new([]atomic.Pointer[socket]))
	d.sizePools()
	d.dispatcher.init(d)
	d.tasks.Go(d.dispatcher.standBy)
	d.tasks.Go(d.watchEvents)
	return d, nil
}

// sizePools sets the limits. Under a memlock limit, all that only speeds things
// up is held to three quarters of it, so that new connections still get windows.
func (d *device) sizePools() {
	share := func(bytes int, eighths int64) int {
		if d.limits.Pinnable == 0 {
			return bytes
		}
		return int(min(int64(bytes), d.limits.Pinnable/8*eighths))
	}
	o, c := &d.stack.options, d.stack.counters
	receiving := func(p *pool, name string, size int) {
		*p = pool{name: name, device: d, gauges: &c.receivePools, size: size, limit: o.ReceiveBuffers}
		p.lendLimit = min(p.limit/2, share(lentBytes, 1)/size)
	}
	receiving(&d.receivePool, "receive", o.BufferSize)
	receiving(&d.cephPool, "ceph_receive", max(o.BufferSize, cephChunkSize))

	receiving(&d.pullPool, "pull", pullSize)
	d.pullPool.limit = min(o.ReceiveBuffers, share(pullBytes, 2)/pullSize)
	d.pullPool.lendLimit = d.pullPool.limit * 3 / 4

	d.sendPool = pool{name: "send", device: d, gauges: &c.sendPools, size: o.BufferSize}
	d.sendPool.limit = min(o.SendBuffers, max(share(math.MaxInt, 1)/o.BufferSize, 1))
	d.exportLimit = int64(share(exportBytes, 2))
}

func (d *device) pools() []*pool {
	return []*pool{&d.sendPool, &d.receivePool, &d.cephPool, &d.pullPool}
}

// primeSendPool makes sure that a writer who waits for a chunk has one to wait for.
func (d *device) primeSendPool() error {
	p := &d.sendPool
	p.mu.Lock()
	before := p.total
	var err error
	if before == 0 {
		err = p.growLocked()
	}
	added := p.total - before
	p.mu.Unlock()
	d.sendChunks.release(added)
	return err
}

// enter gives s its id, by which completions find it.
func (d *device) enter(s *socket) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	select {
	case <-d.dead:
		return fmt.Errorf("device %s has failed", d.key.name)
	default:
	}
	if len(d.freeSlots) == 0 {
		old := *d.table.Load()
		if len(old) == 1<<slotBits {
			return errors.New("too many queue pairs")
		}
		table := make([]atomic.Pointer[socket], max(2*len(old), 16))
		for i := range old {
			table[i].Store(old[i].Load())
		}
		for i := len(table) - 1; i >= len(old); i-- {
			d.freeSlots = append(d.freeSlots, i)
		}
		d.table.Store(&table)
	}
	slot := d.freeSlots[len(d.freeSlots)-1]
	d.freeSlots = d.freeSlots[:len(d.freeSlots)-1]
	d.generation++
	s.id = (d.generation<<slotBits | uint64(slot)) << slotShift
	(*d.table.Load())[slot].Store(s)
	return nil
}

func slotOf(id workID) int { return int(id >> slotShift & (1<<slotBits - 1)) }

func (d *device) remove(s *socket) {
	d.mu.Lock()
	defer d.mu.Unlock()
	(*d.table.Load())[slotOf(s.id)].Store(nil)
	d.freeSlots = append(d.freeSlots, slotOf(s.id))
}

// owner returns the socket that posted id, or nil if it is gone.
func (d *device) owner(id workID) *socket {
	if table := *d.table.Load(); slotOf(id) < len(table) {
		if s := table[slotOf(id)].Load(); s != nil && s.id == id&socketMask {
			return s
		}
	}
	return nil
}

// failSockets fails the sockets that match.
func (d *device) failSockets(err error, match func(*socket) bool) {
	d.mu.Lock() // so that a socket entering a dead device is either seen or refused
	table := *d.table.Load()
	d.mu.Unlock()
	for i := range table {
		if s := table[i].Load(); s != nil && match(s) {
			s.fail(err)
		}
	}
}

// die fails every socket. The watchdog then retires the device, and the next
// connection opens it afresh.
func (d *device) die(cause error) {
	d.death.Do(func() {
		close(d.dead)
		d.verbs.Wake()
		d.failSockets(fmt.Errorf("rdma: device %s failed: %w", d.key.name, cause), func(*socket) bool { return true })
		d.stack.rouseWatchdog()
		d.stack.log.Error("rdma: device failed", "device", d.key.name, "error", cause)
	})
}

func (d *device) isDead() bool {
	select {
	case <-d.dead:
		return true
	default:
		return false
	}
}

// close follows the end of the device's last socket.
func (d *device) close() error {
	d.death.Do(func() { close(d.dead) })
	d.verbs.Wake()
	d.tasks.Wait()
	d.dispatcher.retire()
	err := d.verbs.Close()
	for _, p := range d.pools() {
		p.close()
	}
	return err
}
