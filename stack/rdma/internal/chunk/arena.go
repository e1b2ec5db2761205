package chunk

import (
	"errors"
	"reflect"
	"slices"
	"sync"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/clock"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/wire"
)

const (
	// SmallestExport is the least that an Arena grows by.
	SmallestExport = 1 << 20

	exportUnit    = 4 << 10
	socketExports = verbs.MaxExports * SmallestExport // bytes
)

// An Arena is the memory that one socket has exported for its peer to READ. It is a
// first-fit allocator over regions that are registered on demand. They are unmapped
// once the queue pair is closed and every piece has been released.
type Arena struct {
	memory *Memory
	export func(int) (*verbs.Region, error)

	growing sync.Mutex    // held while memory is exported; guards sealed and paused; taken before mu
	sealed  bool          // nothing more is exported
	paused  clock.Instant // after a failed export, when to try again

	mu      sync.Mutex // guards the rest; taken under the socket's lock
	regions []region
	gaps    []extent // the free list, by region and offset; adjacent gaps are merged
	idle    []*exported
	bytes   int
	lent    int
	closed  bool
}

type extent struct{ region, off, len int }

// An exported is the owner of one piece of an arena.
type exported struct {
	block  stack.Block
	arena  *Arena
	region *verbs.Region
	extent extent
}

// NewArena returns an empty Arena that grows by qp's Export.
func (m *Memory) NewArena(qp verbs.QueuePair) *Arena { return &Arena{memory: m, export: qp.Export} }

// Alloc returns n exported bytes, and how many it had to register for them.
// Any error but ErrNoRoom is the device's.
func (a *Arena) Alloc(n int) (b stack.Buffer, registered int, err error) {
	if n > socketExports {
		return b, 0, ErrNoRoom
	}
	if b, ok := a.carve(n); ok {
		return b, 0, nil
	}
	a.growing.Lock()
	defer a.growing.Unlock()
	size, config := max(roundUp(n, exportUnit), SmallestExport), &a.memory.config
	for {
		if b, ok := a.carve(n); ok {
			return b, registered, nil
		}
		if a.sealed || a.Size()+size > socketExports || config.Clock.Now() < a.paused {
			return b, 0, ErrNoRoom
		}
		r, err := a.memory.register(size, toExport, a.export)
		if err != nil {
			if !errors.Is(err, ErrNoRoom) {
				a.sealed, a.paused = errors.Is(err, verbs.ErrNoExport), config.Clock.Now().Add(registerPause)
			}
			return b, 0, err
		}
		config.Counters.ExportedBytes.Add(int64(size))
		a.add(r)
		registered += size
	}
}

// Seal waits for any Export in progress, and prevents further ones.
func (a *Arena) Seal() {
	a.growing.Lock()
	defer a.growing.Unlock()
	a.sealed = true
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// Size returns the bytes exported.
func (a *Arena) Size() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.bytes
}

func (a *Arena) add(r region) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.gaps = append(a.gaps, extent{len(a.regions), 0, len(r.Mem)})
	a.regions = append(a.regions, r)
	a.bytes += len(r.Mem)
}

// carve takes the first gap that fits, which keeps the working set small.
func (a *Arena) carve(n int) (stack.Buffer, bool) {
	size := roundUp(n, exportUnit)
	a.mu.Lock()
	defer a.mu.Unlock()
	i := slices.IndexFunc(a.gaps, func(gap extent) bool { return gap.len >= size })
	if i < 0 || a.closed {
		return stack.Buffer{}, false
	}
	if len(a.idle) == 0 {
		a.idle = append(a.idle, &exported{arena: a})
	}
	e, gap := a.idle[len(a.idle)-1], &a.gaps[i]
	a.idle = a.idle[:len(a.idle)-1]
	e.region, e.extent = a.regions[gap.region].Region, extent{gap.region, gap.off, size}
	gap.off, gap.len = gap.off+size, gap.len-size
	if gap.len == 0 {
		a.gaps = slices.Delete(a.gaps, i, i+1)
	}
	a.lent++
	return e.block.Lend(e.region.Mem[e.extent.off:][:n:n], e), true
}

// Recycle implements [stack.Owner].
func (e *exported) Recycle() {
	a, freed := e.arena, e.extent
	a.mu.Lock()
	i, _ := slices.BinarySearchFunc(a.gaps, freed, func(gap, freed extent) int {
		if gap.region != freed.region {
			return gap.region - freed.region
		}
		return gap.off - freed.off
	})
	a.gaps = slices.Insert(a.gaps, i, freed)
	a.joinLocked(i)
	a.joinLocked(i - 1)
	a.idle = append(a.idle, e)
	a.lent--
	a.mu.Unlock()
	a.unmapIfUnused()
}

// joinLocked merges gap i with the next, if they touch.
func (a *Arena) joinLocked(i int) {
	if i < 0 || i+1 >= len(a.gaps) {
		return
	}
	if gap, next := &a.gaps[i], a.gaps[i+1]; gap.region == next.region && gap.off+gap.len == next.off {
		gap.len += next.len
		a.gaps = slices.Delete(a.gaps, i+1, i+2)
	}
}

// Find returns where b lies in the arena, or a nil Region.
func (a *Arena) Find(b stack.Buffer) (_ *verbs.Region, off int) {
	e, ok := b.Owner().(*exported)
	if !ok || e.arena != a {
		return nil, 0
	}
	return e.region, int(reflect.ValueOf(&b.Bytes()[0]).Pointer() - reflect.ValueOf(&e.region.Mem[0]).Pointer())
}

// Locate returns the Offer for b, if b lies in the arena.
func (a *Arena) Locate(b stack.Buffer) (wire.Offer, bool) {
	region, off := a.Find(b)
	if region == nil {
		return wire.Offer{}, false
	}
	return wire.Offer{Addr: region.Addr + uint64(off), RKey: region.RKey, Len: b.Len()}, true
}

// Close follows Seal and the queue pair's Close.
func (a *Arena) Close() {
	a.mu.Lock()
	a.closed = true
	a.mu.Unlock()
	a.unmapIfUnused()
}

func (a *Arena) unmapIfUnused() {
	var all []region
	a.mu.Lock()
	if a.closed && a.lent == 0 {
		all, a.regions, a.gaps, a.bytes = a.regions, nil, nil, 0
	}
	a.mu.Unlock()
	for _, r := range all {
		size := len(r.Mem)
		a.memory.free(r)
		a.memory.config.Counters.ExportedBytes.Add(int64(-size))
	}
}
