package messenger

import (
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/cacheline"
)

func TestCounterGroupsShareNoCacheLine(t *testing.T) {
	send := []string{"sentMessages", "sentBytes", "sentEncrypted", "sendWaits", "sendTime", "sendQueue"}
	receive := []string{
		"recvWaits", "handoffs", "inboxMessages", "recvTime", "handlerTime", "handleAck", "ackWait", "inboxWait", "handler",
		"retained", "retainedBytes", "calls", "callTimeouts",
	}
	if err := cacheline.Check[workerCounters](send, receive); err != nil {
		t.Error(err)
	}
}
