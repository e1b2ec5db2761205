package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"strings"
	"time"

	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma"
)

const (
	// trafficTime is for all ports together, and leaves the rest of a minute for closing.
	trafficTime = 45 * time.Second

	rdmaWorkerSection = "AsyncMessenger::RDMAWorker-0"
	rdmaPortSection   = "AsyncMessenger::RDMAPort"
)

// A transferPath is one way in which bytes cross a port.
type transferPath struct {
	name        string
	size, count int
	exported    bool   // both ends use memory from Alloc
	counter     string // rises only if the bytes really went this way
	adjust      func(*rdma.Options)
}

func transferPaths() []transferPath {
	return []transferPath{
		{name: "small SEND", size: 16, count: 200, counter: "inline_call_count"},
		{name: "SEND in chunks", size: 30 << 10, count: 20, counter: "inline_call_count"},
		{name: "READ, staged", size: 600 << 10, count: 2, counter: "nomsg_call_count"},
		{name: "READ, no copy", size: 300 << 10, count: 2, exported: true, counter: "read_chunk_count"},
		{name: "ceph dialect", size: 30 << 10, count: 10, counter: "tx_chunks", adjust: func(o *rdma.Options) { o.Dialect = rdma.DialectCeph }},
		{name: "rdma_cm", size: 30 << 10, count: 2, counter: "tx_chunks", adjust: func(o *rdma.Options) { o.CM = true }},
	}
}

// A portTest is what became of traffic between two queue pairs of one port.
type portTest struct {
	Device string     `json:"device"`
	Port   int        `json:"port"`
	Paths  []pathTest `json:"paths"`

	// Counters are the port's own, errors among them, unless they are 0. They cover every process.
	Counters []counterRise `json:"counters"`
}

type pathTest struct {
	Path   string `json:"path"`
	Result string `json:"result"` // "ok", "failed", or "unavailable" for a path that the stack can do without
	Detail string `json:"detail"`
}

type counterRise struct {
	Name string `json:"name"`
	Rose uint64 `json:"rose"` // during the test
	Now  uint64 `json:"now"`
}

// errUnavailable marks a path that was not tried.
var errUnavailable = errors.New("unavailable")

// testPorts tests each active port that o allows, one after another, since they share the memlock limit.
func testPorts(ctx context.Context, o rdma.Options, host rdma.Host, allowed time.Duration) []portTest {
	var ports []rdma.HostPort
	for _, p := range host.Ports {
		if p.State == "ACTIVE" && p.Fabric != "other" && (o.DeviceName == "" || o.DeviceName == p.Device) && (o.PortNum == 0 || o.PortNum == p.Port) {
			ports = append(ports, p)
		}
	}
	tests, end := []portTest{}, time.Now().Add(allowed)
	for i, p := range ports {
		o.Provider, o.DeviceName, o.PortNum = rdma.ProviderIBVerbs, p.Device, p.Port
		tests = append(tests, testPort(ctx, o, p, time.Until(end)/time.Duration(len(ports)-i)))
	}
	return tests
}

func testPort(ctx context.Context, o rdma.Options, port rdma.HostPort, allowed time.Duration) portTest {
	// Only the options that pick a path through the card are kept.
	o = rdma.Options{
		Provider: o.Provider, DeviceName: o.DeviceName, PortNum: o.PortNum, GIDIndex: o.GIDIndex, PKey: o.PKey, CM: o.CM,
		ServiceLevel: o.ServiceLevel, DSCP: o.DSCP, PeerCredits: 8, Workers: 1, Polling: -1, Logger: slog.New(slog.DiscardHandler),
	}
	test := portTest{Device: o.DeviceName, Port: o.PortNum, Counters: []counterRise{}}
	var watch portWatch
	end := time.Now().Add(allowed)
	for _, path := range transferPaths() {
		ctx, cancel := context.WithTimeout(ctx, time.Until(end)/2) // one that hangs leaves time for the rest
		result := pathTest{Path: path.name, Result: "ok", Detail: fmt.Sprintf("%d x %d bytes there and back", path.count, path.size)}
		if err := path.try(ctx, o, port, &watch); errors.Is(err, errUnavailable) {
			result.Result, result.Detail = "unavailable", strings.TrimPrefix(err.Error(), "unavailable: ")
		} else if err != nil {
			result.Result, result.Detail = "failed", err.Error()
		}
		cancel()
		test.Paths = append(test.Paths, result)
	}
	test.Counters = append(test.Counters, watch.rises()...)
	return test
}

// try connects a stack to itself. TCP stays on loopback, and the queue pairs are on the port that o names.
func (p transferPath) try(ctx context.Context, o rdma.Options, port rdma.HostPort, watch *portWatch) error {
	neededCM := o.CM
	if o.Counters = new(perfcounters.Registry); p.adjust != nil {
		p.adjust(&o)
	}
	st, err := rdma.New(o)
	if err != nil {
		return err
	}
	defer st.Close()
	defer context.AfterFunc(ctx, func() { st.Close() })()
	defer watch.look(o.Counters)

	near, far, err := connectToItself(ctx, st, listenHost(o, port))
	if err != nil && o.CM && !neededCM {
		return fmt.Errorf("%w: %w", errUnavailable, err)
	}
	watch.look(o.Counters)
	for i := 0; i < p.count && err == nil; i++ {
		if err = p.transfer(near, far, i); err == nil {
			err = p.transfer(far, near, -i)
		}
	}
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("it ran out of time: %w", err)
	}
	if used, _ := o.Counters.Read(rdmaWorkerSection, p.counter); err == nil && used.Count == 0 {
		return fmt.Errorf("%w: the bytes went in chunks, as no memory could be exported", errUnavailable)
	}
	return err
}

// listenHost is loopback, unless the ceph dialect goes by rdma_cm, which needs an address of the port.
func listenHost(o rdma.Options, port rdma.HostPort) string {
	for _, gid := range port.GIDs {
		if o.Dialect == rdma.DialectCeph && (o.CM || port.Fabric == "iWARP") && len(gid.ChosenFor) > 0 {
			return gid.ChosenFor[0].String()
		}
	}
	return "127.0.0.1"
}

func connectToItself(ctx context.Context, st stack.Stack, host string) (near, far stack.Socket, err error) {
	l, err := st.Listen(ctx, net.JoinHostPort(host, "0"))
	if err != nil {
		return nil, nil, err
	}
	if near, err = st.Dial(ctx, l.Addr().String()); err != nil {
		return nil, nil, err
	}
	far, err = l.Accept()
	return near, far, err
}

// transfer moves one piece, and checks every byte.
func (p transferPath) transfer(from, to stack.Socket, seed int) error {
	sent, got := p.buffer(from), p.buffer(to)
	defer sent.Release()
	defer got.Release()
	_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(sent.Bytes()) // never fails
	written := make(chan error, 1)
	go func() {
		_, err := from.WriteBuffers(stack.Buffers{sent})
		written <- err
	}()
	err := readInto(to, got)
	if err != nil {
		// The writing end often knows the cause, where the reading end saw only a hang-up.
		if fault := from.Status().RDMA.Fault; fault != "" {
			err = fmt.Errorf("%w; at the other end: %s", err, fault)
		}
		from.Close()
	}
	if err = cmp.Or(err, <-written); err == nil && !bytes.Equal(got.Bytes(), sent.Bytes()) {
		err = errors.New("the bytes that arrived are not those sent")
	}
	return err
}

func (p transferPath) buffer(s stack.Socket) stack.Buffer {
	if p.exported {
		if b, ok := s.Alloc(p.size); ok {
			return b
		}
	}
	return stack.Borrow(make([]byte, p.size))
}

// readInto has the card write straight to dst, if that is exported.
func readInto(s stack.Socket, dst stack.Buffer) error {
	placer, ok := s.(interface {
		ReadInto(stack.Buffer) (int, error)
	})
	if !ok {
		_, err := io.ReadFull(s, dst.Bytes())
		return err
	}
	for have := 0; have < dst.Len(); {
		n, err := placer.ReadInto(dst.Slice(have, dst.Len()))
		if have += n; err != nil {
			return err
		}
	}
	return nil
}

// A portWatch keeps the first and the latest reading of a port's own counters.
type portWatch struct{ first, latest []perfcounters.Sample }

func (w *portWatch) look(registry *perfcounters.Registry) {
	for _, section := range registry.Snapshot() {
		if section.Name == rdmaPortSection {
			if w.latest = section.Samples; w.first == nil {
				w.first = section.Samples
			}
		}
	}
}

func (w *portWatch) rises() (rises []counterRise) {
	for i, now := range w.latest {
		if i < len(w.first) && w.first[i].Name == now.Name && now.Count > 0 {
			rises = append(rises, counterRise{now.Name, now.Count - min(w.first[i].Count, now.Count), now.Count})
		}
	}
	return rises
}
