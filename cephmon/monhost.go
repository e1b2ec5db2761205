package cephmon

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const (
	portV1 = "6789"
	portV2 = "3300"
)

// ParseMonHost parses a value of Ceph's mon_host option, and returns its msgr2 addresses
// as HOST:PORT, ready for [Dial]. It skips "v1:" entries. An entry with no port gets port
// 3300, and so does one with msgr1's port 6789 and no "v2:" prefix. It fails if an entry
// is malformed, or no address is left.
func ParseMonHost(value string) ([]string, error) {
	var addrs []string
	for _, entry := range strings.FieldsFunc(value, func(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) }) {
		addr, err := parseMonitor(entry)
		if err != nil {
			return nil, err
		}
		if addr != "" && !slices.Contains(addrs, addr) {
			addrs = append(addrs, addr)
		}
	}
	if len(addrs) == 0 {
		return nil, fmt.Errorf("cephmon: mon_host %q has no msgr2 address, and msgr1 is not spoken; list the monitors as v2:HOST:3300", value)
	}
	return addrs, nil
}

// parseMonitor returns "" for an entry to skip.
func parseMonitor(entry string) (string, error) {
	text := trimListBrackets(strings.ToLower(entry))
	if text == "" || strings.HasPrefix(text, "v1:") {
		return "", nil
	}
	text, marked := strings.CutPrefix(text, "v2:")
	text, _, _ = strings.Cut(strings.TrimPrefix(text, "any:"), "/") // a monitor's nonce is 0
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host, port = strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"), portV2
	}
	if port == "0" || port == portV1 && !marked {
		port = portV2
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || !isIP(host) && !isHostName(host) {
		return "", fmt.Errorf("cephmon: %q in mon_host is not an address; write HOST, HOST:PORT or v2:HOST:PORT", entry)
	}
	return net.JoinHostPort(host, port), nil
}

// trimListBrackets removes the brackets around one monitor's addresses, and
// leaves those around an IPv6 address.
func trimListBrackets(entry string) string {
	if rest, opened := strings.CutPrefix(entry, "["); opened {
		if inside, _, _ := strings.Cut(rest, "]"); !isIP(inside) || !strings.Contains(inside, ":") {
			entry = rest
		}
	}
	if strings.Count(entry, "]") > strings.Count(entry, "[") {
		entry = strings.TrimSuffix(entry, "]")
	}
	return entry
}

func isIP(s string) bool {
	ip, err := netip.ParseAddr(s)
	return err == nil && ip.Zone() == ""
}

func isHostName(s string) bool {
	return s != "" && strings.Trim(s, "abcdefghijklmnopqrstuvwxyz0123456789.-_") == ""
}
