package main

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// A link is a TCP relay that a test can cut. Its address outlives the node's restarts.
type link struct {
	listener net.Listener
	target   *atomic.Value // the node's present address

	mu     sync.Mutex
	silent bool
	life   context.Context // of the present connections
	end    context.CancelFunc
}

func newLink(t *testing.T, target *atomic.Value) *link {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	l := &link{listener: listener, target: target}
	l.life, l.end = context.WithCancel(context.Background())
	var relays sync.WaitGroup
	relays.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			l.mu.Lock()
			life := l.life
			l.mu.Unlock()
			relays.Go(func() { l.relay(life, near) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		l.mu.Lock()
		l.end()
		l.mu.Unlock()
		relays.Wait()
	})
	return l
}

func (l *link) addr() string { return l.listener.Addr().String() }

// silence drops every byte from now on, and tells neither end.
func (l *link) silence() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.silent = true
}

// reset closes the present connections, and lets new ones pass.
func (l *link) reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.end()
	l.life, l.end = context.WithCancel(context.Background())
	l.silent = false
}

func (l *link) relay(life context.Context, near net.Conn) {
	defer near.Close()
	target, started := l.target.Load().(string)
	if !started || target == "" {
		return
	}
	far, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	hangUp := func() { near.Close(); far.Close() }
	defer context.AfterFunc(life, hangUp)()
	var directions sync.WaitGroup
	directions.Go(func() { l.pass(life, far, near); hangUp() })
	directions.Go(func() { l.pass(life, near, far); hangUp() })
	directions.Wait()
}

func (l *link) pass(life context.Context, to io.Writer, from io.Reader) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		l.mu.Lock()
		silent := l.silent
		l.mu.Unlock()
		if silent {
			<-life.Done()
			return
		}
		if err != nil {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}
