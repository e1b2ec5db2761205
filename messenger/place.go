package messenger

import (
	"context"

	"github.com/asyncmsgr/msgr/messenger/internal/flow"
	"github.com/asyncmsgr/msgr/messenger/internal/link"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/stack"
)

// CallInto is like [Conn.Call], but stores the reply's Data at the start of data. The
// returned Message's Data refers to that memory, and the caller must still release the
// Message. If the Data does not fit, the error matches [ErrTooLarge].
//
// Nothing writes to data after CallInto returns, even if it was cancelled. After an error
// its contents are undefined. If an RDMA READ into data is stuck, cancelling takes up to a
// second and closes the socket.
//
// A reply of more than 64 KiB is read directly into data; on an RDMA device, data must
// come from [Conn.Alloc] for that. Smaller replies are copied, as are all replies in
// secure mode, or from Ceph or the first release of msgr.
func (c *Conn) CallInto(ctx context.Context, req *Message, data stack.Buffer) (*Message, error) {
	if data.Len() > msgr2.SmallMessage && c.windows && !c.secure.Load() {
		c.expectBulk()
	}
	return c.call(ctx, req, &data)
}

// expectBulk stops the reader from reading ahead, which would put the start of the reply
// in its own buffer.
func (c *Conn) expectBulk() {
	c.mu.Lock()
	l := c.link
	readsAhead := l != nil && !l.ExpectsBulk && !l.Vacant
	if l != nil {
		l.ExpectsBulk = true
	}
	c.mu.Unlock()
	if readsAhead {
		l.Interrupt()
	}
}

// place chooses where the data of a large frame is read to.
func (c *Conn) place(l *link.Link) {
	r := &l.Reader
	wantsPages := c.policy.AlignData && !l.LendsPages() && r.DataSize() > msgr2.SmallMessage/2
	if !wantsPages && c.laneOf(r.Frame.Header.TID) != flow.Replies {
		return
	}
	c.mu.Lock()
	call, memory := c.in.Destination(&r.Frame.Header, r.DataSize())
	lands := call != nil && c.link == l
	if lands {
		l.Landing, call.Written = call, true
		r.Place(memory)
	}
	l.ExpectsBulk = lands || wantsPages
	c.mu.Unlock()
	if wantsPages && !lands {
		r.PlaceOwn(c.m.pools.arrivals.Pages(r.DataSize()))
	}
}

// letGoLocked records that the reader has stopped writing to l.Landing's buffer. If that
// call has already ended, it was waiting for this to return.
func (c *Conn) letGoLocked(l *link.Link) {
	call := l.Landing
	l.Reader.Unplace()
	if l.Landing, call.Written = nil, false; !c.in.Calls.Has(call) {
		call.Done <- struct{}{}
	}
}
