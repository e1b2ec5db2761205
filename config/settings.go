package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/asyncmsgr/msgr/admin"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack/posix"
	"github.com/asyncmsgr/msgr/stack/rdma"
	"github.com/asyncmsgr/msgr/stack/router"
)

// settings has a typed field for each option. In the other packages' structs a
// zero means what the option's help says, not "the default"; the methods that
// hand them out translate.
type settings struct {
	stacks map[string]StackFunc // the program's own

	stackType, nextStackType string
	publicAddr, bindAddr     string
	bindBeforeConnect        bool
	routers                  []string
	monHost, keyring         string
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
}

func defaultSettings(stacks map[string]StackFunc) *settings {
	s := &settings{
		stacks: stacks, stackType: posixStack, rdmaType: "ib", noDelay: true, dataCRC: true,
		admin: admin.Options{Mode: 0o600},
		messenger: messenger.Options{
			HandshakeTimeout: 10 * time.Second, MaxHandshakes: 1024, MaxConns: 65536,
			TotalSendBytes: 1 << 30, TotalRecvBytes: 1 << 30,
			InitialBackoff: 20 * time.Millisecond, MaxBackoff: 5 * time.Second,
			Faults: messenger.Faults{DelayMax: time.Second},
		},
		policy: messenger.Policy{
			MaxMessage: 256 << 20, SendBytes: 16 << 20, RecvBytes: 16 << 20,
			StallTimeout: 30 * time.Second, Keepalive: 10 * time.Second, SessionTimeout: 2 * time.Minute,
		},
		posix:  posix.Options{Polling: 200 * time.Microsecond},
		router: router.Options{Buffers: 1024, BufferSize: 256 << 10, MaxStreams: 16384},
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
	errs := []error{err}
	s.router.PeerBufferCredits = cmp.Or(s.router.PeerBufferCredits, min(effective.PeerCredits, s.router.Buffers))
	if s.router.PeerBufferCredits > s.router.Buffers {
		errs = append(errs, fmt.Errorf("ms_router_peer_buffer_credits is %d, more than the pool of ms_router_buffers, %d",
			s.router.PeerBufferCredits, s.router.Buffers))
	}
	if s.bindBeforeConnect && s.listenAddr() != "" && !s.dialFrom().IsValid() {
		errs = append(errs, fmt.Errorf("ms_bind_before_connect needs an IP address to listen on, not %q", s.listenAddr()))
	}
	return errors.Join(errs...)
}

func cutAnyPort(addr string) (host string, found bool) {
	host, port, err := net.SplitHostPort(addr)
	return host, err == nil && port == "0"
}

func (s *settings) listenAddr() string { return cmp.Or(s.bindAddr, s.publicAddr) }

func (s *settings) dialFrom() netip.Addr {
	if !s.bindBeforeConnect {
		return netip.Addr{}
	}
	addr, _ := netip.ParseAddrPort(s.listenAddr()) // complete refuses any other kind of address
	return addr.Addr()
}

// off is how the stacks' options say "never".
const off = -1

func (s *settings) posixOptions() posix.Options {
	o := s.posix
	o.Nagle, o.Polling, o.LocalAddr = !s.noDelay, cmp.Or(o.Polling, off), s.dialFrom()
	return o
}

func (s *settings) rdmaOptions() rdma.Options {
	o := s.rdma
	o.Polling, o.Keepalive, o.PeerTimeout = cmp.Or(o.Polling, off), cmp.Or(o.Keepalive, off), cmp.Or(o.PeerTimeout, off)
	o.CM = o.CM || s.rdmaType == "iwarp"
	o.ReceiveBuffers = cmp.Or(o.ReceiveBuffers, manyItems)
	o.HandshakeTimeout, o.LocalAddr = s.messenger.HandshakeTimeout, s.dialFrom()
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
