package rdma

import (
	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// counters are grouped by who writes them, each group on cache lines of its own.
type counters struct {
	_ perfcounters.Pad

	// The send path.
	sentChunks, chunkedBytes                          perfcounters.Counter
	inlinePieces, directPieces, stagedPieces          perfcounters.Counter
	offeredBytes, stagedBytes                         perfcounters.Counter
	inFlight, blockedWriters                          perfcounters.Gauge
	inFlightPeak                                      perfcounters.HighWater
	fewestCredits, fewestPeerCredits, fewestSendSlots perfcounters.LowWater
	creditsWait, peerCreditsWait                      perfcounters.Time
	sendSlotsWait, sendChunksWait                     perfcounters.Time
	sendPools                                         poolGauges

	_ perfcounters.Pad

	// The dispatcher and the receive path.
	sendCompletions, receiveCompletions perfcounters.Counter
	receivedChunks, receivedBytes       perfcounters.Counter
	pulledBytes, offeredBytesDone       perfcounters.Counter
	copiedOnReceive, controlRecords     perfcounters.Counter
	inqueue                             perfcounters.Gauge
	inqueuePeak                         perfcounters.HighWater
	receivePools                        poolGauges

	_ perfcounters.Pad

	// Set-up, errors and shortages.
	sendErrors, retryErrors, rnrErrors, flushErrors    perfcounters.Counter
	receiveErrors, badRecords, failedPosts, timeouts   perfcounters.Counter
	noChunk, partlyNoChunk                             perfcounters.Counter
	unstagedPieces, failedStagings, registeredOnSend   perfcounters.Counter
	fins, probes, handshakeErrors, asyncEvents         perfcounters.Counter
	regions, createdQueuePairs                         perfcounters.Counter
	deviceConnections, shmConnections, tcpConnections  perfcounters.Counter
	activeQueuePairs, exportedBytes, pendingHandshakes perfcounters.Gauge

	_ perfcounters.Pad
}

// enqueued counts a chunk that the dispatcher has passed to a socket.
func (c *counters) enqueued() { c.inqueuePeak.Observe(c.inqueue.Add(1)) }

func (c *counters) countSendError(status verbs.Status) {
	c.sendErrors.Inc()
	switch status {
	case verbs.RetryExceeded:
		c.retryErrors.Inc()
	case verbs.RNRRetryExceeded:
		c.rnrErrors.Inc()
	case verbs.Flushed:
		c.flushErrors.Inc()
	}
}

func (c *counters) waitTime(q Queue) *perfcounters.Time {
	switch q {
	case QueuePeerCredits:
		return &c.peerCreditsWait
	case QueueConcurrentSends:
		return &c.sendSlotsWait
	case QueueCredits:
		return &c.creditsWait
	default:
		return &c.sendChunksWait
	}
}

func plain(name, description string, v perfcounters.Value) perfcounters.Desc {
	return perfcounters.Desc{Name: name, Description: description, Priority: perfcounters.Useful, Value: v}
}

func inBytes(name, description string, v perfcounters.Value) perfcounters.Desc {
	d := plain(name, description, v)
	d.Unit = perfcounters.Bytes
	return d
}

// column makes d a column of `ceph daemonperf`.
func column(nick string, d perfcounters.Desc) perfcounters.Desc {
	d.Nick, d.Priority = nick, perfcounters.Interesting
	return d
}

func (st *Stack) dispatcherSection() perfcounters.Section {
	c := st.counters
	return perfcounters.Section{Name: "AsyncMessenger::RDMADispatcher", Numbering: perfcounters.NumberedIfTaken, Counters: []perfcounters.Desc{
		plain("polling", "Devices that are being polled, not slept on", perfcounters.GaugeFunc(st.polling)),
		column("infl", plain("inflight_tx_chunks", "Sends posted and not known to be complete", &c.inFlight)),
		plain("inflight_tx_chunks_max", "High-water mark of inflight_tx_chunks", c.inFlightPeak.Of(&c.inFlight)),
		column("inq", plain("inqueue_rx_chunks", "Receive chunks passed to sockets: unread, or lent and not released", &c.inqueue)),
		plain("inqueue_rx_chunks_max", "High-water mark of inqueue_rx_chunks", c.inqueuePeak.Of(&c.inqueue)),
		plain("rx_bufs_in_use", "Receive chunks that are posted or in queue", &c.receivePools.inUse),
		plain("rx_bufs_in_use_max", "High-water mark of rx_bufs_in_use", c.receivePools.peak.Of(&c.receivePools.inUse)),
		plain("rx_bufs_total", "Receive chunks registered", &c.receivePools.total),
		plain("tx_bufs_in_use", "Send chunks that the device is sending from", &c.sendPools.inUse),
		plain("tx_bufs_in_use_max", "High-water mark of tx_bufs_in_use", c.sendPools.peak.Of(&c.sendPools.inUse)),
		plain("tx_bufs_total", "Send chunks registered", &c.sendPools.total),
		plain("tx_total_wc", "Completions of send queues; only some sends ask for one", &c.sendCompletions),
		plain("tx_total_wc_errors", "Completions of send queues with an error", &c.sendErrors),
		plain("tx_retry_errors", "Sends that the peer never acknowledged", &c.retryErrors),
		plain("tx_rnr_retry_errors", "Sends for which the peer had no receive posted", &c.rnrErrors),
		plain("tx_wr_flush_errors", "Sends flushed from a failed queue pair", &c.flushErrors),
		plain("rx_total_wc", "Completions of receive queues", &c.receiveCompletions),
		plain("rx_total_wc_errors", "Completions of receive queues with an error, such as the flush at every close", &c.receiveErrors),
		plain("rx_fin", "Connections that the peer closed in good order", &c.fins),
		plain("handshake_errors", "Connections that could not be set up", &c.handshakeErrors),
		plain("handshakes_pending", "Incoming connections that are being set up or await Accept", &c.pendingHandshakes),
		plain("total_async_events", "Asynchronous events of devices", &c.asyncEvents),
		plain("created_queue_pair", "Queue pairs created", &c.createdQueuePairs),
		column("qps", plain("active_queue_pair", "Queue pairs that exist now", &c.activeQueuePairs)),
		plain("connections_ibverbs", "Connections set up on a device", &c.deviceConnections),
		plain("connections_shm", "Connections set up on shared memory", &c.shmConnections),
		plain("connections_tcp", "Connections that fell back to TCP", &c.tcpConnections),
		plain("mrs_allocated", "Memory regions registered", &c.regions),
		inBytes("exported_bytes", "Memory that peers can read directly", &c.exportedBytes),
	}}
}

func (st *Stack) workerSection() perfcounters.Section {
	c := st.counters
	sum := func(a, b *perfcounters.Counter) perfcounters.CounterFunc {
		return func() uint64 { return a.Load() + b.Load() }
	}
	credits := perfcounters.GaugeFunc(st.credits.free.Load)
	peerCredits := st.fewest(st.options.PeerCredits, func(s *socket) (int, bool) { return s.ledger.Held(), !s.ceph })
	sendSlots := st.fewest(st.options.ConcurrentSends, func(s *socket) (int, bool) { return s.concurrentSends - s.dataInFlight, true })
	return perfcounters.Section{Name: "AsyncMessenger::RDMAWorker", Numbering: perfcounters.Numbered, Counters: []perfcounters.Desc{
		plain("tx_no_mem", "Writes that waited for a send chunk before their first byte", &c.noChunk),
		plain("tx_parital_mem", "Times that a write waited for a send chunk after its first byte", &c.partlyNoChunk),
		plain("tx_failed_post", "Chains of sends that the device refused", &c.failedPosts),
		plain("tx_chunks", "Data and offer records sent", &c.sentChunks),
		column("txb", inBytes("tx_bytes", "Bytes sent in chunks or offered", sum(&c.chunkedBytes, &c.offeredBytes))),
		plain("rx_chunks", "Chunks that readers have emptied", &c.receivedChunks),
		column("rxb", inBytes("rx_bytes", "Bytes that readers have taken", &c.receivedBytes)),
		column("wait", plain("pending_sent_conns", "Connections with a write that waits in an internal queue", &c.blockedWriters)),

		plain("credits", "Free credits of the whole stack", credits),
		plain("credits_min", "Low-water mark of credits", c.fewestCredits.Of(credits)),
		plain("credits_wait", "Time that writes waited for the stack's credits", &c.creditsWait),
		plain("peer_credits_min", "Fewest credits that any connection has held", c.fewestPeerCredits.Of(peerCredits)),
		plain("peer_credits_wait", "Time that writes waited for a peer to return credits", &c.peerCreditsWait),
		plain("concurrent_sends_min", "Fewest free send slots that any connection has had", c.fewestSendSlots.Of(sendSlots)),
		plain("concurrent_sends_wait", "Time that writes waited for their connection's sends to complete", &c.sendSlotsWait),
		plain("send_buffers_wait", "Time that writes waited for a send chunk", &c.sendChunksWait),
		plain("tx_control_records", "Records sent only to carry credits or a probe", &c.controlRecords),
		plain("tx_probes", "Probes of silent peers", &c.probes),
		plain("tx_timeouts", "Connections failed by a timed-out send or a silent peer", &c.timeouts),

		plain("inline_call_count", "Pieces sent in chunks", &c.inlinePieces),
		plain("read_chunk_count", "Large pieces from Alloc, pulled by the peer with no copy by the sender", &c.directPieces),
		plain("nomsg_call_count", "Large pieces of ordinary memory, staged by a copy and then pulled", &c.stagedPieces),
		plain("unstaged_call_count", "Large pieces among inline_call_count, for which there was no room to stage", &c.unstagedPieces),
		inBytes("total_rdma_request", "Bytes offered to peers", &c.offeredBytes),
		inBytes("total_rdma_reply", "Offered bytes that peers have reported taken", &c.offeredBytesDone),
		inBytes("rx_pulled_bytes", "Bytes pulled from peers by RDMA READ", &c.pulledBytes),
		inBytes("pullup_copy_count", "Bytes copied on send, into chunks or to be staged", sum(&c.chunkedBytes, &c.stagedBytes)),
		inBytes("fixup_copy_count", "Bytes copied on receive, by Read or for lack of a chunk to lend", &c.copiedOnReceive),
		inBytes("hardway_register_count", "Bytes that a write had to register in order to stage", &c.registeredOnSend),
		plain("failed_marshal_count", "Times that staging failed because memory could not be exported", &c.failedStagings),
		plain("bad_reply_count", "Malformed records and bad offers from peers", &c.badRecords),
	}}
}

func (st *Stack) polling() (n int64) {
	for _, d := range st.openDevices() {
		if !d.dispatcher.vacant() && !d.dispatcher.parked.Load() {
			n++
		}
	}
	return n
}

// fewest returns the lowest level of any open socket that has one.
func (st *Stack) fewest(most int, level func(*socket) (int, bool)) perfcounters.GaugeFunc {
	return func() int64 {
		lowest := most
		st.eachSocket(func(s *socket) {
			if n, ok := level(s); ok && s.state == open {
				lowest = min(lowest, n)
			}
		})
		return int64(lowest)
	}
}
