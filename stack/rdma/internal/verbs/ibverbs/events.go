//go:build linux && cgo

package ibverbs

// #include "calls.h"
import "C"

import "github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"

// An eventWatcher passes on a device's asynchronous events. While nobody takes
// them, later ones wait in the kernel, where they hold up nothing.
type eventWatcher struct {
	out      chan verbs.Event // closed by stop
	source   *eventFile
	taken    *C.struct_event
	stopping chan struct{}
	done     chan struct{}
}

func watchEvents(c *deviceContext) (*eventWatcher, error) {
	w := &eventWatcher{
		out:      make(chan verbs.Event),
		taken:    new(C.struct_event),
		stopping: make(chan struct{}),
		done:     make(chan struct{}),
	}
	var err error
	w.source, err = newEventFile(int(c.context.async_fd), func() int { return int(C.take_async_event(c.lib, c.context, w.taken)) })
	if err != nil {
		return nil, err
	}
	go w.run()
	return w, nil
}

func (w *eventWatcher) run() {
	defer close(w.done)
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
	<-w.done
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
