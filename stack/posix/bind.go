package posix

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/asyncmsgr/msgr/internal/hostname"
)

// bind listens on addr, within the families that the options leave.
func (s *Stack) bind(ctx context.Context, addr string) (net.Listener, error) {
	config := net.ListenConfig{Control: s.prepare}
	config.SetMultipathTCP(false) // on by default, and it lacks some socket options
	o := &s.options

	if hostname.IsName(addr) {
		found, err := hostname.Lookup(ctx, addr)
		found = slices.DeleteFunc(found, func(a netip.AddrPort) bool { return a.Addr().Is4() && o.NoIPv4 || a.Addr().Is6() && o.NoIPv6 })
		slices.SortStableFunc(found, func(a, b netip.AddrPort) int { return a.Addr().BitLen() - b.Addr().BitLen() })
		for _, one := range found {
			var l net.Listener
			l, err = config.Listen(ctx, "tcp", one.String())
			if !errors.Is(err, syscall.EADDRNOTAVAIL) && !errors.Is(err, syscall.EAFNOSUPPORT) {
				return l, err
			}
		}
		return nil, cmp.Or(err, errNoFamily)
	}

	host, port, err := net.SplitHostPort(addr)
	ip, _ := netip.ParseAddr(host) // an empty host has none
	switch wildcard := err == nil && (host == "" || ip.IsUnspecified()); {
	case wildcard && o.NoIPv4 && o.NoIPv6:
		return nil, errNoFamily
	case wildcard && o.NoIPv6:
		return config.Listen(ctx, "tcp4", ":"+port)
	case wildcard && o.NoIPv4:
		return config.Listen(ctx, "tcp6", ":"+port)
	}
	return config.Listen(ctx, "tcp", addr)
}

var errNoFamily = errors.New("ms_bind_ipv4 and ms_bind_ipv6 (Options.NoIPv4, NoIPv6) rule out every address to listen on")
