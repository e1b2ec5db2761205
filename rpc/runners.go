package rpc

import (
	"slices"
	"sync"
	"time"
)

// runnerRest is how long a runner must be idle before it exits.
const runnerRest = time.Second

// runners is a pool of goroutines for the calls that do not run on the reader. They are
// reused because growing a new goroutine's stack costs as much as a small call. The pool
// has no limit, so a call never waits for one.
type runners struct {
	mu     sync.Mutex
	idle   []chan *serverCall // each has capacity 1; the last to finish is last
	unused int                // how many of the first have been idle since the last trim
	trim   *time.Timer        // nil while there are none
	closed bool
}

func (r *runners) run(c *serverCall) {
	r.mu.Lock()
	defer r.mu.Unlock()
	last := len(r.idle) - 1
	if last < 0 {
		go r.work(c)
		return
	}
	r.idle[last] <- c
	r.idle, r.unused = r.idle[:last], min(r.unused, last)
}

func (r *runners) work(c *serverCall) {
	for next := make(chan *serverCall, 1); c != nil; c = <-next {
		c.Run()
		r.rest(next)
	}
}

func (r *runners) rest(next chan *serverCall) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		close(next)
		return
	}
	if r.idle = append(r.idle, next); r.trim == nil {
		r.trim = time.AfterFunc(runnerRest, r.dismissUnused)
	}
}

func (r *runners) dismissUnused() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.dismissLocked(r.unused); len(r.idle) == 0 {
		r.trim = nil
	} else {
		r.trim.Reset(runnerRest)
	}
}

func (r *runners) dismissLocked(n int) {
	for _, next := range r.idle[:n] {
		close(next)
	}
	r.idle = slices.Delete(r.idle, 0, n)
	r.unused = len(r.idle)
}

func (r *runners) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed = true; r.trim != nil {
		r.trim.Stop()
	}
	r.dismissLocked(len(r.idle))
}
