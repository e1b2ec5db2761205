package router

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A Rule is one entry of an allow-list: a network or host name, and optionally a set
// of ports. Create one with [ParseRule]. The zero Rule allows nothing.
type Rule struct {
	network netip.Prefix
	name    string      // in place of network
	ports   []portRange // none means all
}

type portRange struct{ first, last uint16 }

// ParseRule parses a rule of the form CIDR[:PORTS], such as "10.1.0.0/16",
// "fd00::/8:6789" or "10.1.0.0/16:3300,6800-7300". A rule without ports allows all
// ports.
//
// A single IP address may replace the CIDR; put an IPv6 address in brackets if ports
// follow. A host name may also replace it, provided that the name contains a dot or is
// followed by ports. The router resolves the name at each dial.
func ParseRule(text string) (Rule, error) {
	rule, err := parseRule(strings.TrimSpace(text))
	if err != nil {
		return Rule{}, fmt.Errorf("router: allow %q: %w; write CIDR[:PORTS], such as 10.1.0.0/16:3300,6800-7300", text, err)
	}
	return rule, nil
}

// The last label must begin with a letter, so that a typo such as 10.1.0 is not taken
// for a name.
var namePattern = regexp.MustCompile(`^([\w-]+\.)*[a-zA-Z][\w-]*\.?$`)

func parseRule(text string) (rule Rule, err error) {
	network, ports, hasPorts := text, "", false
	if _, err := netip.ParseAddr(text); err != nil {
		// A colon before a slash or a closing bracket belongs to the address.
		if i := strings.LastIndex(text, ":"); i > strings.LastIndexAny(text, "/]") {
			network, ports, hasPorts = text[:i], text[i+1:], true
		}
	}
	if namePattern.MatchString(network) && (hasPorts || strings.Contains(network, ".")) { // a bare word may be meant as "all"
		rule.name = strings.ToLower(network)
	} else if rule.network, err = parseNetwork(strings.NewReplacer("[", "", "]", "").Replace(network)); err != nil {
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
		return network, fmt.Errorf("%q is not an IP address or network, nor a host name", text)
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

// String formats the Rule in the syntax that [ParseRule] accepts.
func (r Rule) String() string {
	text, separator := cmp.Or(r.name, r.network.String()), ":"
	for _, p := range r.ports {
		text += separator + strconv.Itoa(int(p.first))
		if p.last != p.first {
			text += "-" + strconv.Itoa(int(p.last))
		}
		separator = ","
	}
	return text
}

// resolveRules replaces each name that allows port by its addresses. One that has none allows nothing.
func resolveRules(ctx context.Context, rules []Rule, port uint16) (resolved []Rule) {
	for _, r := range rules {
		if r.name == "" {
			resolved = append(resolved, r)
		} else if r.allowsPort(port) {
			ips, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", r.name)
			for _, ip := range ips {
				resolved = append(resolved, Rule{network: netip.PrefixFrom(ip.Unmap(), ip.Unmap().BitLen())})
			}
		}
	}
	return resolved
}

func (r Rule) allows(addr netip.AddrPort) bool {
	// Dialling the unspecified address reaches the router's own host.
	return !addr.Addr().IsUnspecified() && r.network.Contains(addr.Addr()) && r.allowsPort(addr.Port())
}

func (r Rule) allowsPort(port uint16) bool {
	return r.ports == nil || slices.ContainsFunc(r.ports, func(p portRange) bool { return p.first <= port && port <= p.last })
}
