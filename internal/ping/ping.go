// Package ping checks each step on the way to one peer, from its name to large
// messages, and says which step fails. It serves msgrctl ping and msgr-bench mesh.
package ping

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/asyncmsgr/msgr/config"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
)

// The steps, in their order.
const (
	StepName           = "name"
	StepSocket         = "socket"
	StepRDMA           = "rdma" // only on the RDMA stack
	StepHandshake      = "handshake"
	StepAuthentication = "authentication"
	StepSmall          = "small"
	StepLarge          = "large"
)

// An Outcome is what became of a step.
type Outcome string

// The outcomes. Only Failed is a fault.
const (
	OK         Outcome = "ok"
	Fallback   Outcome = "fallback"   // TCP in place of RDMA
	Unanswered Outcome = "unanswered" // the peer is alive, but its program does not answer pings
	Failed     Outcome = "failed"
)

// A Step is one check. Detail may hold the peer's own text.
type Step struct {
	Name    string  `json:"step"`
	Outcome Outcome `json:"outcome"`
	Detail  string  `json:"detail"`
}

// A Plan says what to send.
type Plan struct {
	Size       int           // of a large message; 0 sends no messages at all
	Count      int           // the fewest messages of each size
	Duration   time.Duration // the least time for which large messages are sent; small ones get a quarter of it
	Timeout    time.Duration // for each step, and for each message
	MustAnswer bool          // the peer is known to run [Handler], so silence is a failure
	Rail       string        // if set, the one of Figures.Rails that carries everything
}

// Longest returns the most time that a Run of p can take.
func (p Plan) Longest() time.Duration {
	waits := 3 + 2*p.Count // the name, the dial, a second socket, and messages of both sizes
	return 2*p.Duration + time.Duration(waits)*p.Timeout
}

// Figures describe a path. Those that were not measured are zero.
type Figures struct {
	Stack       string  `json:"stack"`
	Provider    string  `json:"provider"`
	MTU         int     `json:"mtu"`        // of the sender's interface
	MinRTT      float64 `json:"min_rtt_us"` // of small messages: the shortest is that of the path, however busy its ends are
	BytesPerSec float64 `json:"bytes_per_sec"`
	Resent      float64 `json:"resent_percent"` // of the TCP segments of large messages

	Rails []string `json:"rails,omitempty"` // named by their subnets
}

// FellBack reports whether the RDMA stack used TCP.
func (f Figures) FellBack() bool { return f.Stack == "rdma" && f.Provider == "tcp" }

// A Report has the steps up to the first that failed.
type Report struct {
	Steps []Step `json:"steps"`
	Figures
}

// Failure returns the step that failed, if one did.
func (r *Report) Failure() (step Step, failed bool) {
	last := r.Steps[len(r.Steps)-1]
	return last, last.Outcome == Failed
}

// A probe is one Run. Each of its steps adds to the Report, and returns whether to go on.
type probe struct {
	Report
	plan     Plan
	addr     string
	rdma     bool // the stack is RDMA
	routed   bool // it dials through routers
	keyed    bool // we have a keyring
	stack    watchedStack
	conn     *messenger.Conn
	sent     uint64      // messages so far, and the TID of the latest
	answers  chan uint64 // their TIDs
	answered bool        // one has come, so silence is now a failure
}

// Run checks the way to addr over st, with the keys and options of cfg.
// An error means that it could not start, or that ctx ended.
func Run(ctx context.Context, cfg *config.Config, st stack.Stack, addr string, plan Plan) (Report, error) {
	options, err := cfg.MessengerOptions()
	if err != nil {
		return Report{}, err
	}
	values := cfg.Values()
	p := &probe{
		plan: plan, addr: addr, stack: watchedStack{Stack: st, rail: plan.Rail}, answers: make(chan uint64, 1),
		rdma: values["ms_type"] == "async+rdma", routed: values["ms_routers"] != "", keyed: options.Security.Keyring != nil,
	}
	options.Stack, options.Handler, options.HandshakeTimeout = &p.stack, p.hear, plan.Timeout
	options.Logger = slog.New(slog.DiscardHandler) // a fault that matters ends up in the Report
	m, err := messenger.New(options)
	if err != nil {
		return Report{}, err
	}
	defer m.Close()
	if p.resolve(ctx) && p.connect(ctx, m) && plan.Size > 0 && p.sendSmall(ctx) {
		p.sendLarge(ctx)
	}
	return p.Report, context.Cause(ctx)
}

func (p *probe) note(step string, outcome Outcome, format string, args ...any) (goOn bool) {
	p.Steps = append(p.Steps, Step{step, outcome, fmt.Sprintf(format, args...)})
	return outcome != Failed
}

// rounded drops the digits of d that are noise.
func rounded(d time.Duration) time.Duration {
	unit := time.Microsecond
	for d >= 1000*unit {
		unit *= 10
	}
	return d.Round(unit)
}
