package messenger

import (
	"sync"

	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/perfcounters"
)

const (
	// messageOverhead is the bookkeeping of a queued message. Counting it
	// bounds a flood of empty ones.
	messageOverhead = 512

	// Each Conn has this much outside the total, so small messages always move.
	allowance = 2 * msgr2.SmallMessage

	// Conns draw on the total in steps, which keeps it off the path of each message.
	budgetStep = 256 << 10

	// The total's last quarter is for Conns that hold no more than this,
	// so a few frozen peers with huge messages stop nobody else.
	modestHolding = 4 << 20
)

// A budget is the memory that all Conns share for one direction.
type budget struct {
	limit int64
	used  perfcounters.Gauge
	peak  perfcounters.HighWater

	mu    sync.Mutex    // orders changes of used; no other lock is taken under it
	freed chan struct{} // closed when some is given back; nil if none waits
}

// take gives n more bytes to a Conn that has held. If it cannot, it returns
// a channel that closes when another try is worth it.
func (b *budget) take(n, held int) (retry <-chan struct{}) {
	limit := b.limit
	if held+n > modestHolding {
		limit -= limit / 4
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	// A message larger than the total passes when it is alone.
	if used := b.used.Load(); used == 0 || used+int64(n) <= limit {
		b.peak.Observe(b.used.Add(int64(n)))
		return nil
	}
	if b.freed == nil {
		b.freed = make(chan struct{})
	}
	return b.freed
}

func (b *budget) give(n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used.Add(-int64(n))
	if b.freed != nil {
		close(b.freed)
		b.freed = nil
	}
}

// An account is what one Conn has drawn from a budget.
type account struct{ drawn int }

func drawFor(level int) int {
	return (max(level-allowance, 0) + budgetStep - 1) / budgetStep * budgetStep
}

// cover draws what a queue of level bytes needs. It returns as budget.take does.
func (a *account) cover(b *budget, level int) (retry <-chan struct{}) {
	if level <= allowance+a.drawn {
		return nil
	}
	need := drawFor(level)
	if retry = b.take(need-a.drawn, a.drawn); retry == nil {
		a.drawn = need
	}
	return retry
}

// trim gives back what a queue of level bytes does not need.
func (a *account) trim(b *budget, level int) {
	if a.drawn == 0 {
		return
	}
	if need := drawFor(level); need < a.drawn {
		b.give(a.drawn - need)
		a.drawn = need
	}
}
