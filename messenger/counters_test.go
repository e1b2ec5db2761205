package messenger

import (
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/cacheline"
)

func TestCounterGroupsShareNoCacheLine(t *testing.T) {
	send := []string{"sentMessages", "sentBytes", "sentEncrypted", "sendWaits", "sendTime", "sendQueue", "sendBudget"}
	receive := []string{
		"recvMessages", "recvBytes", "recvEncrypted", "recvWaits", "handoffs", "inboxMessages", "inboxPeak",
		"recvTime", "handlerTime", "handleAck", "ackWait", "inboxWait", "handler", "retained", "retainedBytes", "recvBudget",
	}
	rare := []string{
		"createdConns", "activeConns", "handshakes", "handshakesPeak", "failedHandshakes", "handshakeTimeouts",
		"foreignPeers", "authFailures", "faults", "reconnects", "replayed", "duplicates", "dropped",
		"checksumErrors", "protocolErrors", "resets", "expired", "stalled", "silentSocket",
	}
	if err := cacheline.Check[counters](send, receive, rare); err != nil {
		t.Error(err)
	}
}
