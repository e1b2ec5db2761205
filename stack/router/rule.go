package router

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// A Rule is one entry of an allow-list. The zero Rule allows nothing.
type Rule struct {
	network netip.Prefix
	ports   []portRange // none means all
}

type portRange struct{ first, last uint16 }

// ParseRule reads CIDR[:PORTS], such as "10.1.0.0/16", "fd00::/8:6789" or
// "10.1.0.0/16:3300,6800-7300". One address may stand for the CIDR, in
// brackets if it is IPv6 and has ports.
func ParseRule(text string) (Rule, error) {
	rule, err := parseRule(strings.TrimSpace(text))
	if err != nil {
		return Rule{}, fmt.Errorf("router: allow %q: %w; write CIDR[:PORTS], such as 10.1.0.0/16:3300,6800-7300", text, err)
	}
	return rule, nil
}

func parseRule(text string) (rule Rule, err error) {
	network, ports, hasPorts := text, "", false
	if _, err := netip.ParseAddr(text); err != nil {
		// A colon before a slash or a closing bracket belongs to the address.
		if i := strings.LastIndex(text, ":"); i > strings.LastIndexAny(text, "/]") {
			network, ports, hasPorts = text[:i], text[i+1:], true
		}
	}
	if rule.network, err = parseNetwork(strings.NewReplacer("[", "", "]", "").Replace(network)); err != nil {
		return Rule{}, err
	}
	if !hasPorts {
		return rule, nil
	}
	for part := range strings.SplitSeq(ports, ",") {
		from, to, isRange := strings.Cut(part, "-")
		if !isRange {
			to = from
		}
		first, last := parsePort(from), parsePort(to)
		if first == 0 || last < first {
			return Rule{}, fmt.Errorf("%q is not a port from 1 to 65535 or a rising range of them", part)
		}
		rule.ports = append(rule.ports, portRange{first, last})
	}
	return rule, nil
}

func parseNetwork(text string) (netip.Prefix, error) {
	if ip, err := netip.ParseAddr(text); err == nil {
		text += "/" + strconv.Itoa(ip.BitLen())
	}
	network, err := netip.ParsePrefix(text)
	if err != nil {
		return network, fmt.Errorf("%q is not an IP address or network", text)
	}
	if network.Addr().Is4In6() {
		return network, errors.New("an IPv4 network in IPv6 form would match nothing")
	}
	return network.Masked(), nil
}

// parsePort returns 0 unless text is a port.
func parsePort(text string) uint16 {
	port, err := strconv.ParseUint(strings.TrimSpace(text), 10, 16)
	if err != nil {
		return 0
	}
	return uint16(port)
}

// String returns the Rule as ParseRule reads it.
func (r Rule) String() string {
	text, separator := r.network.String(), ":"
	for _, p := range r.ports {
		text += separator + strconv.Itoa(int(p.first))
		if p.last != p.first {
			text += "-" + strconv.Itoa(int(p.last))
		}
		separator = ","
	}
	return text
}

func (r Rule) allows(addr netip.AddrPort) bool {
	// Dialling the unspecified address reaches the router's own host.
	if addr.Addr().IsUnspecified() || !r.network.Contains(addr.Addr()) {
		return false
	}
	return r.ports == nil || slices.ContainsFunc(r.ports, func(p portRange) bool {
		return p.first <= addr.Port() && addr.Port() <= p.last
	})
}
