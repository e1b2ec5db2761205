package load

import (
	"context"
	"encoding/binary"
	"sync"
	"time"

	"github.com/asyncmsgr/msgr/messenger"
)

// A flow is the client's traffic on one Conn.
type flow struct {
	client *Client
	conn   *messenger.Conn
	source *source

	inline  *draft             // the Handler's, if it sends the next request itself
	credits chan time.Duration // else, in a closed loop: when each reply came; capacity Depth
	drained chan struct{}      // capacity 1; signalled when every request has its reply, or a stream its tally

	order   sync.Mutex // with Verify, held from numbering a request until it is queued
	nextSeq []uint32   // by lane

	mu        sync.Mutex // guards the rest
	quota     int64      // requests left in this phase
	until     time.Duration
	sent      int64
	replies   checker
	latencies Recorder
	server    tally // the latest word from there
}

// claim reports whether the phase has room for a request at the given time, and counts it if so.
func (f *flow) claim(at time.Duration) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.claimLocked(at)
}

func (f *flow) claimLocked(at time.Duration) bool {
	if f.quota == 0 || at >= f.until {
		return false
	}
	f.quota--
	f.sent++
	return true
}

// send reports false if the run has failed.
func (f *flow) send(ctx context.Context, d *draft, at time.Duration) bool {
	var st stamp
	if f.source.verify {
		f.order.Lock()
		defer f.order.Unlock()
		st.seq = f.nextSeq[0]
		f.nextSeq[0]++
	}
	d.TID = uint64(at)
	err := f.conn.Send(ctx, d.prepare(st))
	if err != nil {
		f.client.fail(err)
	}
	return err == nil
}

// handle takes a reply. Its one reading of the clock also starts the next request.
func (f *flow) handle(ctx context.Context, m *messenger.Message) {
	if m.Type == typeStatus {
		f.streamEnded(m)
		return
	}
	now := f.client.now()
	f.mu.Lock()
	switch {
	case m.Type == typeReceipt && len(m.Front) == 8:
		f.server.Arrived = max(f.server.Arrived, int64(binary.LittleEndian.Uint64(m.Front)))
		f.latencies.Record(now - time.Duration(m.TID))
		f.mu.Unlock()
		return
	case m.Type != typeReply || !f.replies.check(stampOf(m), m.Data):
		f.mu.Unlock()
		return
	}
	f.latencies.Record(now - time.Duration(m.TID))
	again := f.inline != nil && f.claimLocked(now)
	drained := f.replies.Arrived >= f.sent
	f.mu.Unlock()

	if again {
		f.send(ctx, f.inline, now)
		return
	}
	select {
	case f.credits <- now:
	default:
	}
	if drained {
		f.signalDrained()
	}
}

func (f *flow) signalDrained() {
	select {
	case f.drained <- struct{}{}:
	default:
	}
}

// keepWindow opens a window of Depth requests and, unless the Handler does, keeps it full.
func (f *flow) keepWindow(ctx context.Context) {
	d := f.source.newDraft(typeRequest)
	defer d.release()
	for len(f.credits) > 0 {
		<-f.credits
	}
	for range f.client.workload.Depth {
		if at := f.client.now(); !f.claim(at) || !f.send(ctx, d, at) {
			return
		}
	}
	for f.credits != nil {
		select {
		case at := <-f.credits:
			if !f.claim(at) || !f.send(ctx, d, at) {
				return
			}
		case <-ctx.Done():
			return
		}
	}
}

// stream sends as fast as the messenger takes it.
func (f *flow) stream(ctx context.Context) {
	d := f.source.newDraft(typeRequest)
	defer d.release()
	for {
		if at := f.client.now(); !f.claim(at) || !f.send(ctx, d, at) {
			return
		}
	}
}

// callLoop makes one Call after another. In an open loop, each waits for its
// time to come from planned.
func (f *flow) callLoop(lane int, planned <-chan time.Duration) {
	d := f.source.newDraft(typeRequest)
	defer d.release()
	for at, more := f.client.now(), true; ; {
		if planned != nil {
			at, more = <-planned
		}
		if !more || !f.claim(at) {
			return
		}
		if at, more = f.call(d, lane, at); !more {
			return
		}
	}
}

func (f *flow) call(d *draft, lane int, at time.Duration) (now time.Duration, ok bool) {
	st := stamp{uint16(lane), f.nextSeq[lane]}
	f.nextSeq[lane]++
	reply, err := f.conn.Call(context.Background(), d.prepare(st)) // a failed run closes the Conn
	if err != nil {
		f.client.fail(err)
		return 0, false
	}
	defer reply.Release()
	now = f.client.now()
	f.mu.Lock()
	defer f.mu.Unlock()
	if stampOf(reply) != st {
		f.replies.Reordered++
	}
	f.replies.check(st, reply.Data)
	f.latencies.Record(now - at)
	return now, true
}

// drain waits until all that was sent has arrived.
func (f *flow) drain(ctx context.Context) {
	if f.client.workload.Mode == Stream {
		f.endStream(ctx)
		return
	}
	for ctx.Err() == nil {
		if sent, arrived := f.progress(); arrived >= sent {
			return
		}
		select {
		case <-f.drained:
		case <-ctx.Done():
		}
	}
}

// endStream asks for the tally through the Handler. The reply to a Call would
// overtake the receipts in the inbox, and their latencies would miss their phase.
func (f *flow) endStream(ctx context.Context) {
	if err := f.conn.Send(ctx, &messenger.Message{Type: typeTally, TID: uint64(f.client.now())}); err != nil {
		f.client.fail(err)
	}
	select {
	case <-f.drained:
	case <-ctx.Done():
	}
}

func (f *flow) streamEnded(m *messenger.Message) {
	s, err := parseStatus(m)
	if err != nil {
		f.client.fail(err)
		return
	}
	f.mu.Lock()
	f.server = s.Tally
	f.mu.Unlock()
	f.signalDrained()
}

// askServer fetches the server's tally, and returns its CPU time.
func (f *flow) askServer(ctx context.Context) (time.Duration, error) {
	s, err := ask(ctx, f.conn, &messenger.Message{Type: typeTally})
	if err != nil {
		return 0, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.server = s.Tally
	return time.Duration(s.CPUMicros) * time.Microsecond, nil
}

func (f *flow) progress() (sent, arrived int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.sent, f.arrivedLocked()
}

func (f *flow) arrivedLocked() int64 {
	if f.client.workload.Mode == Stream {
		return f.server.Arrived
	}
	return f.replies.Arrived
}

// startPhase sets the limits of the next phase, and where its latencies go.
func (f *flow) startPhase(quota int64, until time.Duration, to *Latencies) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.latencies.Flush()
	f.quota, f.until, f.latencies.To = quota, until, to
}

func (f *flow) stopSending() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.quota = 0
}
