package rpc

import (
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// callCost is what a call counts as besides its envelope and messages. It is mostly a goroutine's stack.
	callCost = 8 << 10

	// mostEnding is how many calls of one peer may wait for it to take their statuses.
	mostEnding = 4096
)

// queuedCost is what a stream's unread message counts as.
func queuedCost(size int) int { return size + 256 }

// A usage is what calls hold: those of one peer, or all.
type usage struct {
	running atomic.Int64 // handlers
	bytes   atomic.Int64 // above 0 while any call has not sent its status
}

// A quota holds one peer to a Server's limits. It refuses and never waits: a
// call that waited could be the one that the running calls are waiting for.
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

// returned says that a handler has. That comes before its status is sent, so a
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

// checkBytes returns an error if the peer may hold no more.
func (q *quota) checkBytes() error {
	if held, free := q.peer.bytes.Load(), q.free(); held >= free {
		return status.Errorf(codes.ResourceExhausted,
			"rpc: this connection's calls hold %d bytes, and the server has %d free; send less at once, or raise ServerOptions.MaxBytes", held, max(free, 0))
	}
	return nil
}

// roomy reports whether the peer is far enough from its limit for its streams' windows to grow.
func (q *quota) roomy() bool { return q.peer.bytes.Load() < q.free()/16 }
