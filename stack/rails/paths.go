package rails

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/asyncmsgr/msgr/stack/rails/internal/wire"
)

// Subnet returns ip with the prefix length that it has on this host's interface.
func Subnet(ip netip.Addr) (netip.Prefix, error) {
	addrs, err := net.InterfaceAddrs()
	if err != nil {
		return netip.Prefix{}, fmt.Errorf("rails: %w", err)
	}
	var all []netip.Prefix
	for _, a := range addrs {
		p, err := netip.ParsePrefix(a.String())
		if err != nil {
			continue
		}
		if all = append(all, p); p.Addr() == ip || ip.IsLoopback() && p.Contains(ip) {
			return netip.PrefixFrom(ip, p.Bits()), nil
		}
	}
	return netip.Prefix{}, fmt.Errorf("rails: %v is not an address of this host, which has %v; to start without it, write it as ADDRESS/BITS", ip, all)
}

func checkRails(rails []netip.Prefix) error {
	if len(rails) == 0 || len(rails) > wire.MaxRails {
		return fmt.Errorf("there are %d rails; list from 1 to %d addresses", len(rails), wire.MaxRails)
	}
	for i, rail := range rails {
		switch ip := rail.Addr(); {
		case !rail.IsValid():
			return errors.New("a rail has no address, or no length of its subnet")
		case ip.IsUnspecified() || ip.IsMulticast() || ip.Is4In6() || ip.Is6() && ip.IsLinkLocalUnicast():
			return fmt.Errorf("%v cannot be a rail; use an interface's own address, and for IPv6 not the link-local one", ip)
		case isRail(rails[:i], ip):
			return fmt.Errorf("the rail %v is listed twice", ip)
		}
	}
	return nil
}

func isRail(rails []netip.Prefix, ip netip.Addr) bool {
	return slices.ContainsFunc(rails, func(p netip.Prefix) bool { return p.Addr() == ip })
}

// railTo returns the first of rails whose subnet has ip, or the zero Addr.
func railTo(rails []netip.Prefix, ip netip.Addr) netip.Addr {
	for _, rail := range rails {
		if rail.Contains(ip) {
			return rail.Addr()
		}
	}
	return netip.Addr{}
}

// A path is the dialer's address and the listener's.
type path struct {
	from netip.Addr
	to   netip.AddrPort
}

// pair returns dialled, followed by the fewest paths that use every address that
// shares a subnet with the other side. It also reports whether dialled is a spare,
// meaning that it is not a path between two rails.
func pair(rails []netip.Prefix, endpoints []netip.AddrPort, dialled path) (paths []path, spare bool) {
	var possible []path
	for _, rail := range rails {
		for _, to := range endpoints {
			if rail.Contains(to.Addr()) {
				possible = append(possible, path{rail.Addr(), to})
			}
		}
	}
	paths, spare = []path{dialled}, !slices.Contains(possible, dialled)
	fromUses, toUses := map[netip.Addr]int{}, map[netip.AddrPort]int{}
	if !spare {
		fromUses[dialled.from], toUses[dialled.to] = 1, 1
	}
	for len(paths) < wire.MaxRails {
		possible = slices.DeleteFunc(possible, func(p path) bool { return fromUses[p.from] > 0 && toUses[p.to] > 0 })
		if len(possible) == 0 {
			break
		}
		next := slices.MinFunc(possible, func(a, b path) int { return fromUses[a.from] + toUses[a.to] - fromUses[b.from] - toUses[b.to] })
		paths = append(paths, next)
		fromUses[next.from]++
		toUses[next.to]++
	}
	return paths, spare
}
