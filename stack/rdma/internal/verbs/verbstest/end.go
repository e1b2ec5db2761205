package verbstest

import (
	"context"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// A Port is where one end of a test's connections lives.
type Port struct {
	Provider verbs.Provider
	Addr     netip.Addr // for Choose
}

// A Device is an open device that fails its test on any error, and is closed at
// the test's end. One goroutine at a time uses it.
type Device struct {
	verbs.Device
	Path verbs.Path

	t      testing.TB
	polled []verbs.Completion // and not yet asked for
}

func must(t testing.TB, what string, err error) {
	if err != nil {
		t.Helper()
		t.Fatalf("%s: %v", what, err)
	}
}

// Open opens the port's device.
func Open(t testing.TB, port Port) *Device {
	t.Helper()
	path, err := port.Provider.Choose(port.Addr)
	must(t, "Choose", err)
	device, err := port.Provider.Open(path.Device)
	must(t, "Open", err)
	t.Cleanup(func() { must(t, "close the device", device.Close()) })
	return &Device{Device: device, Path: path, t: t}
}

// Next returns the next completion. It parks in Wait whenever there is none,
// so a lost wake-up fails the test.
func (d *Device) Next() verbs.Completion {
	d.t.Helper()
	if len(d.polled) == 0 && d.poll() == 0 {
		var late atomic.Bool
		timer := time.AfterFunc(testenv.Patience, func() {
			late.Store(true)
			d.Wake()
		})
		defer timer.Stop()
		for more := true; more; more = d.poll() == 0 {
			must(d.t, "Wait", d.Wait())
			if late.Load() {
				d.t.Fatalf("no completion ended Wait in %v", testenv.Patience)
			}
		}
	}
	c := d.polled[0]
	d.polled = d.polled[1:]
	return c
}

// Take returns the completion with the given ID, and keeps earlier ones for Next.
func (d *Device) Take(id uint64) verbs.Completion {
	d.t.Helper()
	var others []verbs.Completion
	for {
		c := d.Next()
		if c.ID == id {
			d.polled = append(others, d.polled...)
			return c
		}
		others = append(others, c)
	}
}

// Expect takes the completion with the given ID, which must have one of the statuses.
func (d *Device) Expect(id uint64, statuses ...verbs.Status) verbs.Completion {
	d.t.Helper()
	c := d.Take(id)
	if !slices.Contains(statuses, c.Status) {
		d.t.Fatalf("request %d ended with %q, want one of %q", id, c.Status, statuses)
	}
	return c
}

// Drain returns the completions that are there now.
func (d *Device) Drain() []verbs.Completion {
	for d.poll() > 0 {
	}
	all := d.polled
	d.polled = nil
	return all
}

func (d *Device) poll() int {
	var batch [8]verbs.Completion
	n, err := d.Poll(batch[:])
	must(d.t, "Poll", err)
	d.polled = append(d.polled, slices.DeleteFunc(batch[:n], func(c verbs.Completion) bool { return c.ID == ExportID && c.Status == verbs.Flushed })...)
	return n
}

// An End is a queue pair that fails its test on any error. At the test's end it
// is closed, and then its memory is freed.
type End struct {
	verbs.QueuePair
	Device *Device

	domain  verbs.Domain // its own, or else the device
	regions []*verbs.Region
	closed  bool
}

// NewEnd returns a queue pair that is not connected. It has a Domain if it needs one to export.
func (d *Device) NewEnd(depth, maxSend int) *End {
	d.t.Helper()
	e, config := &End{Device: d, domain: d}, verbs.QueuePairConfig{Path: d.Path, SendDepth: depth, RecvDepth: depth, MaxSend: maxSend}
	var err error
	if d.Limits().ExportsNeedDomain {
		e.domain, err = d.NewDomain(d.Path)
		must(d.t, "NewDomain", err)
		config.Domain = e.domain
		d.t.Cleanup(func() { must(d.t, "close a domain", e.domain.Close()) })
	}
	e.QueuePair, err = d.NewQueuePair(config)
	must(d.t, "NewQueuePair", err)
	d.t.Cleanup(func() {
		must(d.t, "close a queue pair", e.Close())
		for _, region := range e.regions {
			must(d.t, "Free", region.Free())
		}
	})
	return e
}

// Close closes the queue pair, if it is open.
func (e *End) Close() error {
	if e.closed {
		return nil
	}
	e.closed = true
	return e.QueuePair.Close()
}

// ExportID is that of each Link. A Device hides the exports that are only flushed.
const ExportID = 3 << 20

// LinkOf returns attributes that suit both endpoints. A SEND waits for ever for
// a receive, and gives a silent peer up within a few seconds: not with a
// RetryCount of 7, which Soft-RoCE takes to mean for ever.
func LinkOf(a, b verbs.Endpoint, dialer bool) verbs.Link {
	return verbs.Link{
		Dialer: dialer, ExportID: ExportID, MTU: min(a.MTU, b.MTU), MaxReads: min(a.MaxReads, b.MaxReads),
		HopLimit: 64, AckTimeout: 15, RetryCount: 6, RNRRetryCount: 7, MinRNRTimer: 12,
	}
}

// Connect joins two ends, in the order that the contract gives.
func Connect(dialer, listener *End) {
	t := dialer.Device.t
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	d, l := dialer.Endpoint(), listener.Endpoint()
	must(t, "the listener's Connect", listener.Connect(d, LinkOf(d, l, false)))
	must(t, "the dialer's Connect", dialer.Connect(l, LinkOf(d, l, true)))
	must(t, "the dialer's Established", dialer.Established(ctx))
	must(t, "the listener's Established", listener.Established(ctx))
}

// Pair returns connected ends on two devices.
func Pair(dialing, listening *Device, depth, maxSend int) (dialer, listener *End) {
	dialing.t.Helper()
	dialer, listener = dialing.NewEnd(depth, maxSend), listening.NewEnd(depth, maxSend)
	Connect(dialer, listener)
	return dialer, listener
}

// Memory returns n bytes of local memory.
func (e *End) Memory(n int) *verbs.Region {
	e.Device.t.Helper()
	region, err := e.domain.Alloc(n)
	must(e.Device.t, "Alloc", err)
	e.regions = append(e.regions, region)
	return region
}

// Export returns memory that is freed at the test's end.
func (e *End) Export(n int) (*verbs.Region, error) {
	region, err := e.QueuePair.Export(n)
	if err == nil {
		e.regions = append(e.regions, region)
	}
	return region, err
}

// Post posts a chain of requests.
func (e *End) Post(requests ...verbs.Request) {
	e.Device.t.Helper()
	must(e.Device.t, "PostSend", e.PostSend(requests))
}

// Receive posts count receives of size bytes, with IDs from first on, and
// returns the memory in which they lie side by side.
func (e *End) Receive(first uint64, count, size int) *verbs.Region {
	e.Device.t.Helper()
	region := e.Memory(count * size)
	receives := make([]verbs.Receive, count)
	for i := range receives {
		receives[i] = verbs.Receive{ID: first + uint64(i), Region: region, Off: i * size, Len: size}
	}
	must(e.Device.t, "PostRecv", e.PostRecv(receives))
	return region
}

// Send posts a signalled SEND of a copy of p.
func (e *End) Send(id uint64, p []byte) {
	e.Device.t.Helper()
	region := e.Memory(len(p) + 1)
	e.Post(verbs.Request{ID: id, Signalled: true, Region: region, Len: copy(region.Mem, p)})
}
