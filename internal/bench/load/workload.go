// Package load generates the traffic of msgr-bench. A [Client] applies a [Workload]
// and measures it, and a [Server] answers.
//
// On each Conn the client first sends a plan that describes the traffic. It then runs
// a warm-up phase and a measured phase, each of which ends only when all its messages
// have arrived, and finally fetches the server's tally to account for every message.
// With a Rate the loop is open, and latency is measured from when a request was due,
// so a stall cannot hide by delaying later requests.
package load

import (
	"errors"
	"fmt"
	"time"
)

// A Mode is the way in which requests are sent and answered.
type Mode string

// The modes.
const (
	Async  Mode = "async"  // Send, with replies to a Handler
	Call   Mode = "call"   // goroutines blocked in Call
	Stream Mode = "stream" // one way, counted by the receiver
)

// An Alloc is where payloads come from.
type Alloc string

// The sources of payloads.
const (
	Registered Alloc = "registered" // Conn.Alloc
	Heap       Alloc = "heap"       // ordinary memory, which the messenger borrows
)

// Limits on a Workload.
const (
	MaxSize  = 1 << 30
	MaxDepth = 1 << 16 // a stamp has 16 bits for its lane
	MaxConns = 1 << 16
	MaxRate  = 1e9

	maxCallers       = 1 << 20
	maxPayloadMemory = 8 << 30
	longestRun       = 365 * 24 * time.Hour
)

// A Shape is what makes two runs comparable.
type Shape struct {
	Mode      Mode    `json:"mode"`
	Size      int     `json:"size"`
	ReplySize int     `json:"reply_size"`
	Depth     int     `json:"depth"` // no limit in Stream mode, nor in Async mode at a Rate
	Conns     int     `json:"conns"`
	IdleConns int     `json:"idle_conns"` // opened beside Conns, and never used
	Rate      float64 `json:"rate"`       // messages a second in all; 0 is a closed loop
	Alloc     Alloc   `json:"alloc"`
	Lossless  bool    `json:"lossless"`
	Verify    bool    `json:"verify"`
}

// A Workload is one run.
type Workload struct {
	Shape
	Count            int64 // if not 0, exactly so many messages, with no warm-up
	Warmup, Duration time.Duration
	Timeout          time.Duration // how long nothing may arrive before the run fails
}

// DefaultReplySize echoes a small request, and only acknowledges a large one.
func DefaultReplySize(size int) int {
	if size < 64<<10 {
		return size
	}
	return 64
}

// Check says what is wrong with w, in the terms of msgr-bench's flags.
func (w Workload) Check() error {
	switch {
	case w.Mode != Async && w.Mode != Call && w.Mode != Stream:
		return fmt.Errorf("--mode %q: use async, call or stream", w.Mode)
	case w.Alloc != Registered && w.Alloc != Heap:
		return fmt.Errorf("--alloc %q: use registered or heap", w.Alloc)
	case w.Size < 0 || w.Size > MaxSize:
		return fmt.Errorf("--size %d: use 0 to 1G", w.Size)
	case w.ReplySize < 0 || w.ReplySize > MaxSize:
		return fmt.Errorf("--reply-size %d: use 0 to 1G", w.ReplySize)
	case w.Depth < 1 || w.Depth > MaxDepth:
		return fmt.Errorf("--depth %d: use 1 to %d", w.Depth, MaxDepth)
	case w.Conns < 1 || w.Conns > MaxConns:
		return fmt.Errorf("--conns %d: use 1 to %d", w.Conns, MaxConns)
	case w.IdleConns < 0 || w.IdleConns > MaxConns-w.Conns:
		return fmt.Errorf("--idle-conns %d: use 0 to %d", w.IdleConns, MaxConns-w.Conns)
	case w.Rate != 0 && !(w.Rate >= 0.001 && w.Rate <= MaxRate):
		return fmt.Errorf("--rate %g: use 0.001 to %g a second", w.Rate, MaxRate)
	case w.Count < 0:
		return fmt.Errorf("--count %d: use 1 or more", w.Count)
	case w.Count == 0 && (w.Duration <= 0 || w.Duration > longestRun):
		return fmt.Errorf("--duration %v: use a time above 0 and under a year, such as 3s", w.Duration)
	case w.Warmup < 0 || w.Warmup > longestRun:
		return fmt.Errorf("--warmup %v: use a time from 0 to a year", w.Warmup)
	case w.Timeout <= 0:
		return fmt.Errorf("--timeout %v: use a time above 0, such as 30s", w.Timeout)
	case w.Conns*w.lanes() > maxCallers:
		return fmt.Errorf("--conns times --depth is %d goroutines in Call, and the limit is %d", w.Conns*w.Depth, maxCallers)
	case w.payloadMemory() > maxPayloadMemory:
		return errors.New("the payloads need more than 8 GiB of memory; lower --size, --conns or --depth")
	}
	return nil
}

// lanes is how many sequences one Conn carries. Callers run in no order, so each has its own.
func (s Shape) lanes() int {
	if s.Mode == Call {
		return s.Depth
	}
	return 1
}

func (s Shape) payloadMemory() int {
	if s.Verify {
		return s.Size * s.Conns * s.lanes()
	}
	return s.Size * s.Conns
}
