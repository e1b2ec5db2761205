package peer

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/msgr/internal/bench/load"
)

// A loop keeps Depth requests in flight, and counts the replies that arrive from start to end.
type loop struct {
	Shape
	epoch      time.Time
	start, end time.Duration
	latencies  *load.Latencies
	ops        atomic.Int64
}

func (l *loop) now() time.Duration { return time.Since(l.epoch) }

// receive takes replies on this goroutine until the end. next returns one reply's length and
// when its request was sent. It is given the time of the reply before, to spare a reading of the clock.
func (l *loop) receive(next func(now time.Duration) (n int, sent time.Duration, err error)) error {
	recorder, ops := load.Recorder{To: l.latencies}, int64(0)
	for now := l.now(); now < l.end; {
		n, sent, err := next(now)
		if err != nil {
			return err
		}
		if n != l.Reply {
			return fmt.Errorf("a reply of %d bytes, want %d", n, l.Reply)
		}
		if now = l.now(); now >= l.start && now < l.end {
			recorder.Record(now - sent)
			ops++
		}
	}
	recorder.Flush()
	l.ops.Add(ops)
	return nil
}

// callers drives a blocking call, which returns the reply's length, from Depth goroutines.
func (l *loop) callers(call func() (int, error)) error {
	errs := make([]error, l.Depth)
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() {
			errs[i] = l.receive(func(now time.Duration) (int, time.Duration, error) {
				n, err := call()
				return n, now, err
			})
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

// pipeline drives an ordered stream, with a goroutine for each direction unless Depth is 1.
// send is told whether another follows at once, so that it may batch.
func (l *loop) pipeline(send func(more bool) error, recv func() (int, error)) error {
	if l.Depth == 1 {
		return l.callers(func() (int, error) {
			if err := send(false); err != nil {
				return 0, err
			}
			return recv()
		})
	}
	credits, sent := make(chan struct{}, l.Depth), make(chan time.Duration, l.Depth)
	defer close(credits)
	for range l.Depth - 1 { // and one before the first reply
		credits <- struct{}{}
	}
	go func() {
		for range credits {
			sent <- l.now()
			if send(len(credits) > 0) != nil {
				return // the stream is broken, which recv reports
			}
		}
	}()
	return l.receive(func(time.Duration) (int, time.Duration, error) {
		credits <- struct{}{}
		n, err := recv()
		if err != nil {
			return 0, 0, err
		}
		return n, <-sent, nil
	})
}
