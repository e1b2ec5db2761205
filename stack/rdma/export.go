package rdma

import (
	"errors"
	"reflect"
	"slices"
	"sync"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/wire"
)

const (
	exportUnit     = 4 << 10
	smallestExport = 1 << 20
	socketExports  = verbs.MaxExports * smallestExport // bytes
)

// errNoRoom is a passing lack of exported memory.
var errNoRoom = errors.New("no room")

// An arena is the memory that one socket exported to its peer. It is unmapped
// once the queue pair is closed and every piece has been released.
type arena struct {
	device *device

	mu      sync.Mutex // guards the rest; taken under the socket's lock
	regions []*verbs.Region
	gaps    []extent // by region, then offset; no two touch
	idle    []*exported
	bytes   int
	lent    int
	closed  bool
}

type extent struct{ region, off, len int }

// An exported is the owner of one piece of an arena.
type exported struct {
	block  stack.Block
	arena  *arena
	region *verbs.Region
	extent extent
}

// Alloc implements [stack.Socket]. A piece within the inline threshold would be
// copied into chunks anyway, so it gets no exported memory.
func (s *socket) Alloc(n int) (stack.Buffer, bool) {
	if s.ceph || n <= s.inlineThreshold {
		return stack.Buffer{}, false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state != open {
		return stack.Buffer{}, false
	}
	b, _, err := s.exportLocked(n)
	return b, err == nil
}

// exportLocked returns n exported bytes, and how many it had to register for them.
func (s *socket) exportLocked(n int) (b stack.Buffer, registered int, err error) {
	if n > socketExports {
		return b, 0, errNoRoom
	}
	if b, ok := s.arena.alloc(n); ok {
		return b, 0, nil
	}
	size := max(roundUp(n, exportUnit), smallestExport)
	if s.cannotExport || s.arena.size()+size > socketExports || s.stack.now() < s.exportPaused {
		return b, 0, errNoRoom
	}
	if s.device.exported.Add(int64(size)) > s.device.exportLimit {
		s.device.exported.Add(int64(-size))
		return b, 0, errNoRoom
	}
	region, err := s.qp.Export(size)
	if err != nil {
		s.device.exported.Add(int64(-size))
		s.cannotExport = errors.Is(err, verbs.ErrNoExport)
		s.exportPaused = s.stack.now().add(registerPause)
		s.stack.warnLater("export", "rdma: cannot export memory; large pieces go in chunks", "peer", s.peer, "error", err)
		return b, 0, err
	}
	s.counters.regions.Inc()
	s.counters.exportedBytes.Add(int64(size))
	s.arena.add(region, size)
	b, _ = s.arena.alloc(n)
	return b, size, nil
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

func (a *arena) size() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.bytes
}

func (a *arena) add(region *verbs.Region, size int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.gaps = append(a.gaps, extent{len(a.regions), 0, size})
	a.regions = append(a.regions, region)
	a.bytes += size
}

// alloc takes the first gap that fits, which keeps the working set small.
func (a *arena) alloc(n int) (stack.Buffer, bool) {
	size := roundUp(n, exportUnit)
	a.mu.Lock()
	defer a.mu.Unlock()
	i := slices.IndexFunc(a.gaps, func(gap extent) bool { return gap.len >= size })
	if i < 0 {
		return stack.Buffer{}, false
	}
	if len(a.idle) == 0 {
		a.idle = append(a.idle, &exported{arena: a})
	}
	e, gap := a.idle[len(a.idle)-1], &a.gaps[i]
	a.idle = a.idle[:len(a.idle)-1]
	e.region, e.extent = a.regions[gap.region], extent{gap.region, gap.off, size}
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
	defer a.mu.Unlock()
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
	a.unmapIfUnusedLocked()
}

// joinLocked merges gap i with the next, if they touch.
func (a *arena) joinLocked(i int) {
	if i < 0 || i+1 >= len(a.gaps) {
		return
	}
	if gap, next := &a.gaps[i], a.gaps[i+1]; gap.region == next.region && gap.off+gap.len == next.off {
		gap.len += next.len
		a.gaps = slices.Delete(a.gaps, i+1, i+2)
	}
}

// locate returns the Offer for b, if b lies in the arena.
func (a *arena) locate(b stack.Buffer) (wire.Offer, bool) {
	e, ok := b.Owner().(*exported)
	if !ok || e.arena != a {
		return wire.Offer{}, false
	}
	off := reflect.ValueOf(&b.Bytes()[0]).Pointer() - reflect.ValueOf(&e.region.Mem[0]).Pointer()
	return wire.Offer{Addr: e.region.Addr + uint64(off), RKey: e.region.RKey, Len: b.Len()}, true
}

func (a *arena) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.closed = true
	a.unmapIfUnusedLocked()
}

func (a *arena) unmapIfUnusedLocked() {
	if !a.closed || a.lent > 0 {
		return
	}
	for _, region := range a.regions {
		a.device.stack.free(region)
	}
	a.device.exported.Add(int64(-a.bytes))
	a.device.stack.counters.exportedBytes.Add(int64(-a.bytes))
	a.regions, a.gaps, a.bytes = nil, nil, 0
}
