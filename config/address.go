package config

import (
	"errors"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/asyncmsgr/msgr/stack/router"
)

func hostPort(field *string) value {
	return bind(field, "address", "HOST:PORT", func(s string) (string, error) {
		if s == "" {
			return "", nil
		}
		return parseHostPort(s)
	}, verbatim)
}

var hostName = regexp.MustCompile(`^[\w.-]*$`)

func parseHostPort(s string) (string, error) {
	host, port, splitErr := net.SplitHostPort(s)
	_, portErr := strconv.ParseUint(port, 10, 16)
	_, ipErr := netip.ParseAddr(host)
	if splitErr != nil || portErr != nil || ipErr != nil && !hostName.MatchString(host) {
		return "", errors.New("write HOST:PORT, with an IPv6 address in brackets")
	}
	return s, nil
}

// cephAddress also takes a host alone, which means any free port, and Ceph's
// v2:IP:PORT/NONCE, alone or in a list. A path or a URL is left for a
// program's own stack to judge.
func cephAddress(field *string) value {
	return bind(field, "address", "HOST[:PORT]", parseCephAddress, verbatim)
}

var msgr2Address = regexp.MustCompile(`(?i)(?:^|[\[, ])(?:v2|any):(\[[^\]]*\][^\], /]*|[^\], /]+)`)

func parseCephAddress(s string) (string, error) {
	if s == "" || strings.HasPrefix(s, "/") || strings.HasPrefix(s, "@") || strings.Contains(s, "://") {
		return s, nil
	}
	if match := msgr2Address.FindStringSubmatch(s); match != nil {
		s = match[1]
	} else if strings.HasPrefix(strings.ToLower(strings.TrimPrefix(s, "[")), "v1:") {
		return "", errors.New("msgr1 is not spoken; give a v2 address")
	}
	s = strings.TrimSuffix(s, "/0")
	if _, _, err := net.SplitHostPort(s); err != nil {
		s = net.JoinHostPort(strings.Trim(s, "[]"), "0")
	}
	return parseHostPort(s)
}

// allowList has spaces between its rules, since a rule may have commas.
func allowList(field *[]router.Rule) value {
	parseRule := func(s string) (router.Rule, error) { return router.ParseRule(strings.TrimSuffix(s, ",")) }
	return bind(field, "list", "CIDR[:PORTS]",
		func(s string) ([]router.Rule, error) { return parseEach(strings.Fields(s), parseRule) },
		func(rules []router.Rule) string { return join(rules, router.Rule.String, " ") })
}
