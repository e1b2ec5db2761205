package rails_test

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/stack"
)

// After a freeze, the peer's answers do not arrive on all rails at the same moment.
func TestAPeerThatKeepsFreezingCostsNoRailItsHealth(t *testing.T) {
	inFabric(t, 2, func(t *testing.T, f *fabric) {
		near, far := f.connect()
		flow := startFlow(near, far, steady(64, 10*time.Millisecond))
		for range 6 {
			f.stall(0)
			f.stall(1)
			time.Sleep(time.Second)
			f.resume(0)
			time.Sleep(100 * time.Millisecond)
			f.resume(1)
			time.Sleep(500 * time.Millisecond)
		}
		flow.stop(t, failover)
		if a, b := railOf(near, 1), railOf(far, 1); a.Failures+b.Failures > 0 {
			t.Errorf("got %+v and %+v, want no failure", a, b)
		}
	})
}

// A oneWayStack dials sockets that lose one direction on one rail once broken is set.
type oneWayStack struct {
	stack.Stack
	rail     int
	outbound bool
	broken   atomic.Bool
}

func (o *oneWayStack) Dial(ctx context.Context, addr string) (stack.Socket, error) {
	s, err := o.Stack.Dial(ctx, addr)
	if err != nil || denc.AddrPortOf(s.LocalAddr()).Addr().String() != nearIP(o.rail) {
		return s, err
	}
	if o.broken.Load() {
		s.Close()
		return nil, io.ErrNoProgress
	}
	return oneWaySocket{s, o}, nil
}

type oneWaySocket struct {
	stack.Socket
	way *oneWayStack
}

func (s oneWaySocket) WriteBuffers(src stack.Buffers) (int64, error) {
	if s.way.outbound && s.way.broken.Load() {
		return int64(src.Len()), nil
	}
	return s.Socket.WriteBuffers(src)
}

func (s oneWaySocket) TryWriteBuffers(src stack.Buffers) (int64, error) {
	if s.way.outbound && s.way.broken.Load() {
		return int64(src.Len()), nil
	}
	return s.Socket.TryWriteBuffers(src)
}

func (s oneWaySocket) ReadBuffers(dst stack.Buffers, limit int) (stack.Buffers, error) {
	for {
		got, err := s.Socket.ReadBuffers(dst, limit)
		if err != nil || s.way.outbound || !s.way.broken.Load() {
			return got, err
		}
		got[len(dst):].Release()
	}
}

func TestTrafficGoesOnWhenARailLosesOneDirection(t *testing.T) {
	traffic := map[string]func() (int, time.Duration){
		"rare": steady(64, 3*time.Second), "small": steady(64, 10*time.Millisecond), "bulk": steady(200<<10, 50*time.Millisecond),
	}
	for there := range traffic {
		for back := range traffic {
			for i := range 4 {
				rail, outbound := i/2, i%2 == 0
				t.Run(fmt.Sprintf("%s/%s/%d/outbound=%v", there, back, rail, outbound), func(t *testing.T) {
					inFabric(t, 2, func(t *testing.T, f *fabric) {
						ips := addresses(nearIP, 2)
						way := &oneWayStack{Stack: newMachine(f.network, ips...), rail: rail, outbound: outbound}
						f.dialer = over(t, way, nil, ips...)
						near, far := f.connect()
						a, b := startFlow(near, far, traffic[there]), startFlow(far, near, traffic[back])
						time.Sleep(200 * time.Millisecond)
						way.broken.Store(true)
						time.Sleep(4 * time.Second)
						_, pauseA := traffic[there]()
						_, pauseB := traffic[back]()
						a.stop(t, failover+pauseA)
						b.stop(t, failover+pauseB)
					})
				})
			}
		}
	}
}

func TestAFullWindowReopensPastASilentRail(t *testing.T) {
	for rail := range 2 {
		inFabric(t, 2, func(t *testing.T, f *fabric) {
			near, far := f.connect()
			go func() { must(near.Write(pattern()[:period])) }()
			time.Sleep(time.Minute)
			f.stall(rail)
			began := time.Now()
			if _, err := io.CopyN(io.Discard, far, period); err != nil || time.Since(began) > failover {
				t.Errorf("rail %d: got %v after %v, want all within %v", rail, err, time.Since(began), failover)
			}
		})
	}
}
