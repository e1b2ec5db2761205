package fake

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"sync/atomic"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

type queuePair struct {
	device   *device
	fabric   *fabric
	config   verbs.QueuePairConfig
	endpoint verbs.Endpoint
	busy     atomic.Bool // inside a method other than Export
	inExport atomic.Bool

	// Guarded by fabric.mu.
	remote   verbs.Endpoint
	link     verbs.Link
	sends    []request // posted and not carried out, oldest first
	receives []receive
	held     []entry // completions kept back by HoldCompletions
	exports  []*region

	sendsCounted, receivesCounted int // against the depths
	unsignalled                   int // carried out since the last completion

	connected, established, failed, closed, scheduled bool
}

type request struct {
	verbs.Request
	span
	checksum uint32 // of a SEND's bytes when it was posted
	notReady bool   // it has found no receive at least once
}

type receive struct {
	id uint64
	span
}

func (q *queuePair) Endpoint() verbs.Endpoint { return q.endpoint }

func (q *queuePair) MaxInline() int { return min(q.device.host.config.MaxInline, q.config.MaxSend) }

// enter takes the fabric's lock for one method, until the result is called.
func (q *queuePair) enter(method string) (leave func()) {
	done := q.fabric.exclusive(&q.busy, method)
	q.fabric.mu.Lock()
	return func() {
		q.fabric.mu.Unlock()
		done()
	}
}

// beginLocked says whether a step, which is in its turn or not, may go ahead.
func (q *queuePair) beginLocked(step Step, inTurn bool) error {
	switch {
	case q.closed:
		return q.fabric.misuseLocked("%v on a closed queue pair", step)
	case !inTurn:
		return q.fabric.misuseLocked("%v out of turn: connected %t, established %t", step, q.connected, q.established)
	}
	return q.device.beginLocked(step)
}

// Connect accepts any remote, as a card does. A wrong one shows at the first request.
func (q *queuePair) Connect(remote verbs.Endpoint, link verbs.Link) error {
	defer q.enter("Connect")()
	if err := q.beginLocked(Connect, !q.connected); err != nil {
		return err
	}
	if q.iWARP() {
		return q.fabric.misuseLocked("Connect on iWARP, which needs rdma_cm")
	}
	if link.MTU > q.endpoint.MTU || link.MaxReads > q.endpoint.MaxReads {
		return q.fabric.misuseLocked("Connect with MTU %d and %d reads, on a port that has %d and %d",
			link.MTU, link.MaxReads, q.endpoint.MTU, q.endpoint.MaxReads)
	}
	q.remote, q.link, q.connected = remote, link, true
	return nil
}

func (q *queuePair) Established(context.Context) error {
	defer q.enter("Established")()
	if err := q.beginLocked(Established, q.connected && !q.established); err != nil {
		return err
	}
	q.established = true
	return nil
}

func (q *queuePair) PostSend(requests []verbs.Request) error {
	defer q.enter("PostSend")()
	if err := q.beginLocked(PostSend, q.established); err != nil {
		return err
	}
	defer q.scheduleLocked()
	for _, r := range requests {
		if q.sendsCounted == q.config.SendDepth {
			return q.overrunLocked("send", q.config.SendDepth)
		}
		memory, err := q.memoryLocked(r)
		if err != nil {
			return err
		}
		r.Inline, r.Len = nil, len(memory.bytes)
		posted := request{Request: r, span: memory}
		if r.Op == verbs.Read {
			poison(memory.bytes)
		} else {
			posted.checksum = crc32.ChecksumIEEE(memory.bytes)
		}
		q.sends = append(q.sends, posted)
		q.sendsCounted++
		if q.failed {
			q.flushLocked()
		}
	}
	return nil
}

func (q *queuePair) memoryLocked(r verbs.Request) (span, error) {
	if err := q.checkIWARPLocked(r); err != nil {
		return span{}, err
	}
	var trailer []byte
	if r.Op == verbs.SendTrailed {
		trailer = binary.LittleEndian.AppendUint32(nil, r.Imm)
		r.Len += len(trailer)
	}
	switch {
	case r.Op != verbs.Read && r.Len > q.config.MaxSend:
		return span{}, q.fabric.misuseLocked("a SEND of %d bytes, with a MaxSend of %d", r.Len, q.config.MaxSend)
	case r.Op == verbs.Read:
		return q.claimLocked(r.Region, r.Off, r.Len, true)
	case r.Region != nil:
		memory, err := q.claimLocked(r.Region, r.Off, r.Len, false)
		if err == nil {
			copy(memory.bytes[r.Len-len(trailer):], trailer)
		}
		return memory, err
	}
	inline := append(bytes.Join(r.Inline, nil), trailer...)
	if len(inline) != r.Len || r.Len > q.MaxInline() {
		return span{}, q.fabric.misuseLocked("%d inline bytes, with a Len of %d and a MaxInline of %d",
			len(inline), r.Len, q.MaxInline())
	}
	return span{bytes: inline}, nil
}

func (q *queuePair) PostRecv(receives []verbs.Receive) error {
	defer q.enter("PostRecv")()
	if err := q.beginLocked(PostRecv, true); err != nil {
		return err
	}
	if peer := q.peerLocked(); peer != nil {
		defer peer.scheduleLocked()
	}
	// A SEND that is already on its way must not profit from these receives.
	q.fabric.runLocked()
	for _, r := range receives {
		if q.receivesCounted == q.config.RecvDepth {
			return q.overrunLocked("receive", q.config.RecvDepth)
		}
		memory, err := q.claimLocked(r.Region, r.Off, r.Len, false)
		if err != nil {
			return err
		}
		poison(memory.bytes)
		q.receives = append(q.receives, receive{r.ID, memory})
		q.receivesCounted++
		if q.failed {
			q.flushLocked()
		}
	}
	return nil
}

func (q *queuePair) overrunLocked(queue string, depth int) error {
	q.fabric.stats.Overruns++
	return q.fabric.misuseLocked("post to a %s queue of %d: %w", queue, depth, verbs.ErrQueueFull)
}

func (q *queuePair) Export(n int) (*verbs.Region, error) {
	defer q.fabric.exclusive(&q.inExport, "Export")()
	q.device.host.awaitRegistration()
	defer q.fabric.lock().Unlock()
	if err := q.beginLocked(Export, q.established); err != nil {
		return nil, err
	}
	switch c := q.device.host.config; {
	case c.NoExport, c.NoWindows && q.config.Domain == nil:
		return nil, fmt.Errorf("fake: %w", verbs.ErrNoExport)
	case len(q.exports) == verbs.MaxExports:
		return nil, q.fabric.misuseLocked("more than %d exports on a queue pair", verbs.MaxExports)
	}
	return q.device.registerLocked(n, q.config.Domain, q)
}

func (q *queuePair) Fail() {
	defer q.fabric.exclusive(&q.inExport, "Fail")()
	defer q.enter("Fail")()
	if q.closed {
		_ = q.fabric.misuseLocked("Fail on a closed queue pair")
		return
	}
	q.failLocked()
}

func (q *queuePair) Close() error {
	defer q.fabric.exclusive(&q.inExport, "Close")()
	defer q.enter("Close")()
	if q.closed {
		return q.fabric.misuseLocked("second Close of a queue pair")
	}
	q.failLocked()
	q.closed = true
	delete(q.fabric.pairs, q.endpoint.QPN)
	q.fabric.stats.QueuePairs--
	q.device.pairs--
	if own, ok := q.config.Domain.(*domain); ok {
		own.pairs--
	}
	q.device.reserved -= q.config.SendDepth + q.config.RecvDepth
	return nil
}
