package shm

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

const (
	maxDepth = 1 << 16

	// maxEvents bounds the events that nobody has read. Later ones are dropped.
	maxEvents = 64

	maxClosers  = 16
	closersWait = time.Second
)

type device struct {
	poller
	*provider

	mailbox mailbox
	events  chan verbs.Event

	closers     sync.WaitGroup
	closerSlots chan struct{}
}

func (p *provider) openDevice() (*device, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("shm: epoll_create1: %w", err)
	}
	err = unix.SetNonblock(epoll, true) // or else the runtime's poller would not take it
	d := &device{provider: p, events: make(chan verbs.Event, maxEvents), closerSlots: make(chan struct{}, maxClosers)}
	d.epoll, d.file = epoll, os.NewFile(uintptr(epoll), "shm doorbells")
	d.sockets, d.opened = map[int32]*queuePair{}, time.Now()
	d.watched, d.dozing, d.ended = verbs.Scratch[*queuePair](0), verbs.Scratch[*queuePair](0), verbs.Scratch[ended](0)
	d.mailbox.calls, d.mailbox.ended = verbs.Scratch[*queuePair](0), verbs.Scratch[ended](0)
	d.checkParked = func(uintptr) bool {
		d.mu.Lock()
		defer d.mu.Unlock()
		return d.checkSocketsLocked()
	}
	if err == nil {
		d.parking, err = d.file.SyscallConn()
	}
	if err != nil {
		d.file.Close()
		return nil, fmt.Errorf("shm: open the device: %w", err)
	}
	return d, nil
}

func (d *device) Limits() verbs.Limits {
	return verbs.Limits{MaxDepth: maxDepth, MaxReads: 1, ReadsAnywhere: true}
}

func (d *device) Alloc(n int) (*verbs.Region, error) {
	mem, err := unix.Mmap(-1, 0, n, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("shm: map %d bytes: %w", n, err)
	}
	return &verbs.Region{Mem: mem, Free: func() error { return unix.Munmap(mem) }}, nil
}

// NewDomain is never needed: an export is passed to one peer.
func (*device) NewDomain(verbs.Path) (verbs.Domain, error) { return nil, errors.ErrUnsupported }

// Events yields a QueuePairFatal, with the reason, for each peer that broke the protocol.
func (d *device) Events() <-chan verbs.Event { return d.events }

func (d *device) Close() error {
	d.mu.Lock()
	d.closed = true
	d.mu.Unlock()
	err := d.file.Close()
	done := make(chan struct{})
	go func() {
		d.closers.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(closersWait):
	}
	return err
}

// discard closes descriptors that came from another process, or sockets that may have
// such descriptors queued. The sender can make close block, for example by passing a
// lingering socket, so this runs in the background on a bounded number of threads.
func (d *device) discard(fds ...int) {
	if len(fds) == 0 {
		return
	}
	d.closers.Go(func() {
		d.closerSlots <- struct{}{}
		for _, fd := range fds {
			unix.Close(fd)
		}
		<-d.closerSlots
	})
}
