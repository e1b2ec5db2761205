package ping

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/asyncmsgr/msgr/internal/dialfrom"
	"github.com/asyncmsgr/msgr/stack"
)

func railsOf(status stack.Status) []stack.RailInfo {
	if status.Rails == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(status.Rails.Rails), func(r stack.RailInfo) bool { return r.Subnet == "" })
}

// railNames returns names that all hosts of a fabric agree on: the subnet, and a number from its second rail on.
func railNames(status stack.Status) (names []string) {
	count := map[string]int{}
	for _, r := range railsOf(status) {
		name := r.Subnet
		if count[r.Subnet]++; count[r.Subnet] > 1 {
			name += fmt.Sprint("#", count[r.Subnet])
		}
		names = append(names, name)
	}
	return names
}

// redialOnRail replaces a striped socket with one that has only w's rail, so that the others cannot cover for it.
func (w *watchedStack) redialOnRail(ctx context.Context, addr string, striped stack.Socket) (stack.Socket, error) {
	status := striped.Status()
	striped.Close()
	i := slices.Index(railNames(status), w.rail)
	if i < 0 {
		return nil, fmt.Errorf("ms_rails gives these two hosts no rail in %s", w.rail)
	}
	rail := railsOf(status)[i]
	return w.Stack.Dial(dialfrom.OnRail(ctx, netip.MustParseAddr(rail.Local), netip.MustParseAddrPort(rail.Remote)), addr)
}
