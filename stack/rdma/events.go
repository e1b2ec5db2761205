package rdma

import (
	"errors"
	"fmt"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// watchEvents handles the device's asynchronous events until it is dead.
func (d *device) watchEvents() {
	events := d.verbs.Events()
	for {
		select {
		case <-d.dispatcher.Stopped():
			return
		case e, ok := <-events:
			if ok {
				d.handleEvent(e)
			} else {
				events = nil
			}
		case done := <-d.settle:
			d.handleWaitingEvents(events)
			close(done)
		}
	}
}

func (d *device) handleWaitingEvents(events <-chan verbs.Event) {
	for {
		select {
		case e, ok := <-events:
			if !ok {
				return
			}
			d.handleEvent(e)
		default:
			return
		}
	}
}

// settleEvents waits until all events delivered so far have been handled. An event
// identifies a queue pair only by number, so a stale one could otherwise fail a new
// queue pair that reuses the number.
func (d *device) settleEvents() {
	done := make(chan struct{})
	select {
	case d.settle <- done:
		<-done
	case <-d.dispatcher.Stopped():
	}
}

// handleEvent logs last, so that a slow logger delays no socket's failure.
func (d *device) handleEvent(e verbs.Event) {
	st := d.stack
	news := e.Port == 0 || e.Kind == verbs.QueuePairFatal || d.isFirst()
	if news {
		d.worker.counters.AsyncEvents.Inc()
	}
	switch e.Kind {
	case verbs.PortDown:
		d.failSockets(fmt.Errorf("rdma: port %d of %s went down", e.Port, d.key.name),
			func(s *socket) bool { return s.path.Port == e.Port })
		if news {
			st.warnings.Warn(st.log, "port down", "rdma: port is down", "device", d.key.name, "port", e.Port)
		}
	case verbs.PortUp:
		if news {
			st.log.Info("rdma: port is up", "device", d.key.name, "port", e.Port)
		}
	case verbs.QueuePairFatal:
		d.failSockets(fmt.Errorf("rdma: %s failed queue pair %d: %s", d.key.name, e.QPN, e.Text),
			func(s *socket) bool { return s.local.QPN == e.QPN })
		// The socket may have failed already, by a completion that says less.
		st.warnings.Warn(st.log, "queue pair", "rdma: the device failed a queue pair", "device", d.key.name, "qpn", e.QPN, "event", e.Text)
	case verbs.DeviceFatal:
		d.die(errors.New(e.Text))
	case verbs.OtherEvent:
	}
}
