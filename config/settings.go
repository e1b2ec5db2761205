package config

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/asyncmsgr/msgr/admin"
	"github.com/asyncmsgr/msgr/internal/hostname"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack/mtls"
	"github.com/asyncmsgr/msgr/stack/posix"
	"github.com/asyncmsgr/msgr/stack/rdma"
	"github.com/asyncmsgr/msgr/stack/router"
)

// settings has a typed field for each option. It reuses other packages' option
// structs, but here a zero means what the option's help says, not "use the default".
// The methods that return those structs convert between the two.
type settings struct {
	// The program's own.
	stacks map[string]StackFunc
	own    []ownOption

	stackType, nextStackType string
	publicAddr, bindAddr     string
	bindBeforeConnect        bool
	routers                  []string
	rails                    []rail
	bindIPv4, bindIPv6       bool
	dialFrom                 netip.Addr
	monHost, monHostOverride string
	keyring, key, keyFile    string
	routerNeedsKey           bool
	adminSocket              string
	metricsListen            string
	rdmaType                 string
	routerListen             string
	noDelay, dataCRC         bool

	admin     admin.Options
	messenger messenger.Options
	policy    messenger.Policy
	posix     posix.Options
	rdma      rdma.Options
	router    router.Options
	tls       mtls.Files
	rpc       rpcSettings
}

// rpcSettings are read by package rpcconfig, through Values. This package must not import gRPC.
type rpcSettings struct {
	target                              []string
	maxRecv, maxSend                    int
	maxCalls, maxCallsPerPeer, maxBytes int
}

func defaultSettings(stacks map[string]StackFunc, own *pflag.FlagSet) *settings {
	s := &settings{
		stacks: stacks, own: ownOptions(own), bindIPv4: true, bindIPv6: true, stackType: posixStack, rdmaType: "ib", noDelay: true, dataCRC: true,
		admin: admin.Options{Mode: 0o600},
		messenger: messenger.Options{
			HandshakeTimeout: 10 * time.Second, MaxHandshakes: 1024, MaxConns: 65536,
			TotalSendBytes: 1 << 30, TotalRecvBytes: 1 << 30,
			InitialBackoff: 20 * time.Millisecond, MaxBackoff: 5 * time.Second,
			ShareStalls: messenger.ShareTrusted,
			Faults:      messenger.Faults{DelayMax: time.Second},
		},
		policy: messenger.Policy{
			MaxMessage: 256 << 20, SendBytes: 16 << 20, RecvBytes: 16 << 20,
			StallTimeout: 30 * time.Second, Keepalive: 10 * time.Second, SessionTimeout: 2 * time.Minute,
		},
		posix:  posix.Options{Polling: 200 * time.Microsecond},
		router: router.Options{Buffers: 1024, BufferSize: 256 << 10, MaxStreams: 16384},
		rpc:    rpcSettings{maxRecv: 4 << 20, maxCalls: 65536, maxCallsPerPeer: 4096, maxBytes: 1 << 30},
	}
	s.rdma, _ = rdma.Options{}.Effective()               // the defaults are valid
	s.rdma.PeerCreditsHiw, s.rdma.ConcurrentSends = 0, 0 // they follow peer_credits
	s.rdma.Workers, s.rdma.Logger = 0, nil
	return s
}

// complete fills in the options whose defaults follow from others, and checks
// those that must agree.
func (s *settings) complete() error {
	s.completeSecurity()
	if host, anyPort := cutAnyPort(s.bindAddr); anyPort {
		if _, port, err := net.SplitHostPort(s.publicAddr); err == nil {
			s.bindAddr = net.JoinHostPort(host, port)
		}
	}
	effective, err := s.rdmaOptions().Effective()
	errs := []error{err, s.checkTLS(), s.findDialFrom()}
	s.router.PeerBufferCredits = cmp.Or(s.router.PeerBufferCredits, min(effective.PeerCredits, s.router.Buffers))
	if s.router.PeerBufferCredits > s.router.Buffers {
		errs = append(errs, fmt.Errorf("ms_router_peer_buffer_credits is %d, more than the pool of ms_router_buffers, %d",
			s.router.PeerBufferCredits, s.router.Buffers))
	}
	return errors.Join(errs...)
}

func cutAnyPort(addr string) (host string, found bool) {
	host, port, err := net.SplitHostPort(addr)
	return host, err == nil && port == "0"
}

func (s *settings) listenAddr() string { return cmp.Or(s.bindAddr, s.publicAddr) }

// findDialFrom picks among a name's addresses as a listener does.
func (s *settings) findDialFrom() error {
	if !s.bindBeforeConnect || s.listenAddr() == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), s.messenger.HandshakeTimeout)
	defer cancel()
	found, err := hostname.Lookup(ctx, s.listenAddr())
	if err != nil {
		return fmt.Errorf("ms_bind_before_connect needs an IP address to listen on, or a name that has one: %w", err)
	}
	isBest := func(a netip.AddrPort) bool { return a.Addr().Is4() == s.bindIPv4 }
	s.dialFrom = found[max(slices.IndexFunc(found, isBest), 0)].Addr()
	return nil
}

// off is how the stacks' options say "never".
const off = -1

func (s *settings) posixOptions() posix.Options {
	o := s.posix
	o.Nagle, o.Polling, o.LocalAddr = !s.noDelay, cmp.Or(o.Polling, off), s.dialFrom
	o.NoIPv4, o.NoIPv6 = !s.bindIPv4, !s.bindIPv6
	return o
}

func (s *settings) rdmaOptions() rdma.Options {
	o := s.rdma
	o.Polling, o.Keepalive, o.PeerTimeout = cmp.Or(o.Polling, off), cmp.Or(o.Keepalive, off), cmp.Or(o.PeerTimeout, off)
	o.CM = o.CM || s.rdmaType == "iwarp"
	o.ReceiveBuffers = cmp.Or(o.ReceiveBuffers, manyItems)
	o.HandshakeTimeout, o.LocalAddr = s.messenger.HandshakeTimeout, s.dialFrom
	o.NoIPv4, o.NoIPv6 = !s.bindIPv4, !s.bindIPv6
	return o
}

// inEffect is values, with the credits as the RDMA stack adjusts them. The
// stack itself is given what was asked, so that it logs the adjustment.
func (s *settings) inEffect() map[string]string {
	held, _ := s.rdmaOptions().Effective() // complete has checked them
	shown := *s
	shown.rdma.PeerCredits, shown.rdma.PeerCreditsHiw, shown.rdma.ConcurrentSends = held.PeerCredits, held.PeerCreditsHiw, held.ConcurrentSends
	return shown.values()
}

// withLimits fills the zero fields of a program's Policy.
func (s *settings) withLimits(p messenger.Policy) messenger.Policy {
	p.MaxMessage = cmp.Or(p.MaxMessage, s.policy.MaxMessage)
	p.SendBytes = cmp.Or(p.SendBytes, s.policy.SendBytes)
	p.RecvBytes = cmp.Or(p.RecvBytes, s.policy.RecvBytes)
	p.StallTimeout = cmp.Or(p.StallTimeout, s.policy.StallTimeout)
	p.Keepalive = cmp.Or(p.Keepalive, s.policy.Keepalive)
	p.SessionTimeout = cmp.Or(p.SessionTimeout, s.policy.SessionTimeout)
	return p
}
