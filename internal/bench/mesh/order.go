// Package mesh has every host of a fabric test every other, and names the host
// or the link that explains what goes wrong.
//
// [Run] sends each host orders. The host's [Agent] carries one out by pinging
// another host, and answers with the [Result].
package mesh

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/asyncmsgr/msgr/internal/bench/load"
	"github.com/asyncmsgr/msgr/internal/ping"
	"github.com/asyncmsgr/msgr/messenger"
)

// Message types, beside those of package load.
const (
	typeOrder  = 0x7b20 + iota // a Call with an order
	typeResult                 // its answer
)

const (
	protocolVersion = 1
	maxControlSize  = 4 << 10

	// maxErrorSize keeps a Result within one small packet, which passes a port whose MTU is wrong.
	maxErrorSize = 500
)

// Limits on a Test, which bound the work of one order.
const (
	minSize     = 1 << 10
	maxSize     = 64 << 20
	maxDuration = 10 * time.Second
	maxTimeout  = time.Minute
)

// A Test is what each host does to each other.
type Test struct {
	Size     int           `json:"size"` // of a large message
	Duration time.Duration `json:"duration_ns"`
	Timeout  time.Duration `json:"timeout_ns"`
	Rail     string        `json:"rail,omitempty"` // if set, no other is used
}

// Check says what is wrong with t, in the terms of msgr-bench's flags.
func (t Test) Check() error {
	switch {
	case t.Size < minSize || t.Size > maxSize:
		return fmt.Errorf("--size %s: use %s to %s", load.FormatSize(t.Size), load.FormatSize(minSize), load.FormatSize(maxSize))
	case t.Duration <= 0 || t.Duration > maxDuration:
		return fmt.Errorf("--duration %v: use a time above 0, up to %v", t.Duration, maxDuration)
	case t.Timeout <= 0 || t.Timeout > maxTimeout:
		return fmt.Errorf("--timeout %v: use a time above 0, up to %v", t.Timeout, maxTimeout)
	}
	return nil
}

func (t Test) plan() ping.Plan {
	return ping.Plan{Size: t.Size, Count: 3, Duration: t.Duration, Timeout: t.Timeout, MustAnswer: true, Rail: t.Rail}
}

// An order tells a host to test another. With no Target, it only asks whether the host takes orders.
type order struct {
	Version int    `json:"version"`
	Target  string `json:"target"`
	Test
}

func parseOrder(encoded []byte) (o order, err error) {
	switch {
	case len(encoded) > maxControlSize || json.Unmarshal(encoded, &o) != nil:
		return o, errors.New("the order is malformed")
	case o.Version != protocolVersion:
		return o, fmt.Errorf("the order is of version %d, and the server knows %d; use the same msgr-bench on every host", o.Version, protocolVersion)
	}
	return o, o.Check()
}

// stepOrder is the step before those of package ping: the sender takes the order.
const stepOrder = "order"

// A Result is what one host found on its way to another.
type Result struct {
	OK         bool   `json:"ok"`
	FailedStep string `json:"failed_step"`
	Error      string `json:"error"`
	ping.Figures
}

func failure(step string, err error) Result { return Result{FailedStep: step, Error: err.Error()} }

func parseResult(m *messenger.Message) (r Result, err error) {
	if m.Type != typeResult || len(m.Front) > maxControlSize || json.Unmarshal(m.Front, &r) != nil {
		return Result{}, errors.New("the peer is not a msgr-bench server")
	}
	const largestFigure = 1e15
	if min(r.MinRTT, r.BytesPerSec, r.Resent) < 0 || max(r.MinRTT, r.BytesPerSec, r.Resent) > largestFigure {
		return Result{}, errors.New("the server reports impossible figures")
	}
	return r, nil
}
