package messenger

import (
	"time"

	"github.com/asyncmsgr/msgr/messenger/internal/clock"
	"github.com/asyncmsgr/msgr/perfcounters"
)

// workerCounters are updated on the data path. They are grouped by the path that writes
// them, so that senders and readers on different cores share no cache line.
type workerCounters struct {
	_ perfcounters.Pad

	sentMessages, sentBytes, sentEncrypted perfcounters.Counter
	sendWaits                              perfcounters.Counter
	sendTime                               perfcounters.Time
	sendQueue                              perfcounters.Histogram

	_ perfcounters.Pad

	recvWaits, handoffs                    perfcounters.Counter
	inboxMessages, retained, retainedBytes perfcounters.Gauge
	recvTime, handlerTime                  perfcounters.Time
	handleAck                              perfcounters.Average
	ackWait, inboxWait, handler, calls     perfcounters.Histogram
	callTimeouts                           perfcounters.Counter

	_ perfcounters.Pad
}

// counters are the rest, which all workers share.
type counters struct {
	_ perfcounters.Pad

	inboxPeak perfcounters.HighWater // often read, seldom written

	_ perfcounters.Pad

	sendBudget, recvBudget                 budgetUse
	createdConns                           perfcounters.Counter
	activeConns, handshakes                perfcounters.Gauge
	handshakesPeak                         perfcounters.HighWater
	failedHandshakes, handshakeTimeouts    perfcounters.Counter
	foreignPeers, authFailures             perfcounters.Counter
	faults, reconnects, replayed           perfcounters.Counter
	duplicates, dropped                    perfcounters.Counter
	checksumErrors, protocolErrors         perfcounters.Counter
	resets, expired, stalled, silentSocket perfcounters.Counter
	lost                                   perfcounters.Counter

	_ perfcounters.Pad
}

// budgetUse shows one of the two budgets.
type budgetUse struct {
	used perfcounters.Gauge
	peak perfcounters.HighWater
}

func (u *budgetUse) add(delta int64) { u.peak.Observe(u.used.Add(delta)) }

func (c *workerCounters) countSent(messages, bytes int, secure bool) {
	if bytes == 0 {
		return
	}
	c.sentMessages.Add(uint64(messages))
	c.sentBytes.Add(uint64(bytes))
	if secure {
		c.sentEncrypted.Add(uint64(bytes))
	}
}

func (c *workerCounters) countRetained(messages, bytes int) {
	c.retained.Add(int64(messages))
	c.retainedBytes.Add(int64(bytes))
}

// observe records an event if the sampler picked it, or if it was slow.
func observe(h *perfcounters.Histogram, timed clock.Sample, length time.Duration) {
	if n := timed.Weight(length); n > 0 {
		h.ObserveN(length, n)
	}
}

// section returns what the Messenger publishes, whatever the number of workers.
func (m *Messenger) section() perfcounters.Section {
	type desc = perfcounters.Desc
	type value = perfcounters.Value
	c := &m.counters
	useful := func(name string, value perfcounters.Value, description string) desc {
		return desc{Name: name, Value: value, Description: description, Priority: perfcounters.Useful}
	}
	inBytes := func(d desc) desc { d.Unit = perfcounters.Bytes; return d }
	shown := func(nick string, d desc) desc { d.Nick, d.Priority = nick, perfcounters.Interesting; return d }
	var (
		sentMessages  = m.total(func(w *workerCounters) value { return &w.sentMessages })
		sentBytes     = m.total(func(w *workerCounters) value { return &w.sentBytes })
		sentEncrypted = m.total(func(w *workerCounters) value { return &w.sentEncrypted })
		sendWaits     = m.total(func(w *workerCounters) value { return &w.sendWaits })
		sendTime      = m.total(func(w *workerCounters) value { return &w.sendTime })
		sendQueue     = m.total(func(w *workerCounters) value { return &w.sendQueue })
		recvWaits     = m.total(func(w *workerCounters) value { return &w.recvWaits })
		handoffs      = m.total(func(w *workerCounters) value { return &w.handoffs })
		retained      = m.total(func(w *workerCounters) value { return &w.retained })
		retainedBytes = m.total(func(w *workerCounters) value { return &w.retainedBytes })
		recvTime      = m.total(func(w *workerCounters) value { return &w.recvTime })
		handlerTime   = m.total(func(w *workerCounters) value { return &w.handlerTime })
		handleAck     = m.total(func(w *workerCounters) value { return &w.handleAck })
		ackWait       = m.total(func(w *workerCounters) value { return &w.ackWait })
		inboxWait     = m.total(func(w *workerCounters) value { return &w.inboxWait })
		handler       = m.total(func(w *workerCounters) value { return &w.handler })
		recvMessages  = perfcounters.CounterFunc(func() uint64 { return m.intake().messages })
		recvBytes     = perfcounters.CounterFunc(func() uint64 { return m.intake().bytes })
		recvEncrypted = perfcounters.CounterFunc(func() uint64 { return m.intake().encrypted })
		calls         = m.total(func(w *workerCounters) value { return &w.calls })
		callTimeouts  = m.total(func(w *workerCounters) value { return &w.callTimeouts })
		injecting     = perfcounters.GaugeFunc(func() int64 { return int64(min(len(m.injected()), 1)) })
		inboxLevel    = perfcounters.GaugeFunc(m.inboxMessages)
	)

	return perfcounters.Section{Name: "AsyncMessenger::Worker", Numbering: perfcounters.Numbered, Counters: []desc{
		shown("recv", useful("msgr_recv_messages", recvMessages, "Messages received, without duplicates")),
		shown("send", useful("msgr_send_messages", sentMessages, "Messages that a socket took, replays included")),
		shown("rx_b", inBytes(useful("msgr_recv_bytes", recvBytes, "Bytes of the message frames received"))),
		shown("tx_b", inBytes(useful("msgr_send_bytes", sentBytes, "Bytes of the message frames sent"))),
		useful("msgr_created_connections", &c.createdConns, "Connections dialled or accepted"),
		shown("conn", useful("msgr_active_connections", &c.activeConns, "Connections that have not ended")),
		useful("msgr_running_total_time", perfcounters.Sum(sendTime, recvTime, handlerTime), "Sum of the three other running times"),
		useful("msgr_running_send_time", sendTime, "Time spent in socket writes that did not wait, estimated from samples"),
		useful("msgr_running_recv_time", recvTime, "Time spent decoding and checking frames, estimated from samples"),
		useful("msgr_running_fast_dispatch_time", handlerTime, "Time spent in the handler, estimated from samples"),
		useful("msgr_send_messages_queue_lat", sendQueue, "Time from queueing a message until the socket took it, sampled"),
		useful("msgr_handle_ack_lat", handleAck, "Time to free the messages that an ack covers, sampled"),
		inBytes(useful("msgr_recv_encrypted_bytes", recvEncrypted, "Bytes of the message frames received in secure mode")),
		inBytes(useful("msgr_send_encrypted_bytes", sentEncrypted, "Bytes of the message frames sent in secure mode")),
		useful("msgr_connection_ready_timeouts", &c.handshakeTimeouts, "Handshakes that ran out of time, or were evicted by newer ones"),
		useful("msgr_connection_idle_timeouts", &c.silentSocket, "Sockets dropped because the peer went silent or stopped in a message"),

		useful("msgr_ack_wait_lat", ackWait, "Time from queueing a lossless message until its ack, sampled"),
		useful("msgr_inbox_lat", inboxWait, "Time that a message waited for the handler, sampled"),
		useful("msgr_handler_lat", handler, "Time that the handler took for a message, sampled"),
		useful("msgr_call_lat", calls, "Time from a Call until its reply, sampled"),
		useful("msgr_call_timeouts", callTimeouts, "Calls whose deadline passed before their reply"),
		useful("msgr_handler_handoffs", handoffs, "Times that a new goroutine went on reading because the handler blocked or ran long"),
		shown("inbx", useful("msgr_inbox_messages", inboxLevel, "Messages waiting for the handler")),
		useful("msgr_inbox_messages_max", c.inboxPeak.Of(inboxLevel), "Most messages that waited for the handler at once"),
		useful("msgr_retained_messages", retained, "Received messages that the application has retained and not released"),
		inBytes(useful("msgr_retained_bytes", retainedBytes, "Bytes of the retained messages, which count against no limit")),
		useful("msgr_send_waits", sendWaits, "Sends that had to wait for room"),
		useful("msgr_recv_waits", recvWaits, "Times that a peer was held back for want of room"),
		inBytes(useful("msgr_send_budget_bytes", &c.sendBudget.used, "Share of the total send budget in use")),
		inBytes(useful("msgr_send_budget_max_bytes", c.sendBudget.peak.Of(&c.sendBudget.used), "Largest share of the total send budget in use")),
		inBytes(useful("msgr_recv_budget_bytes", &c.recvBudget.used, "Share of the total receive budget in use, or promised to peers")),
		inBytes(useful("msgr_recv_budget_max_bytes", c.recvBudget.peak.Of(&c.recvBudget.used), "Largest share of the total receive budget in use")),
		useful("msgr_pending_handshakes", &c.handshakes, "Accepted sockets still in their handshake"),
		useful("msgr_pending_handshakes_max", c.handshakesPeak.Of(&c.handshakes), "Most accepted sockets in their handshake at once"),
		useful("msgr_failed_handshakes", &c.failedHandshakes, "Handshakes that failed, in either role; a connect and close with no bytes is none"),
		useful("msgr_foreign_handshakes", &c.foreignPeers, "Failed handshakes in which the peer spoke another protocol"),
		useful("msgr_auth_failures", &c.authFailures, "Failed handshakes that were refused over a key, a signature, a mode or an identity"),
		shown("flt", useful("msgr_faults", &c.faults, "Sockets of open connections that failed")),
		useful("msgr_reconnects", &c.reconnects, "Times that a lossless connection got a new socket"),
		useful("msgr_replayed_messages", &c.replayed, "Unacknowledged messages queued on a new socket"),
		useful("msgr_duplicate_messages", &c.duplicates, "Messages dropped because they had arrived before"),
		useful("msgr_dropped_messages", &c.dropped, "Messages received for nobody: late replies, no handler, or an inbox at Close"),
		useful("msgr_checksum_errors", &c.checksumErrors, "Frames of open connections that failed their checksum or authentication"),
		useful("msgr_protocol_errors", &c.protocolErrors, "Connections ended over a malformed or oversized frame"),
		useful("msgr_session_resets", &c.resets, "Connections ended because the peer lost the session"),
		useful("msgr_session_expiries", &c.expired, "Connections ended because no socket came in time"),
		useful("msgr_lost_sessions", &c.lost, "Connections that neither end closed, and that were lossless or had messages or calls under way"),
		useful("msgr_fault_injection", injecting, "1 while faults are injected on purpose"),
		useful("msgr_stalled_connections", &c.stalled, "Connections ended because the two handlers waited to send to each other"),
	}}
}
