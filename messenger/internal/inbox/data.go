package inbox

import (
	"reflect"

	"github.com/asyncmsgr/msgr/messenger/internal/flow"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/messenger/internal/poison"
	"github.com/asyncmsgr/msgr/stack"
)

// This file puts a message's data where the application wants it. What the reader
// has placed there already is left alone, and the rest is copied.

// Destination returns the open Call whose memory is to get the n bytes of data
// in the frame with header h, and that part of the memory. The Call may be nil.
func (b *Inbox) Destination(h *msgr2.Header, n int) (*Call, stack.Buffer) {
	call, offset := b.Calls.find(h.TID), 0
	if begun := b.unfinished[flow.Replies]; h.Flags&msgr2.Continues != 0 {
		if len(begun) == 0 || begun[len(begun)-1].Header.TID != h.TID {
			return nil, stack.Buffer{}
		}
		offset = begun[len(begun)-1].dataSize
	}
	if call == nil || call.Written || h.Seq <= b.Received || offset+n > call.Into.Len() {
		return nil, stack.Buffer{}
	}
	return call, call.Into.Slice(offset, offset+n)
}

// OpenInto is Open for a message whose Data belongs in dst. It returns the size
// of that, and does nothing if it is more than dst holds.
func (a *Arrival) OpenInto(dst stack.Buffer) (size int) {
	for f := a; f != nil; f = f.more {
		size += f.placed + f.Data.Len()
	}
	if size > dst.Len() {
		return size
	}
	filled := dst.Bytes()[:0]
	for f := a; f != nil; f = f.more {
		filled = f.Data.AppendTo(filled[:len(filled)+f.placed])
		f.Data.Release()
		clear(f.Data)
		f.Data = f.Data[:0]
	}
	if a.Open(); size > 0 && dst.Owner() != nil {
		dst.Retain()
	}
	if size > 0 {
		a.Data = append(a.Data, dst.Slice(0, size))
	}
	return size
}

// Align follows Open. It makes each piece of Data start on a page, and all but the last end on one.
func (a *Arrival) Align() {
	aligned := a.Data[:0]
	for rest := a.Data; len(rest) > 0; {
		n, size := 1, rest[0].Len()
		for ; n < len(rest) && size%flow.Page != 0; n++ {
			size += rest[n].Len()
		}
		piece := rest[0]
		if n > 1 || reflect.ValueOf(piece.Bytes()).Pointer()%flow.Page != 0 {
			piece = a.store.Pages(size)
			rest[:n].AppendTo(piece.Bytes()[:0])
			rest[:n].Release()
		}
		aligned, rest = append(aligned, piece), rest[n:]
	}
	clear(a.Data[len(aligned):])
	a.Data = aligned
}

// Pages returns n bytes that start on a page. The runtime puts any whole number of pages on one.
func (s *Store) Pages(n int) stack.Buffer {
	whole := (n + flow.Page - 1) &^ (flow.Page - 1)
	if poison.Enabled {
		return poison.Alloc(whole).Slice(0, n)
	}
	return s.Memory.Alloc(whole).Slice(0, n)
}
