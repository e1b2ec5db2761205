package load

import (
	"sync"
	"sync/atomic"

	"github.com/asyncmsgr/msgr/messenger"
)

// A connTable finds a Handler's state for a Conn, with no lock.
type connTable[T any] struct {
	entries sync.Map
	latest  atomic.Pointer[connEntry[T]] // spares a run on one Conn the hashing
}

type connEntry[T any] struct {
	conn  *messenger.Conn
	state *T
}

func (t *connTable[T]) add(c *messenger.Conn, state *T) {
	t.entries.Store(c, state)
	t.latest.Store(&connEntry[T]{c, state})
}

// find returns nil for a Conn that is not in the table.
func (t *connTable[T]) find(c *messenger.Conn) *T {
	if latest := t.latest.Load(); latest != nil && latest.conn == c {
		return latest.state
	}
	entry, _ := t.entries.Load(c)
	state, _ := entry.(*T)
	return state
}

func (t *connTable[T]) remove(c *messenger.Conn) {
	t.entries.Delete(c)
	if latest := t.latest.Load(); latest != nil && latest.conn == c {
		t.latest.CompareAndSwap(latest, nil)
	}
}
