package mesh

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/asyncmsgr/msgr/config"
	"github.com/asyncmsgr/msgr/internal/ping"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
)

// maxOrders is how many orders an Agent carries out at once. One Run gives it one at a time.
const maxOrders = 4

// An Agent carries out orders on one host. Set its fields before the host listens.
type Agent struct {
	Allow  []netip.Prefix // the targets that it may test; with none, it refuses every order
	Config *config.Config // its keys and options for dialling
	Stack  stack.Stack

	running atomic.Int32
}

// Handler answers orders, and passes other messages to next. An order ends with its Conn.
func (a *Agent) Handler(next messenger.Handler) messenger.Handler {
	return func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
		if m.Type != typeOrder {
			next(ctx, c, m)
			return
		}
		result := a.obey(ctx, m.Front)
		result.Error = result.Error[:min(len(result.Error), maxErrorSize)]
		// Neither error leaves anything to do: the figures are finite, and the peer may have left.
		front, _ := json.Marshal(result)
		_ = c.Reply(ctx, m.TID, &messenger.Message{Type: typeResult, Front: front})
	}
}

func (a *Agent) obey(ctx context.Context, encoded []byte) Result {
	if len(a.Allow) == 0 {
		return failure(stepOrder, errors.New("the server takes no orders; start it with --mesh-allow CIDR"))
	}
	o, err := parseOrder(encoded)
	if err != nil {
		return failure(stepOrder, err)
	} else if o.Target == "" {
		return Result{OK: true}
	}
	defer a.running.Add(-1)
	if a.running.Add(1) > maxOrders {
		return failure(stepOrder, fmt.Errorf("the server is busy with %d other orders; run one mesh at a time", maxOrders))
	}

	addrs, port, err := lookUp(ctx, o)
	if err != nil {
		return failure(ping.StepName, err)
	}
	allowed := slices.IndexFunc(addrs, a.allows)
	if allowed < 0 {
		return failure(stepOrder, fmt.Errorf("%s is outside the sender's --mesh-allow", o.Target))
	}
	// The address is dialled and not the name, which a second look-up could turn into another.
	target := netip.AddrPortFrom(addrs[allowed].Unmap(), port)
	report, err := ping.Run(ctx, a.Config, a.Stack, target.String(), o.plan())
	if err != nil {
		return failure(stepOrder, err)
	}
	if step, failed := report.Failure(); failed {
		return Result{FailedStep: step.Name, Error: step.Detail, Figures: report.Figures}
	}
	return Result{OK: true, Figures: report.Figures}
}

func lookUp(ctx context.Context, o order) (addrs []netip.Addr, port uint16, err error) {
	host, port, err := ping.SplitAddr(o.Target)
	if err != nil {
		return nil, 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, o.Timeout)
	defer cancel()
	addrs, err = net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	return addrs, port, err
}

// allows refuses 0.0.0.0 and :: in any range, because to dial them is to dial loopback.
func (a *Agent) allows(addr netip.Addr) bool {
	addr = addr.Unmap()
	return !addr.IsUnspecified() && slices.ContainsFunc(a.Allow, func(p netip.Prefix) bool { return p.Contains(addr) })
}
