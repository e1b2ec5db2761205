package stacktest

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/asyncmsgr/msgr/stack"
)

// A Network joins simulated hosts in memory, and breaks their links on demand.
// It runs no goroutine, and every wait in it is durable in the sense of
// testing/synctest if the Network was made inside the bubble.
//
// Hosts are named by IP address. Methods panic on a name that is not one.
type Network struct {
	pipeSize int
	buffers  stack.Pool

	mu        sync.Mutex // guards the whole network, its hosts and sockets too
	changed   sync.Cond  // wakes dials and accepts
	routes    map[[2]netip.Addr]*route
	listeners map[netip.AddrPort]*listener
	lastPort  uint16
}

// A route is what lies between two hosts, in one direction.
type route struct {
	senders []*socket // the open sockets that write to it
	stalled bool
	delay   time.Duration
	sent    int64

	// Values of sent at which a fault strikes, or never.
	cutAt, corruptAt int64
}

const never = -1

// NewNetwork returns a Network in which each direction of a link holds up to
// pipeSize unread bytes. Zero means 64 KiB.
func NewNetwork(pipeSize int) *Network {
	if pipeSize <= 0 {
		pipeSize = 64 << 10
	}
	n := &Network{
		pipeSize:  pipeSize,
		routes:    make(map[[2]netip.Addr]*route),
		listeners: make(map[netip.AddrPort]*listener),
	}
	n.changed.L = &n.mu
	return n
}

// Host returns a new Stack on the host ip. It listens on that address or on a
// wildcard, and its addresses are [*net.TCPAddr]. Closing it and asking for
// another is a restart of the process.
func (n *Network) Host(ip string) stack.Stack {
	return &host{network: n, ip: netip.MustParseAddr(ip)}
}

// Cut resets every link between two hosts. Unread bytes are lost, and reads
// and writes fail with ECONNRESET at both ends. New dials work.
func (n *Network) Cut(a, b string) {
	n.bothWays(a, b, func(r *route) {
		for _, s := range r.senders {
			s.in.discard()
			s.resetLocked()
		}
	})
}

// CutAfter lets count more bytes pass from one host to the other, over present
// or future links, and resets the link that carries the last of them; with 0,
// the next link to be written to. The receiver can read exactly those bytes.
// It strikes once. A negative count calls it off.
func (n *Network) CutAfter(from, to string, count int64) {
	n.oneWay(from, to, func(r *route) { r.cutAt = r.after(count) })
}

// CorruptAfter lets count more bytes pass from one host to the other, and
// inverts the next. It strikes once. A negative count calls it off.
func (n *Network) CorruptAfter(from, to string, count int64) {
	n.oneWay(from, to, func(r *route) { r.corruptAt = r.after(count) })
}

// Stall parts two hosts silently until Resume. Nothing arrives, not even word
// of a Close; writes fill the pipe and then wait; dials wait.
func (n *Network) Stall(a, b string) { n.bothWays(a, b, func(r *route) { r.stalled = true }) }

// Resume ends a Stall. Nothing was lost.
func (n *Network) Resume(a, b string) { n.bothWays(a, b, func(r *route) { r.stalled = false }) }

// Delay makes later bytes, closes and dials take d between two hosts, each way.
func (n *Network) Delay(a, b string, d time.Duration) {
	n.bothWays(a, b, func(r *route) { r.delay = d })
}

// Sent returns how many bytes one host has written to the other.
func (n *Network) Sent(from, to string) int64 {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.routeLocked(netip.MustParseAddr(from), netip.MustParseAddr(to)).sent
}

func (n *Network) bothWays(a, b string, change func(*route)) {
	n.change(change, [2]string{a, b}, [2]string{b, a})
}

func (n *Network) oneWay(from, to string, change func(*route)) {
	n.change(change, [2]string{from, to})
}

func (n *Network) change(change func(*route), ways ...[2]string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, way := range ways {
		r := n.routeLocked(netip.MustParseAddr(way[0]), netip.MustParseAddr(way[1]))
		change(r)
		for _, s := range r.senders {
			s.changed.Broadcast()
		}
	}
	n.changed.Broadcast()
}

func (n *Network) routeLocked(from, to netip.Addr) *route {
	key := [2]netip.Addr{from, to}
	if n.routes[key] == nil {
		n.routes[key] = &route{cutAt: never, corruptAt: never}
	}
	return n.routes[key]
}

func (r *route) after(count int64) int64 {
	if count < 0 {
		return never
	}
	return r.sent + count
}

func without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}

// waitUntil is c.Wait that also ends at the earliest of the times that are set.
func waitUntil(c *sync.Cond, times ...time.Time) {
	if times = without(times, time.Time{}); len(times) > 0 {
		first := slices.MinFunc(times, time.Time.Compare)
		defer time.AfterFunc(time.Until(first), func() { wake(c) }).Stop()
	}
	c.Wait()
}

// wake takes the lock, so that it cannot come between a check and its Wait.
func wake(c *sync.Cond) {
	c.L.Lock()
	defer c.L.Unlock()
	c.Broadcast()
}

// passed reports whether t is set and has come.
func passed(t time.Time) bool { return !t.IsZero() && !time.Now().Before(t) }
