// Package peer has the Go transports that msgr is measured beside, each tuned in its own favour.
//
// A server runs until its process ends.
package peer

import (
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"time"

	"github.com/asyncmsgr/msgr/internal/bench/load"
)

const (
	anyLoopbackPort = "127.0.0.1:0"
	maxPayload      = 16 << 20
)

// A Shape is a closed loop on one connection.
type Shape struct {
	Size, Reply, Depth int
	ByPriority         bool // for MixedPosix and MixedShm
}

// Serve starts a transport's server, and returns its address.
func Serve(name string, s Shape) (string, error) {
	switch name {
	case "net", "net-inline":
		return serveNet(s, nil)
	case "net-crc":
		return serveNet(s, crc32.MakeTable(crc32.Castagnoli))
	case "gnet":
		return serveGnet(s)
	case "drpc":
		return serveDRPC(s)
	case "grpc-unary", "grpc-stream":
		return serveGRPC(s)
	case "nats":
		return serveNATS(s)
	case MsgrPosix, MsgrShm:
		return serveMsgr(name)
	case MixedPosix, MixedShm:
		return serveMixed(name, s)
	case ServiceGRPC, ServicePosix, ServiceShm:
		return serveService(name, s)
	}
	return "", fmt.Errorf("no server for %q", name)
}

// Drive measures a transport for some time, after a warm-up of a fifth of that.
// cpu returns the time that both processes have used.
func Drive(name, addr string, s Shape, d time.Duration, cpu func() (time.Duration, error)) (load.Result, error) {
	mixed := func(addr string, l *loop) error { return driveMixed(name, addr, l) }
	service := func(addr string, l *loop) error { return driveService(name, addr, l) }
	drive, found := map[string]func(string, *loop) error{
		"net":     func(addr string, l *loop) error { return driveNet(addr, l, nil) },
		"net-crc": func(addr string, l *loop) error { return driveNet(addr, l, crc32.MakeTable(crc32.Castagnoli)) },
		"gnet":    driveGnet, "drpc": driveDRPC,
		"net-inline": driveNetInline, "grpc-unary": driveGRPCUnary, "grpc-stream": driveGRPCStream, "nats": driveNATS,
		MixedPosix: mixed, MixedShm: mixed,
		ServiceGRPC: service, ServicePosix: service, ServiceShm: service,
	}[name]
	if !found {
		return load.Result{}, fmt.Errorf("no client for %q", name)
	}
	warmup := min(d/5, time.Second)
	l := &loop{Shape: s, epoch: time.Now(), start: warmup, end: warmup + d, latencies: load.NewLatencies()}
	var before, after time.Duration
	read := make(chan error, 1)
	go func() {
		var errBefore, errAfter error
		time.Sleep(l.start - l.now())
		before, errBefore = cpu()
		time.Sleep(l.end - l.now())
		after, errAfter = cpu()
		read <- errors.Join(errBefore, errAfter)
	}()
	if err := errors.Join(drive(addr, l), <-read); err != nil {
		return load.Result{}, err
	}
	ops := l.ops.Load()
	rate := float64(ops) / d.Seconds()
	return load.Result{
		Ops: ops, OpsPerSec: rate, BytesPerSec: rate * float64(max(s.Size, s.Reply)),
		P50: l.latencies.Micros(50), P99: l.latencies.Micros(99),
		CPUPerOp: float64((after - before).Microseconds()) / float64(max(ops, 1)),
	}, nil
}

// payload returns n random bytes. Untouched pages are all one page, and flatter every copy.
func payload(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
	return b
}
