// Package meter holds the RDMA stack's counters. Each worker updates its own
// [Counters], so that workers share no cache lines, and package rdma sums them when
// they are read.
package meter

import "github.com/asyncmsgr/msgr/perfcounters"

// Counters are grouped by who writes them, each group on cache lines of its own.
type Counters struct {
	_ perfcounters.Pad

	// The send path.
	SentChunks, ChunkedBytes                 perfcounters.Counter
	InlinePieces, DirectPieces, StagedPieces perfcounters.Counter
	OfferedBytes, StagedBytes                perfcounters.Counter
	InFlight, BlockedWriters                 perfcounters.Gauge
	CreditsWait, PeerCreditsWait             perfcounters.Time
	SendSlotsWait, SendChunksWait            perfcounters.Time
	SendPools                                Pools

	_ perfcounters.Pad

	// The dispatcher and the receive path.
	SendCompletions, ReceiveCompletions perfcounters.Counter
	ReceivedChunks, ReceivedBytes       perfcounters.Counter
	PulledBytes, OfferedBytesDone       perfcounters.Counter
	CopiedOnReceive, ControlRecords     perfcounters.Counter
	Inqueue                             perfcounters.Gauge
	ReceivePools                        Pools

	_ perfcounters.Pad

	// Set-up, errors and shortages.
	SendErrors, RetryErrors, RNRErrors, FlushErrors    perfcounters.Counter
	ReceiveErrors, BadRecords, FailedPosts, Timeouts   perfcounters.Counter
	NoChunk, PartlyNoChunk                             perfcounters.Counter
	UnstagedPieces, FailedStagings, RegisteredOnSend   perfcounters.Counter
	Fins, Probes, HandshakeErrors, AsyncEvents         perfcounters.Counter
	Regions, CreatedQueuePairs                         perfcounters.Counter
	DeviceConnections, ShmConnections, TCPConnections  perfcounters.Counter
	ActiveQueuePairs, ExportedBytes, PendingHandshakes perfcounters.Gauge

	_ perfcounters.Pad
}

// Pools counts the chunks of all pools of one direction.
type Pools struct{ Total, InUse perfcounters.Gauge }

// Marks are the highest and lowest levels of any worker. Workers share them,
// which costs nothing: a mark is written only when it moves.
type Marks struct {
	_ perfcounters.Pad

	InFlight, Inqueue, SendChunks, ReceiveChunks perfcounters.HighWater
	Credits, PeerCredits, SendSlots              perfcounters.LowWater

	_ perfcounters.Pad
}
