package stacktest

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/asyncmsgr/msgr/stack"
)

// A Network connects simulated hosts in memory, and injects faults between them on
// demand. It is safe for concurrent use, and runs no background goroutines. If it is
// created inside a testing/synctest bubble, all of its waits are durably blocking, so
// tests can run on fake time.
//
// Hosts are identified by IP address. The methods panic if a host argument is not a
// valid IP address.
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

// NewNetwork returns a Network in which each direction of a connection buffers up to
// pipeSize unread bytes before writes block. If pipeSize is 0, it defaults to 64 KiB.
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

// Host returns a new Stack for the host with address ip. The Stack can listen on that
// address or on a wildcard, and reports addresses as [*net.TCPAddr]. To simulate a
// process restart, close the Stack and call Host again.
func (n *Network) Host(ip string) stack.Stack {
	return &host{network: n, ip: netip.MustParseAddr(ip)}
}

// Cut resets every connection between hosts a and b. Unread bytes are lost, and reads
// and writes fail with ECONNRESET at both ends. New dials still succeed.
func (n *Network) Cut(a, b string) {
	n.bothWays(a, b, func(r *route) {
		for _, s := range r.senders {
			s.in.discard()
			s.resetLocked()
		}
	})
}

// CutAfter lets count more bytes pass from one host to the other, over existing or
// future connections, and then resets the connection that carried the last of them.
// The receiver can still read those bytes. If count is 0, the next connection written
// to is reset.
//
// The fault fires once. A negative count cancels a pending fault.
func (n *Network) CutAfter(from, to string, count int64) {
	n.oneWay(from, to, func(r *route) { r.cutAt = r.after(count) })
}

// CorruptAfter lets count more bytes pass from one host to the other, and then inverts
// the bits of the next byte. The fault fires once. A negative count cancels a pending
// fault.
func (n *Network) CorruptAfter(from, to string, count int64) {
	n.oneWay(from, to, func(r *route) { r.corruptAt = r.after(count) })
}

// Stall partitions hosts a and b until [Network.Resume], without causing any error.
// Neither data nor a Close reaches the other side. Writes block once the connection's
// buffer is full, and dials block.
func (n *Network) Stall(a, b string) { n.bothWays(a, b, func(r *route) { r.stalled = true }) }

// Resume ends a [Network.Stall]. Everything written in the meantime is delivered.
func (n *Network) Resume(a, b string) { n.bothWays(a, b, func(r *route) { r.stalled = false }) }

// Delay sets the one-way latency between hosts a and b, in both directions. It applies
// to later writes, closes and dials.
func (n *Network) Delay(a, b string, d time.Duration) {
	n.bothWays(a, b, func(r *route) { r.delay = d })
}

// Sent returns the total number of bytes that one host has written to the other.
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
