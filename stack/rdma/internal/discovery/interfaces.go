package discovery

import (
	"bytes"
	"cmp"
	"net"
	"net/netip"
	"strconv"
)

// A netInterface is a network interface. It tells which IP addresses lead to an
// InfiniBand or iWARP port, whose GIDs hold none.
type netInterface struct {
	name     string
	hardware net.HardwareAddr // on IPoIB: flags, a queue pair number, then the port's GID (RFC 4391, 9.1.1)
	ips      []netip.Addr
	pkey     uint16 // on IPoIB
}

const (
	macLen       = 6
	ipoibAddrLen = 20
)

// listInterfaces returns what it can: without it a port is still usable by name.
func listInterfaces() []netInterface {
	var found []netInterface
	interfaces, _ := net.Interfaces()
	for _, candidate := range interfaces {
		pkey, _ := strconv.ParseUint(attribute("/sys/class/net", candidate.Name, "pkey"), 0, 16)
		link := netInterface{name: candidate.Name, hardware: candidate.HardwareAddr, pkey: uint16(pkey)}
		addrs, _ := candidate.Addrs()
		for _, addr := range addrs {
			if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
				link.ips = append(link.ips, prefix.Addr())
			}
		}
		found = append(found, link)
	}
	return found
}

// leadsTo matches IPoIB on the port's GUID. rdmamap matches on the node's, which
// differs on every port but the first, and on some devices on that too.
func (link netInterface) leadsTo(g *GID) bool {
	if g.Type == TypeIWARP {
		return bytes.Equal(link.hardware, g.Value.AsSlice()[:macLen])
	}
	port := guid(g.Value)
	return len(link.hardware) == ipoibAddrLen && bytes.HasSuffix(link.hardware, port[:])
}

// attach gives g the addresses of the interfaces that lead to it.
func (g *GID) attach(links []netInterface) {
	g.PKeys = map[netip.Addr]uint16{}
	for _, link := range links {
		if !link.leadsTo(g) {
			continue
		}
		g.Netdev = cmp.Or(g.Netdev, link.name)
		for _, ip := range link.ips {
			g.IPs, g.PKeys[ip] = append(g.IPs, ip), link.pkey
		}
	}
}
