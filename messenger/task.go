package messenger

import (
	"net"
	"time"

	"github.com/asyncmsgr/msgr/internal/inline"
	"github.com/asyncmsgr/msgr/messenger/internal/inbox"
	"github.com/asyncmsgr/msgr/messenger/internal/link"
)

// A taskConn is a Conn as an [inline.Conn], the hook through which package rpc runs a
// quick call on the reader's goroutine.
type taskConn Conn

func (c *taskConn) Then(task inline.Task) { c.task = task }

func (c *taskConn) LocalAddr() net.Addr { return (*Conn)(c).localAddr() }

func (c *taskConn) SetHolder(h inline.Holder) { (*Conn)(c).setHolder(h) }

func (c *Conn) setHolder(h inline.Holder) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.holder = h
}

func (c *taskConn) Finished(r inline.Request, took time.Duration) {
	if conn := (*Conn)(c); conn.isNotable(took) {
		o := conn.heldAsOp(r)
		conn.remember(o, "replied", o.times[0]+took)
	}
}

func (c *Conn) localAddr() net.Addr {
	c.mu.Lock()
	l := c.link
	c.mu.Unlock()
	if l == nil {
		return nil
	}
	return l.Socket.LocalAddr()
}

// runTask finishes handling a, and runs the Handler's task on the reader's goroutine. It
// frees the handling role first, so if the task blocks, the watcher starts a new reader
// and later messages are handled meanwhile.
func (c *Conn) runTask(l *link.Link, a *inbox.Arrival) turn {
	c.mu.Lock()
	task, passes, reads := c.task, c.passes, c.inline != nil
	if reads {
		c.in.End()
		c.in.Busy, c.task, l.Reader.Spare = false, nil, a
	}
	c.mu.Unlock()
	if !reads {
		a.Release()
		c.startTask()
		c.handleWaiting()
		return passedOn
	}
	task.Run()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.passes != passes {
		return passedOn
	}
	c.inline = nil
	return stillReader
}

// startTask gives the Handler's task, if it left one, a goroutine.
func (c *Conn) startTask() {
	if task := c.task; task != nil {
		c.task = nil
		go task.Run()
	}
}
