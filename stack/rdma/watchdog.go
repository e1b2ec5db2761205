package rdma

import (
	"time"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/clock"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/stream"
)

const (
	longestTick = 250 * time.Millisecond

	// trimEvery is how long memory must lie unused before it is given back.
	trimEvery = time.Second

	// keptTimeouts is how many reports a Dump shows.
	keptTimeouts = 16

	// waitingWarnings bounds the lines that the watchdog has yet to log. Later ones are dropped.
	waitingWarnings = 8
)

// A watchdog is the goroutine that checks every socket for timeouts once a tick, and
// trims the pools. It sleeps while there are no sockets and nothing to trim.
type watchdog struct {
	tick       time.Duration
	rouse      chan struct{} // capacity 1
	warnings   chan func()
	stop, done chan struct{}
}

func (st *Stack) startWatchdog() {
	w, o := &st.watchdog, &st.options
	*w = watchdog{
		tick: longestTick, rouse: make(chan struct{}, 1), warnings: make(chan func(), waitingWarnings),
		stop: make(chan struct{}), done: make(chan struct{}),
	}
	for _, limit := range []time.Duration{o.Timeout, o.Keepalive, o.PeerTimeout} {
		if limit > 0 {
			w.tick = min(w.tick, max(limit/16, time.Millisecond))
		}
	}
	go st.watch()
}

func (st *Stack) stopWatchdog() {
	close(st.watchdog.stop)
	<-st.watchdog.done
}

func (st *Stack) rouseWatchdog() {
	select {
	case st.watchdog.rouse <- struct{}{}:
	default:
	}
}

// warnLater is for callers that hold a lock: the logger is the user's code,
// which may block, or even send on this stack.
func (st *Stack) warnLater(kind, msg string, attrs ...any) {
	select {
	case st.watchdog.warnings <- func() { st.warnings.Warn(st.log, kind, msg, attrs...) }:
		st.rouseWatchdog()
	default:
	}
}

func (w *watchdog) logWarnings() {
	for len(w.warnings) > 0 {
		(<-w.warnings)()
	}
}

func (st *Stack) watch() {
	w := &st.watchdog
	defer close(w.done)
	defer w.logWarnings()
	var awakeSince, trimmedAt clock.Instant
	for {
		select {
		case <-w.stop:
			return
		case <-w.rouse:
		}
		for busy, trimmable := true, true; busy; {
			before := st.clock.Now()
			select {
			case <-w.stop:
				return
			case <-time.After(w.tick):
			}
			// A very late tick means that this process was paused. Hold off timeouts
			// until the peers have had time to be heard.
			if now := st.clock.Now(); now.Since(before) > max(4*w.tick, longestTick) {
				awakeSince = now
			}
			st.retireDeadDevices()
			busy = st.inspectSockets(awakeSince == 0 || st.clock.Now().Since(awakeSince) > 2*w.tick)
			if trimmable = trimmable || busy; st.clock.Now().Since(trimmedAt) >= trimEvery {
				trimmable, trimmedAt = st.trimPools(), st.clock.Now()
			}
			busy = busy || trimmable
			w.logWarnings()
		}
	}
}

// trimPools reports whether a later call may free more.
func (st *Stack) trimPools() (more bool) {
	for _, d := range st.openDevices() {
		for _, memory := range d.memories() {
			for _, p := range memory.Pools() {
				more = p.Trim() || more
			}
		}
	}
	return more
}

// inspectSockets inspects each socket, and reports whether there are any.
func (st *Stack) inspectSockets(mayExpire bool) bool {
	sockets, now := st.allSockets(), st.clock.Now()
	for _, s := range sockets {
		if err := s.inspect(now, mayExpire); err != nil {
			st.log.Error("rdma: connection timed out", "peer", s.peer, "error", err)
		}
	}
	return len(sockets) > 0
}

// inspect does the socket's periodic work. If mayExpire is set and it has timed out,
// inspect fails it and returns the error.
func (s *socket) inspect(now clock.Instant, mayExpire bool) (err error) {
	s.update(func(m *stream.Stream) {
		if !m.Active() {
			return
		}
		if m.Tend(now); !mayExpire {
			return
		}
		var stuck *stream.StuckSend
		if stuck, err = m.Expired(now); stuck != nil {
			err = s.report(stuck, new(m.Snapshot()), now)
		}
		if err != nil {
			s.device.worker.counters.Timeouts.Inc()
			m.Fail(err)
		}
	})
	return err
}

// report makes the error of a stuck send, and keeps it for Dump.
func (s *socket) report(stuck *stream.StuckSend, v *stream.Snapshot, now clock.Instant) *TimeoutError {
	report := &TimeoutError{
		At: time.Now(), Peer: s.peer, Queue: Queue(stuck.Queue.String()),
		Internal: stuck.Internal, Active: stuck.Active, Total: stuck.Internal + stuck.Active,
		PeerCredits: v.PeerWindow, SendCredits: v.Held, PeerSendCredits: v.Granted, CreditsOwed: v.Owed,
		SendsInFlight: v.SendsInFlight, StackCredits: int(s.device.worker.credits.Free()), LastHeard: max(now.Since(v.LastHeard), 0),
	}
	st := s.device.stack
	st.mu.Lock()
	defer st.mu.Unlock()
	st.timeouts = append(st.timeouts[max(len(st.timeouts)+1-keptTimeouts, 0):], report)
	return report
}
