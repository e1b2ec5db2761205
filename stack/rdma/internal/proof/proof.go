// Package proof tests a new queue pair's path before a stream relies on it.
//
// Connecting a queue pair succeeds for any address; a firewall or a small MTU shows
// only when packets are sent. So each end sends two records: a small one, inline if
// possible, and one that fills a packet. They land in the first two receives, which
// are posted ahead of the stream's.
package proof

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/clock"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/poll"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

const (
	// Records is how many each end sends, and so the receives that a Proof posts.
	Records = 2

	// LargestRecord is the largest MTU.
	LargestRecord = 4096

	smallRecord = 16
	receiveBit  = 1 // of an ID
)

// ErrTooLarge is wrapped when the small record crossed and the other did not.
var ErrTooLarge = errors.New("small packets cross, and full ones do not")

// A Proof is one end's part. The handshake's goroutine makes all calls but Complete.
type Proof struct {
	dispatcher *poll.Dispatcher
	member     poll.Member
	qp         verbs.QueuePair
	memory     *verbs.Region // what is sent, and then room for each receive
	sizes      [Records]int

	mu             sync.Mutex // guards the rest
	sent, received []verbs.Completion
}

// New takes over memory, which has MemorySize bytes.
func New(d *poll.Dispatcher, qp verbs.QueuePair, memory *verbs.Region, mtu int) *Proof {
	for i := range LargestRecord {
		memory.Mem[i] = byte(i%251 + 1)
	}
	return &Proof{dispatcher: d, qp: qp, memory: memory, sizes: [Records]int{smallRecord, mtu}}
}

// MemorySize is the registered memory that a Proof needs.
const MemorySize = (1 + Records) * LargestRecord

func receiveOffset(record int) int { return (1 + record) * LargestRecord }

// Expect posts the receives. They must be the queue pair's first.
func (p *Proof) Expect() error {
	if err := p.dispatcher.Join(&p.member, p); err != nil {
		return err
	}
	var receives [Records]verbs.Receive
	for i := range receives {
		receives[i] = verbs.Receive{ID: p.member.ID | receiveBit, Region: p.memory, Off: receiveOffset(i), Len: LargestRecord}
	}
	return p.qp.PostRecv(receives[:])
}

// Send returns once the peer's device has acknowledged both records.
func (p *Proof) Send(ctx context.Context) error {
	var requests [Records]verbs.Request
	for i, n := range p.sizes {
		requests[i] = verbs.Request{ID: p.member.ID, Signalled: true, Len: n, Region: p.memory}
		if n <= p.qp.MaxInline() {
			requests[i].Region, requests[i].Inline = nil, [][]byte{p.memory.Mem[:n]}
		}
	}
	if err := p.qp.PostSend(requests[:]); err != nil {
		return err
	}
	return p.await(ctx, &p.sent, "SEND")
}

// Check returns once both of the peer's records have come, and are intact.
func (p *Proof) Check(ctx context.Context) error {
	if err := p.await(ctx, &p.received, "receive"); err != nil {
		return err
	}
	for i, n := range p.sizes {
		if int(p.received[i].Len) != n || !bytes.Equal(p.memory.Mem[receiveOffset(i):][:n], p.memory.Mem[:n]) {
			return fmt.Errorf("a record of %d bytes arrived as %d other bytes", n, p.received[i].Len)
		}
	}
	return nil
}

// Complete implements [poll.Sink].
func (p *Proof) Complete(run []verbs.Completion, _ clock.Instant) {
	p.mu.Lock()
	for _, c := range run {
		if c.ID&receiveBit != 0 {
			p.received = append(p.received, c)
		} else {
			p.sent = append(p.sent, c)
		}
	}
	p.mu.Unlock()
	p.member.Reader.Notify()
}

// await waits for a completion of each record in one of p's two lists.
func (p *Proof) await(ctx context.Context, list *[]verbs.Completion, operation string) error {
	for i, n := range p.sizes {
		var err error
		switch c, ok := p.completion(ctx, list, i); {
		case !ok:
			err = fmt.Errorf("a %s of %d bytes did not complete: %w", operation, n, context.Cause(ctx))
		case c.Status != verbs.Success:
			err = fmt.Errorf("a %s of %d bytes failed: %s", operation, n, c.Fault())
		default:
			continue
		}
		if i > 0 {
			err = fmt.Errorf("%w: %w", ErrTooLarge, err)
		}
		return err
	}
	return nil
}

// completion returns the i'th of a list, unless ctx ends first.
func (p *Proof) completion(ctx context.Context, list *[]verbs.Completion, i int) (c verbs.Completion, ok bool) {
	waiter := &p.member.Reader
	defer waiter.Notify()
	defer context.AfterFunc(ctx, waiter.Notify)()
	for {
		waiter.Arm()
		late := ctx.Err() != nil
		if late {
			p.dispatcher.Drain() // if this process was stopped, the completion may have come in time
		}
		p.mu.Lock()
		if ok = i < len(*list); ok {
			c = (*list)[i]
		}
		p.mu.Unlock()
		if ok || late {
			return c, ok
		}
		p.dispatcher.Await(&p.member, waiter)
	}
}

// Close follows a Send and a Check that succeeded, or else the queue pair's Close.
func (p *Proof) Close() error {
	if p.member.ID != 0 {
		p.dispatcher.Leave(&p.member)
	}
	return p.memory.Free()
}
