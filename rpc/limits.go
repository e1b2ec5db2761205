package rpc

import (
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// callCost is the memory charged for a call besides its envelope and messages. It is
	// mostly a goroutine's stack.
	callCost = 8 << 10

	// mostEnding limits the finished calls whose statuses wait for one peer to read them.
	mostEnding = 4096
)

// queuedCost is the memory charged for a stream's unread message.
func queuedCost(size int) int { return size + 256 }

// A usage is the resources held by the calls of one peer, or of all.
type usage struct {
	running atomic.Int64 // handlers
	bytes   atomic.Int64 // above 0 while any call has not sent its status
}

// A quota enforces a Server's limits on one peer. It refuses a call and never queues it,
// because the running calls might be waiting for that very call.
type quota struct {
	limits *ServerOptions
	all    *usage
	peer   usage
	ending atomic.Int64
}

// admit counts a call that holds so many bytes. A peer's calls are admitted one at a time.
func (q *quota) admit(bytes int) error {
	if q.peer.running.Load() >= int64(q.limits.MaxCallsPerPeer) {
		return status.Errorf(codes.ResourceExhausted,
			"rpc: this connection has %d calls running; make fewer at once, or raise ServerOptions.MaxCallsPerPeer", q.limits.MaxCallsPerPeer)
	}
	if q.ending.Load() >= mostEnding {
		return status.Errorf(codes.ResourceExhausted, "rpc: %d replies wait for this connection to read them", mostEnding)
	}
	if err := q.checkBytes(); err != nil {
		return err
	}
	if q.all.running.Add(1) > int64(q.limits.MaxCalls) {
		q.all.running.Add(-1)
		return status.Errorf(codes.ResourceExhausted,
			"rpc: the server has %d calls running; try later, or raise ServerOptions.MaxCalls", q.limits.MaxCalls)
	}
	q.peer.running.Add(1)
	q.hold(bytes)
	return nil
}

// returned records that a handler has returned. That comes before its status is sent, so a
// client at the limit may make its next call as soon as it has the status.
func (q *quota) returned() {
	q.ending.Add(1)
	q.peer.running.Add(-1)
	q.all.running.Add(-1)
}

// leave ends a call that still held so many bytes.
func (q *quota) leave(bytes int) {
	q.ending.Add(-1)
	q.hold(-bytes)
}

func (q *quota) hold(bytes int) {
	q.peer.bytes.Add(int64(bytes))
	q.all.bytes.Add(int64(bytes))
}

func (q *quota) free() int64 { return int64(q.limits.MaxBytes) - q.all.bytes.Load() }

// checkBytes fails if the peer holds at least as much as is still free. So one peer gets
// at most about half of MaxBytes, and there is room left for the next.
func (q *quota) checkBytes() error {
	if held, free := q.peer.bytes.Load(), q.free(); held >= free {
		return status.Errorf(codes.ResourceExhausted,
			"rpc: this connection's calls hold %d bytes, and the server has %d free; send less at once, or raise ServerOptions.MaxBytes", held, max(free, 0))
	}
	return nil
}

// roomy reports whether the peer is far enough from its limit for its streams' windows to grow.
func (q *quota) roomy() bool { return q.peer.bytes.Load() < q.free()/16 }
