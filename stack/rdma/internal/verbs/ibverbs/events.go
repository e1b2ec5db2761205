//go:build linux && cgo

package ibverbs

// #include "calls.h"
import "C"

import (
	"sync"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// An eventWatcher passes on a device's asynchronous events. While nobody takes
// them, later ones wait in the kernel, where they hold up nothing.
type eventWatcher struct {
	out      chan verbs.Event // closed by stop
	source   *eventFile
	taken    *C.struct_event
	stopping chan struct{}
	node     *nodeWatch // nil if it could not be set
	tasks    sync.WaitGroup
}

func watchEvents(c *deviceContext) (*eventWatcher, error) {
	w := &eventWatcher{
		out:      make(chan verbs.Event),
		taken:    new(C.struct_event),
		stopping: make(chan struct{}),
	}
	var err error
	w.source, err = newEventFile(int(c.context.async_fd), func() int { return int(C.take_async_event(c.lib, c.context, w.taken)) })
	if err != nil {
		return nil, err
	}
	w.tasks.Go(w.run)
	// Cards report their removal as an event, so a user out of inotify instances does without.
	if w.node, err = watchNode(int(c.context.cmd_fd)); err == nil {
		w.tasks.Go(func() {
			if w.node.awaitRemoval() {
				w.send(verbs.Event{Kind: verbs.DeviceFatal, Text: "device removed"})
			}
		})
	}
	return w, nil
}

func (w *eventWatcher) run() {
	for {
		if err := w.source.next(); err != nil {
			w.send(verbs.Event{Kind: verbs.DeviceFatal, Text: "device removed: " + err.Error()})
			return
		}
		w.send(verbs.Event{
			Kind: eventKind(w.taken.kind),
			Port: uint8(w.taken.port),
			QPN:  uint32(w.taken.qpn),
			Text: C.GoString(w.taken.text),
		})
	}
}

func (w *eventWatcher) send(event verbs.Event) {
	select {
	case <-w.stopping: // first, so that Close is never reported as a removal
		return
	default:
	}
	select {
	case w.out <- event:
	case <-w.stopping:
	}
}

func (w *eventWatcher) stop() {
	close(w.stopping)
	w.source.file.Close()
	if w.node != nil {
		w.node.changes.Close()
	}
	w.tasks.Wait()
	close(w.out)
}

func eventKind(kind C.uint32_t) verbs.EventKind {
	switch kind {
	case C.ABI_EVENT_PORT_ERR:
		return verbs.PortDown
	case C.ABI_EVENT_PORT_ACTIVE:
		return verbs.PortUp
	case C.ABI_EVENT_QP_FATAL, C.ABI_EVENT_QP_REQ_ERR, C.ABI_EVENT_QP_ACCESS_ERR:
		return verbs.QueuePairFatal
	case C.ABI_EVENT_DEVICE_FATAL, C.ABI_EVENT_CQ_ERR:
		return verbs.DeviceFatal
	}
	return verbs.OtherEvent
}
