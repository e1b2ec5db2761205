package balance

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// ParseTarget splits a list of HOST:PORT. With anyForm, it also takes addresses
// of other forms, which a stack of the program's own may understand.
func ParseTarget(target string, anyForm bool) (endpoints []string, err error) {
	for endpoint := range strings.SplitSeq(target, ",") {
		endpoint = strings.TrimSpace(endpoint)
		if err := checkEndpoint(endpoint, anyForm); err != nil {
			return nil, fmt.Errorf("the target %.200q: %w; give HOST:PORT, or several with commas between", target, err)
		}
		if !slices.Contains(endpoints, endpoint) {
			endpoints = append(endpoints, endpoint)
		}
	}
	return endpoints, nil
}

func checkEndpoint(endpoint string, anyForm bool) error {
	if endpoint == "" {
		return errors.New("an address is empty")
	}
	if strings.Contains(endpoint, "://") {
		return errors.New("gRPC's resolvers are not used, so it takes no scheme")
	}
	_, port, err := net.SplitHostPort(endpoint)
	if err != nil {
		if anyForm {
			return nil
		}
		return err
	}
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return fmt.Errorf("the port %.20q is not a number from 1 to 65535", port)
	}
	return nil
}

// splitName reports whether an endpoint has a host that must be resolved.
func splitName(endpoint string) (host, port string, isName bool) {
	host, port, err := net.SplitHostPort(endpoint)
	if err != nil || host == "" {
		return "", "", false
	}
	_, err = netip.ParseAddr(host)
	return host, port, err != nil
}
