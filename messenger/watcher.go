package messenger

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// A reader that spends one to two intervals on a batch is replaced by a new goroutine.
	watchInterval = time.Millisecond

	// A Conn stays watched for this many looks after its last batch.
	watchAfterwards = 8
)

// A watcher detects readers that are stuck in the Handler, and starts another in their
// place. It polls, because a timer for each message would cost more than the message. It
// looks only at Conns with recent traffic, and sleeps when there are none.
type watcher struct {
	wake chan struct{} // capacity 1

	mu    sync.Mutex // no other lock is taken under it
	added []*Conn
}

// watchState is the watcher's record of one Conn.
type watchState struct {
	listed     bool
	newBatch   bool // since the last look
	quietLooks uint8
}

func (c *Conn) watchLocked(newBatch bool) {
	if newBatch {
		c.watch.newBatch = true
	}
	if c.watch.listed {
		return
	}
	c.watch = watchState{listed: true, newBatch: true}
	w := &c.worker.watcher
	w.mu.Lock()
	w.added = append(w.added, c)
	w.mu.Unlock()
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *watcher) run(ctx context.Context) {
	var watched []*Conn
	timer := time.NewTimer(watchInterval)
	defer timer.Stop()
	for {
		tick, wake := timer.C, w.wake
		if len(watched) == 0 {
			tick = nil
		} else {
			wake = nil
			timer.Reset(watchInterval)
		}
		select {
		case <-tick:
		case <-wake:
		case <-ctx.Done():
			return
		}
		w.mu.Lock()
		watched = append(watched, w.added...)
		clear(w.added)
		w.added = w.added[:0]
		w.mu.Unlock()
		watched = slices.DeleteFunc(watched, (*Conn).look)
	}
}

// look reports whether c needs no more watching.
func (c *Conn) look() (quiet bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.watch.newBatch {
		c.watch.newBatch, c.watch.quietLooks = false, 0
		return false
	}
	c.passReadingLocked()
	c.watch.quietLooks++
	c.watch.listed = c.watch.quietLooks < watchAfterwards
	return !c.watch.listed
}
