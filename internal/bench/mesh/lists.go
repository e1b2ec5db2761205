package mesh

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"unicode"

	"github.com/asyncmsgr/msgr/internal/ping"
)

// maxHosts make 65,280 pairs.
const maxHosts = 256

// items splits the values of a flag at commas and white space.
func items(lists []string) []string {
	return strings.FieldsFunc(strings.Join(lists, ","), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// ParseHosts reads lists of HOST:PORT. It keeps each host once, as it was first given.
func ParseHosts(lists []string) (hosts []string, err error) {
	seen := map[string]bool{}
	for _, item := range items(lists) {
		host, port, err := ping.SplitAddr(item)
		if err != nil {
			return nil, err
		}
		if ip, err := netip.ParseAddr(host); err == nil {
			host = ip.Unmap().String()
		}
		if key := net.JoinHostPort(strings.ToLower(host), strconv.Itoa(int(port))); !seen[key] {
			seen[key], hosts = true, append(hosts, item)
		}
		if len(hosts) > maxHosts {
			return nil, fmt.Errorf("the limit is %d hosts; test them in groups", maxHosts)
		}
	}
	if len(hosts) < 2 {
		return nil, errors.New("give two or more different servers, such as node1:6800,node2:6800")
	}
	return hosts, nil
}

// ParseRanges reads lists of CIDR ranges. A bare address is a range of one.
func ParseRanges(lists []string) (ranges []netip.Prefix, err error) {
	const example = "such as 192.0.2.0/24 or 2001:db8::/64"
	for _, item := range items(lists) {
		prefix, err := netip.ParsePrefix(item)
		if ip, ipErr := netip.ParseAddr(item); ipErr == nil && ip.Zone() == "" {
			prefix, err = ip.Prefix(ip.BitLen())
		}
		if err != nil || prefix.Addr().Is4In6() {
			return nil, fmt.Errorf("%.80q is not a range of addresses, %s", item, example)
		}
		ranges = append(ranges, prefix)
	}
	if len(lists) > 0 && len(ranges) == 0 {
		return nil, errors.New("give a range of addresses, " + example)
	}
	return ranges, nil
}
