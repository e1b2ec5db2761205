package meter

import (
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/cacheline"
)

func TestCounterGroupsLieOnSeparateCacheLines(t *testing.T) {
	err := cacheline.Check[Counters](
		strings.Fields(`SentChunks ChunkedBytes InlinePieces DirectPieces StagedPieces OfferedBytes StagedBytes InFlight
			BlockedWriters CreditsWait PeerCreditsWait SendSlotsWait SendChunksWait SendPools`),
		strings.Fields(`SendCompletions ReceiveCompletions ReceivedChunks ReceivedBytes PulledBytes OfferedBytesDone
			CopiedOnReceive ControlRecords Inqueue ReceivePools`),
		strings.Fields(`SendErrors RetryErrors RNRErrors FlushErrors ReceiveErrors BadRecords FailedPosts Timeouts NoChunk
			PartlyNoChunk UnstagedPieces FailedStagings RegisteredOnSend Fins Probes HandshakeErrors AsyncEvents Regions
			CreatedQueuePairs DeviceConnections ShmConnections TCPConnections ActiveQueuePairs ExportedBytes PendingHandshakes`))
	if err != nil {
		t.Error(err)
	}
}
