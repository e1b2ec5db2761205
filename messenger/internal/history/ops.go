package history

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// How many of the slowest operations are kept, and for how long. Both are Ceph's defaults.
const (
	KeptOps = 20
	KeptFor = 10 * time.Minute
)

// An Op is a call or a request, and the stages that it has reached.
type Op struct {
	Description string
	Stages      []Stage // at least one
}

// A Stage has a name, and a reading of the Messenger's clock.
type Stage struct {
	Name string
	At   time.Duration
}

// Began returns the time of the first stage.
func (o Op) Began() time.Duration { return o.Stages[0].At }

// Latest returns the last stage.
func (o Op) Latest() Stage { return o.Stages[len(o.Stages)-1] }

// SlowestFirst orders Ops that have ended.
func SlowestFirst(a, b Op) int { return cmp.Compare(b.Latest().At-b.Began(), a.Latest().At-a.Began()) }

// Slowest keeps the slowest Ops. The zero value is ready.
type Slowest struct {
	bar atomic.Int64 // the duration that a new Op must exceed

	mu  sync.Mutex
	ops []Op // slowest first
}

// Wants reports whether Add would keep an Op of this length. It takes no lock.
func (s *Slowest) Wants(length time.Duration) bool { return int64(length) > s.bar.Load() }

// Add notes an Op that has ended.
func (s *Slowest) Add(op Op) {
	s.mu.Lock()
	defer s.mu.Unlock()
	at, _ := slices.BinarySearchFunc(s.ops, op, SlowestFirst)
	if s.ops = slices.Insert(s.ops, at, op); len(s.ops) >= KeptOps {
		s.ops = slices.Delete(s.ops, KeptOps, len(s.ops))
		last := s.ops[KeptOps-1]
		s.bar.Store(int64(last.Latest().At - last.Began()))
	}
}

// Expire drops the Ops that are too old, and returns the rest.
func (s *Slowest) Expire(now time.Duration) []Op {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ops = slices.DeleteFunc(s.ops, func(o Op) bool { return now-o.Latest().At > KeptFor }); len(s.ops) < KeptOps && s.bar.Load() != 0 {
		s.bar.Store(0)
	}
	return slices.Clone(s.ops)
}
