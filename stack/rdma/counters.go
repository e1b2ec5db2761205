package rdma

import (
	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/meter"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/stream"
)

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

func (st *Stack) dispatcherSection(c *meter.Counters) perfcounters.Section {
	marks := &st.marks
	return perfcounters.Section{Name: "AsyncMessenger::RDMADispatcher", Numbering: perfcounters.NumberedIfTaken, Counters: []perfcounters.Desc{
		plain("polling", "Completion queues that are being polled, not slept on", perfcounters.GaugeFunc(st.polling)),
		column("infl", plain("inflight_tx_chunks", "Sends posted and not known to be complete", &c.InFlight)),
		plain("inflight_tx_chunks_max", "High-water mark of inflight_tx_chunks",
			marks.InFlight.Of(st.total(func(c *meter.Counters) *perfcounters.Gauge { return &c.InFlight }))),
		column("inq", plain("inqueue_rx_chunks", "Receive chunks passed to sockets: unread, or lent and not released", &c.Inqueue)),
		plain("inqueue_rx_chunks_max", "High-water mark of inqueue_rx_chunks",
			marks.Inqueue.Of(st.total(func(c *meter.Counters) *perfcounters.Gauge { return &c.Inqueue }))),
		plain("rx_bufs_in_use", "Receive chunks that are posted or in queue", &c.ReceivePools.InUse),
		plain("rx_bufs_in_use_max", "High-water mark of rx_bufs_in_use",
			marks.ReceiveChunks.Of(st.total(func(c *meter.Counters) *perfcounters.Gauge { return &c.ReceivePools.InUse }))),
		plain("rx_bufs_total", "Receive chunks registered", &c.ReceivePools.Total),
		plain("tx_bufs_in_use", "Send chunks that the device is sending from", &c.SendPools.InUse),
		plain("tx_bufs_in_use_max", "High-water mark of tx_bufs_in_use",
			marks.SendChunks.Of(st.total(func(c *meter.Counters) *perfcounters.Gauge { return &c.SendPools.InUse }))),
		plain("tx_bufs_total", "Send chunks registered", &c.SendPools.Total),
		plain("tx_total_wc", "Completions of send queues; only some sends ask for one", &c.SendCompletions),
		plain("tx_total_wc_errors", "Completions of send queues with an error", &c.SendErrors),
		plain("tx_retry_errors", "Sends that the peer never acknowledged", &c.RetryErrors),
		plain("tx_rnr_retry_errors", "Sends for which the peer had no receive posted", &c.RNRErrors),
		plain("tx_wr_flush_errors", "Sends flushed from a failed queue pair", &c.FlushErrors),
		plain("rx_total_wc", "Completions of receive queues", &c.ReceiveCompletions),
		plain("rx_total_wc_errors", "Completions of receive queues with an error, such as the flush at every close", &c.ReceiveErrors),
		plain("rx_fin", "Connections that the peer closed in good order", &c.Fins),
		plain("handshake_errors", "Connections that could not be set up", &c.HandshakeErrors),
		plain("handshakes_pending", "Incoming connections that are being set up or await Accept", &c.PendingHandshakes),
		plain("total_async_events", "Asynchronous events of devices", &c.AsyncEvents),
		plain("created_queue_pair", "Queue pairs created", &c.CreatedQueuePairs),
		column("qps", plain("active_queue_pair", "Queue pairs that exist now", &c.ActiveQueuePairs)),
		plain("connections_ibverbs", "Connections set up on a device", &c.DeviceConnections),
		plain("connections_shm", "Connections set up on shared memory", &c.ShmConnections),
		plain("connections_tcp", "Connections that fell back to TCP", &c.TCPConnections),
		plain("mrs_allocated", "Memory regions registered", &c.Regions),
		inBytes("exported_bytes", "Memory that peers can read directly", &c.ExportedBytes),
	}}
}

func (st *Stack) workerSection(c *meter.Counters) perfcounters.Section {
	sum := func(a, b *perfcounters.Counter) perfcounters.CounterFunc {
		return func() uint64 { return a.Load() + b.Load() }
	}
	credits := perfcounters.GaugeFunc(st.fewestCredits)
	peerCredits := st.fewest(st.options.PeerCredits, func(v *stream.Snapshot) (int, bool) { return v.Held, !v.Ceph })
	sendSlots := st.fewest(st.options.ConcurrentSends, func(v *stream.Snapshot) (int, bool) { return v.ConcurrentSends - v.SendsInFlight, true })
	return perfcounters.Section{Name: "AsyncMessenger::RDMAWorker", Numbering: perfcounters.Numbered, Counters: []perfcounters.Desc{
		plain("tx_no_mem", "Writes that waited for a send chunk before their first byte", &c.NoChunk),
		plain("tx_parital_mem", "Times that a write waited for a send chunk after its first byte", &c.PartlyNoChunk),
		plain("tx_failed_post", "Chains of sends that the device refused", &c.FailedPosts),
		plain("tx_chunks", "Data and offer records sent", &c.SentChunks),
		column("txb", inBytes("tx_bytes", "Bytes sent in chunks or offered", sum(&c.ChunkedBytes, &c.OfferedBytes))),
		plain("rx_chunks", "Chunks that readers have emptied", &c.ReceivedChunks),
		column("rxb", inBytes("rx_bytes", "Bytes that readers have taken", &c.ReceivedBytes)),
		column("wait", plain("pending_sent_conns", "Connections with a write that waits in an internal queue", &c.BlockedWriters)),

		plain("credits", "Free credits of the worker that has the fewest", credits),
		plain("credits_min", "Low-water mark of credits", st.marks.Credits.Of(credits)),
		plain("credits_wait", "Time that writes waited for their worker's credits", &c.CreditsWait),
		plain("peer_credits_min", "Fewest credits that any connection has held", st.marks.PeerCredits.Of(peerCredits)),
		plain("peer_credits_wait", "Time that writes waited for a peer to return credits", &c.PeerCreditsWait),
		plain("concurrent_sends_min", "Fewest free send slots that any connection has had", st.marks.SendSlots.Of(sendSlots)),
		plain("concurrent_sends_wait", "Time that writes waited for their connection's sends to complete", &c.SendSlotsWait),
		plain("send_buffers_wait", "Time that writes waited for a send chunk", &c.SendChunksWait),
		plain("tx_control_records", "Records sent only to carry credits or a probe", &c.ControlRecords),
		plain("tx_probes", "Probes of silent peers", &c.Probes),
		plain("tx_timeouts", "Connections failed by a timed-out send or a silent peer", &c.Timeouts),

		plain("inline_call_count", "Pieces sent in chunks", &c.InlinePieces),
		plain("read_chunk_count", "Large pieces from Alloc, pulled by the peer with no copy by the sender", &c.DirectPieces),
		plain("nomsg_call_count", "Large pieces of ordinary memory, staged by a copy and then pulled", &c.StagedPieces),
		plain("unstaged_call_count", "Large pieces among inline_call_count, for which there was no room to stage", &c.UnstagedPieces),
		inBytes("total_rdma_request", "Bytes offered to peers", &c.OfferedBytes),
		inBytes("total_rdma_reply", "Offered bytes that peers have reported taken", &c.OfferedBytesDone),
		inBytes("rx_pulled_bytes", "Bytes pulled from peers by RDMA READ", &c.PulledBytes),
		inBytes("pullup_copy_count", "Bytes copied on send, into chunks or to be staged", sum(&c.ChunkedBytes, &c.StagedBytes)),
		inBytes("fixup_copy_count", "Bytes copied on receive, by Read or for lack of a chunk to lend", &c.CopiedOnReceive),
		inBytes("hardway_register_count", "Bytes that a write had to register in order to stage", &c.RegisteredOnSend),
		plain("failed_marshal_count", "Times that staging failed because memory could not be exported", &c.FailedStagings),
		plain("bad_reply_count", "Malformed records and bad offers from peers", &c.BadRecords),
	}}
}
