//go:build linux

package soak

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/asyncmsgr/msgr/stack"
)

// A kind is one of gRPC's four kinds of call, and the name of its method.
type kind string

const (
	unary        kind = "Unary"
	clientStream kind = "ClientStream"
	serverStream kind = "ServerStream"
	bidiStream   kind = "BidiStream"
)

var kinds = []kind{unary, clientStream, serverStream, bidiStream}

func (k kind) manyRequests() bool { return k == clientStream || k == bidiStream }
func (k kind) manyReplies() bool  { return k == serverStream || k == bidiStream }

// longDeadline outlasts every fault, so a call that reaches it has hung.
const longDeadline = time.Minute

// A script is all that a call does. The load and the back each work it out from the call's number.
type script struct {
	kind              kind
	requests, replies []message
	timeout           time.Duration
	cancelAfter       time.Duration // 0 for never
	readAfter         time.Duration // the load lets replies pile up for this long
	work              time.Duration // the back takes this long over each reply
	held              bool          // the back waits for its context to end
	refused           bool          // the back answers FailedPrecondition
}

// A message is some bytes in a protobuf, and more beside it as bulk.
type message struct {
	seed       uint64
	body, bulk int
}

func newScript(seed, call uint64) script {
	r := rand.New(rand.NewPCG(seed, call))
	s := script{kind: kinds[max(0, r.IntN(8)-4)], timeout: longDeadline}
	s.requests, s.replies = newMessages(r, s.kind.manyRequests()), newMessages(r, s.kind.manyReplies())
	if r.IntN(2) == 0 { // so that every fault finds several calls open at each server
		s.work = between(r, 0, 600*time.Millisecond)
	}
	soon := between(r, 50*time.Microsecond, 100*time.Microsecond) << r.IntN(12) // so as to strike at every stage
	switch r.IntN(20) {
	case 0:
		s.timeout, s.held = soon, r.IntN(2) == 0
	case 1:
		s.cancelAfter, s.held = soon, r.IntN(2) == 0
	case 2:
		s.refused = true
	case 3:
		s.readAfter = soon
	}
	return s
}

func between(r *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(r.Int64N(int64(most-least)))
}

// newMessages mixes sizes on both sides of 32 KiB, where rpc changes priority.
func newMessages(r *rand.Rand, many bool) []message {
	messages := make([]message, 1)
	if many {
		messages = make([]message, r.IntN(10))
	}
	for i := range messages {
		m := message{seed: r.Uint64(), body: r.IntN(1 << r.IntN(13))}
		switch n := r.IntN(200); {
		case n == 0:
			m.bulk = r.IntN(3 << 20)
		case n < 20:
			m.bulk = r.IntN(128 << 10)
		case n < 25:
			m.body = r.IntN(128 << 10)
		}
		messages[i] = m
	}
	return messages
}

// fill writes bytes that depend on the seed and on their position.
func fill(p []byte, seed uint64) []byte {
	var word [8]byte
	for i, r := 0, rand.NewPCG(seed, 0); i < len(p); i += len(word) {
		binary.LittleEndian.PutUint64(word[:], r.Uint64())
		copy(p[i:], word[:])
	}
	return p
}

func (m message) makeBody() []byte { return fill(make([]byte, m.body), m.seed) }

// makeBulk returns Buffers that the caller releases.
func (m message) makeBulk(alloc func(int) stack.Buffer) stack.Buffers {
	if m.bulk == 0 {
		return nil
	}
	b := alloc(m.bulk)
	fill(b.Bytes(), ^m.seed)
	return stack.Buffers{b}
}

func onHeap(n int) stack.Buffer { return stack.Borrow(make([]byte, n)) }

// An expectation is the messages that have yet to arrive.
type expectation []message

// next checks a message that has arrived, and releases its bulk.
func (e *expectation) next(body []byte, bulk stack.Buffers) error {
	defer bulk.Release()
	if len(*e) == 0 {
		return fmt.Errorf("an extra message of %d+%d bytes", len(body), bulk.Len())
	}
	m := (*e)[0]
	*e = (*e)[1:]
	if !bytes.Equal(body, m.makeBody()) || !bytes.Equal(bulk.AppendTo(nil), fill(make([]byte, m.bulk), ^m.seed)) {
		return fmt.Errorf("wrong bytes: got %d+%d, want %d+%d", len(body), bulk.Len(), m.body, m.bulk)
	}
	return nil
}

func (e *expectation) end() error {
	if len(*e) > 0 {
		return fmt.Errorf("%d messages are missing", len(*e))
	}
	return nil
}
