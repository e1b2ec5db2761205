package messenger

import (
	"context"

	"github.com/asyncmsgr/msgr/messenger/internal/flow"
	"github.com/asyncmsgr/msgr/messenger/internal/link"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/stack"
)

// CallInto is Call with the reply's Data in data, from its start. If there is more
// than data holds, the error matches [ErrTooLarge]. Once CallInto has returned,
// cancelled or not, nothing writes to data; after an error its contents are undefined.
// If an RDMA READ into data is stuck, cancelling takes up to a second, and ends the socket.
//
// A reply above 64 KiB is read straight into data. On an RDMA device that takes
// a Buffer from [Conn.Alloc]. Any other reply is copied there, as are those in
// secure mode, and those from Ceph and the first release.
func (c *Conn) CallInto(ctx context.Context, req *Message, data stack.Buffer) (*Message, error) {
	if data.Len() > msgr2.SmallMessage && c.windows && !c.secure.Load() {
		c.expectBulk()
	}
	return c.call(ctx, req, &data)
}

// expectBulk keeps the reader from taking the start of the reply into memory of its own.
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

// letGoLocked is the reader's word that it writes no more to l.Landing's memory.
// A Call that has ended meanwhile could not return until now.
func (c *Conn) letGoLocked(l *link.Link) {
	call := l.Landing
	l.Reader.Unplace()
	if l.Landing, call.Written = nil, false; !c.in.Calls.Has(call) {
		call.Done <- struct{}{}
	}
}
