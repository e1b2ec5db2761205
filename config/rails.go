package config

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"strings"

	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rails"
)

// A rail is one word of ms_rails. A subnet that it does not give is looked up at
// the start, so that a file can be read on another host than its own.
type rail struct {
	ip     netip.Addr
	subnet netip.Prefix
}

func parseRail(word string) (r rail, err error) {
	if strings.Contains(word, "/") {
		r.subnet, err = netip.ParsePrefix(word)
		r.ip = r.subnet.Addr()
	} else {
		r.ip, err = netip.ParseAddr(strings.Trim(word, "[]"))
	}
	if err != nil || r.ip.Zone() != "" {
		return rail{}, errors.New("use an IP address of this host with no port, such as 10.1.0.5 or 10.1.0.5/24")
	}
	return r, nil
}

func (r rail) String() string {
	if r.subnet.IsValid() {
		return r.subnet.String()
	}
	return r.ip.String()
}

// newStripedStack is newStack with ms_rails on top. direct is the stack under the rails.
func (s *settings) newStripedStack(counters *perfcounters.Registry, logger *slog.Logger) (direct, top stack.Stack, err error) {
	o := rails.Options{HandshakeTimeout: s.messenger.HandshakeTimeout, MaxHandshakes: s.messenger.MaxHandshakes, Counters: counters, Logger: logger}
	for _, r := range s.rails {
		if !r.subnet.IsValid() {
			if r.subnet, err = rails.Subnet(r.ip); err != nil {
				return nil, nil, fmt.Errorf("config: ms_rails: %w", err)
			}
		}
		o.Rails = append(o.Rails, r.subnet)
	}
	if direct, err = s.newStack(s.stackType, counters, logger); err != nil || len(o.Rails) == 0 {
		return direct, direct, err
	}
	if top, err = rails.New(direct, o); err != nil {
		return nil, nil, errors.Join(fmt.Errorf("config: ms_rails: %w", err), direct.Close())
	}
	return direct, top, nil
}
