package load

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/asyncmsgr/msgr/messenger"
)

// Message types, above those of Ceph.
const (
	typeBegin   = 0x7b00 + iota // a Call with a plan
	typeTally                   // a Call, or at a stream's end a Send, with nothing
	typeStatus                  // the answer to both
	typeRequest                 // outside Call mode, its TID is the time it was sent
	typeReply
	typeReceipt // of a stream: Front has the count so far
)

const (
	protocolVersion = 1
	maxControlSize  = 4 << 10
)

// A plan tells the server what will come on one Conn.
type plan struct {
	Version int    `json:"version"`
	Seed    uint64 `json:"seed"` // makes this Conn's bytes differ from any other's
	Shape
}

// A status is what the server has seen on one Conn.
type status struct {
	Refusal   string `json:"refusal,omitempty"`
	Tally     tally  `json:"tally"`
	CPUMicros int64  `json:"cpu_us"` // of the whole process
}

func policy(lossless bool) messenger.Policy {
	if lossless {
		return messenger.Policy{Delivery: messenger.Lossless}
	}
	return messenger.Policy{Delivery: messenger.Lossy}
}

// ask makes one control call.
func ask(ctx context.Context, c *messenger.Conn, request *messenger.Message) (status, error) {
	reply, err := c.Call(ctx, request)
	if err != nil {
		return status{}, err
	}
	defer reply.Release()
	return parseStatus(reply)
}

func parseStatus(reply *messenger.Message) (status, error) {
	var s status
	if reply.Type != typeStatus || len(reply.Front) > maxControlSize || json.Unmarshal(reply.Front, &s) != nil {
		return status{}, errors.New("the peer is not a msgr-bench server")
	}
	if s.Refusal != "" {
		return status{}, fmt.Errorf("the server refuses: %q", s.Refusal)
	}
	return s, nil
}

// A stamp numbers a request and its reply. It rides in header fields that the
// messenger only carries, so the payload is the whole message.
type stamp struct {
	lane uint16
	seq  uint32 // wraps
}

func stampOf(m *messenger.Message) stamp {
	return stamp{lane: m.Priority, seq: uint32(m.Version)<<16 | uint32(m.CompatVersion)}
}

func (s stamp) put(m *messenger.Message) {
	m.Priority, m.Version, m.CompatVersion = s.lane, uint16(s.seq>>16), uint16(s.seq)
}
