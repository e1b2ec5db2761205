package shm

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// A queue pair is either watched or armed. Poll reads the rings of watched pairs only,
// so idle connections cost it nothing. An armed pair has asked its peer to ring a
// doorbell, a message on the control socket, with the next SEND; that makes it watched
// again.
const (
	// A pair is armed after idleLooks empty polls, which cost about as much as one
	// doorbell, unless at most alwaysWatch pairs are watched.
	idleLooks   = 2048
	alwaysWatch = 4

	// A Wait arms every pair, and counts as this many looks. Afterwards those
	// with recent work are watched again, or each would cost a doorbell.
	waitLooks = idleLooks / 4

	// While the caller spins, the sockets are checked this often: soon if a
	// doorbell may ring, and otherwise only for exports and deaths.
	armedCheckPeriod = 10 * time.Microsecond
	quietCheckPeriod = time.Millisecond

	// The clock is read once in clockPolls calls of Poll, or at every call while they
	// are far apart. A Poll that returns completions counts as busyPollWeight more,
	// since its caller then spends time on them.
	clockPolls     = 32
	busyPollWeight = 8
)

// A poller is the part of a device that belongs to Poll and Wait.
type poller struct {
	epoll       int
	file        *os.File // owns epoll
	parking     syscall.RawConn
	checkParked func(uintptr) bool // made once, so that Wait allocates nothing
	opened      time.Time

	// mu guards the rest, and the receiving side of every queue pair. It is
	// contended only when one is established or closed.
	mu      sync.Mutex
	watched []*queuePair
	dozing  []*queuePair // armed only for a Wait
	turn    int          // who goes first: an index of watched, or its length for ended
	ended   []ended
	sockets map[int32]*queuePair // those in epoll
	polls   int
	tidied  time.Duration // after opened
	checked time.Duration
	closed  bool
	ready   [64]unix.EpollEvent
}

var errClosed = fmt.Errorf("shm: %w", net.ErrClosed)

func (d *device) Poll(dst []verbs.Completion) (int, error) {
	d.mu.Lock()
	if d.closed {
		d.mu.Unlock()
		return 0, errClosed
	}
	if d.polls++; d.polls >= clockPolls {
		d.tidyLocked()
	}
	n := d.sweepLocked(dst)
	for n < len(dst) && d.mailbox.filled.Load() {
		d.collectLocked()
		n += d.sweepLocked(dst[n:])
	}
	if n > 0 {
		d.polls += busyPollWeight
	}
	if n == len(dst) && d.mailbox.filled.Load() {
		d.collectLocked() // so that it has its turn under a load that always fills dst
	}
	d.mu.Unlock()
	return n, nil
}

// sweepLocked gives each source one turn. The one that fills dst goes last next time.
func (d *device) sweepLocked(dst []verbs.Completion) (n int) {
	last := len(d.watched)
	turn := min(d.turn, last)
	for range last + 1 {
		if turn == last {
			n += d.takeEndedLocked(dst[n:])
			turn = 0
		} else {
			n += d.watched[turn].pollLocked(dst[n:])
			turn++
		}
		if n == len(dst) {
			d.turn = turn
			break
		}
	}
	return n
}

func (d *device) takeEndedLocked(dst []verbs.Completion) int {
	n := min(len(dst), len(d.ended))
	if n == 0 {
		return 0
	}
	for i, e := range d.ended[:n] {
		dst[i] = verbs.Completion{ID: e.id, Status: e.status}
		e.pair.sender.retired.Store(e.retired)
	}
	d.ended = slices.Delete(d.ended, 0, n)
	return n
}

// tidyLocked arms idle queue pairs, and answers doorbells if it is time.
func (d *device) tidyLocked() {
	now := time.Since(d.opened)
	if now-d.tidied < armedCheckPeriod {
		d.polls = 0
	}
	d.tidied = now
	if len(d.watched) > alwaysWatch {
		d.watched = slices.DeleteFunc(d.watched, func(q *queuePair) bool {
			return q.idle >= idleLooks && q.armLocked()
		})
	}
	period := quietCheckPeriod
	if len(d.sockets) > len(d.watched) {
		period = armedCheckPeriod
	}
	if now-d.checked >= period {
		d.checked = now
		d.checkSocketsLocked()
	}
}

func (d *device) watchLocked(q *queuePair) {
	q.idle = 0
	d.disarmLocked(q)
}

func (d *device) disarmLocked(q *queuePair) {
	if q.watched || q.closed {
		return
	}
	q.watched = true
	q.armed.Store(false)
	q.own.armed.Store(0)
	d.watched = append(d.watched, q)
}

// checkSocketsLocked takes one message from each control socket that has any,
// so that none can hold up the rest, and reports whether there was one.
func (d *device) checkSocketsLocked() bool {
	n, err := unix.EpollWait(d.epoll, d.ready[:], 0)
	if err != nil {
		return true // interrupted: the caller comes again
	}
	for _, event := range d.ready[:n] {
		q := d.sockets[event.Fd]
		if event.Events&(unix.EPOLLHUP|unix.EPOLLRDHUP|unix.EPOLLERR) != 0 {
			q.fail(verbs.RetryExceeded)
		} else {
			q.readControl()
		}
		if q.failed() {
			d.unregisterLocked(q)
		}
		d.watchLocked(q)
	}
	return n > 0
}

func (d *device) register(q *queuePair) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLRDHUP, Fd: int32(q.socket)}
	if err := unix.EpollCtl(d.epoll, unix.EPOLL_CTL_ADD, q.socket, &event); err != nil {
		return fmt.Errorf("shm: watch the control socket: %w", err)
	}
	d.sockets[event.Fd] = q
	return nil
}

func (d *device) unregisterLocked(q *queuePair) {
	if d.sockets[int32(q.socket)] == q {
		delete(d.sockets, int32(q.socket))
		_ = unix.EpollCtl(d.epoll, unix.EPOLL_CTL_DEL, q.socket, nil) // it is there, so this cannot fail
	}
}

// forget ends the poller's use of q.
func (d *device) forget(q *queuePair) {
	d.mu.Lock()
	defer d.mu.Unlock()
	q.closed = true
	d.unregisterLocked(q)
	if q.watched {
		d.watched = slices.DeleteFunc(d.watched, func(other *queuePair) bool { return other == q })
	}
}

func (d *device) Wait() error {
	m := &d.mailbox
	if m.woken.Swap(false) {
		return nil
	}
	defer d.rouse()
	if !d.armAll() {
		return nil
	}
	err := d.file.SetReadDeadline(time.Time{})
	m.parked.Store(true)
	if err == nil && !m.filled.Load() && !m.woken.Load() {
		err = d.parking.Read(d.checkParked)
	}
	m.parked.Store(false)
	m.woken.Store(false)
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		return fmt.Errorf("shm: wait: %w", err)
	}
	return nil
}

// armAll reports whether there is now nothing to do until a doorbell rings.
func (d *device) armAll() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.mailbox.filled.Load() || len(d.ended) > 0 {
		return false
	}
	for _, q := range d.watched {
		if q.idle += waitLooks; q.idle < idleLooks {
			d.dozing = append(d.dozing, q)
		}
	}
	d.watched = slices.DeleteFunc(d.watched, (*queuePair).armLocked)
	return len(d.watched) == 0
}

func (d *device) rouse() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, q := range d.dozing {
		d.disarmLocked(q)
	}
	clear(d.dozing)
	d.dozing = d.dozing[:0]
}
