// Package hostname tries each address of a host name in turn, retrying not just the
// TCP connect but as much of the connection's set-up as the caller chooses.
//
// The name is passed down through the stacks unchanged, because TLS verifies it and a
// router resolves it remotely. [Each] puts the state of the search in the context. The
// stack that finally dials TCP calls [Pick], which resolves the name once and returns
// the address to try on this attempt.
package hostname

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"
)

// A Search is one call of Each.
type Search struct {
	Addr string // HOST:PORT; anything else is tried once

	// Patience limits the time for each address but the last, and defaults to 3 s. An
	// address gets less if the context's deadline would leave too little for the
	// others.
	Patience time.Duration

	// Known, if it is among the name's addresses, is the only one tried.
	Known netip.AddrPort

	found   []netip.AddrPort // nil until a stack asks
	current int
	abandon context.CancelCauseFunc
	timer   *time.Timer
}

type searchKey struct{}

func searchFor(ctx context.Context, addr string) *Search {
	if s, ok := ctx.Value(searchKey{}).(*Search); ok && s.Addr == addr {
		return s
	}
	return nil
}

// Each calls try once for each address of s.Addr, until it succeeds. try must dial
// s.Addr with the context that it is given, from one goroutine at a time. Inside
// another search for the same name, Each tries only that search's current address.
func Each(ctx context.Context, s Search, try func(context.Context) error) error {
	if searchFor(ctx, s.Addr) != nil {
		return try(ctx)
	}
	var failures error
	for ; ; s.current++ {
		err := s.attempt(ctx, try)
		if err == nil || len(s.found) <= 1 {
			return err
		}
		if err = fmt.Errorf("at %v: %w", s.found[s.current], err); failures != nil {
			err = fmt.Errorf("%w; %w", failures, err)
		}
		if failures = err; s.current == len(s.found)-1 || ctx.Err() != nil {
			return failures
		}
	}
}

func (s *Search) attempt(ctx context.Context, try func(context.Context) error) error {
	attempt, abandon := context.WithCancelCause(context.WithValue(ctx, searchKey{}, s))
	defer abandon(nil)
	s.abandon, s.timer = abandon, nil
	err := try(attempt)
	if s.timer != nil && !s.timer.Stop() && err != nil {
		<-attempt.Done()
		return context.Cause(attempt) // err would say that someone cancelled it
	}
	return err
}

// Pick returns the IP:PORT to dial for addr in the current search. Outside a search it
// returns addr.
func Pick(ctx context.Context, addr string) (_ string, err error) {
	s := searchFor(ctx, addr)
	if s == nil || !IsName(addr) {
		return addr, nil
	}
	if s.found == nil {
		if s.found, err = Lookup(ctx, addr); err != nil {
			return "", err
		}
		if slices.Contains(s.found, s.Known) {
			s.found = []netip.AddrPort{s.Known}
		}
	}
	if left := len(s.found) - s.current; left > 1 && s.timer == nil {
		patience, abandon := s.Patience, s.abandon
		if patience == 0 {
			patience = 3 * time.Second
		}
		if deadline, ok := ctx.Deadline(); ok {
			patience = min(patience, time.Until(deadline)/time.Duration(left))
		}
		s.timer = time.AfterFunc(patience, func() {
			abandon(fmt.Errorf("no answer in %v: %w", patience.Round(time.Millisecond), context.DeadlineExceeded))
		})
	}
	return s.found[s.current].String(), nil
}

// Found returns the addresses that the search for addr has found so far.
func Found(ctx context.Context, addr string) []netip.AddrPort {
	if s := searchFor(ctx, addr); s != nil {
		return s.found
	}
	return nil
}

// IsName reports whether addr is HOST:PORT with a name for its host.
func IsName(addr string) bool {
	host, port, err := net.SplitHostPort(addr)
	_, notIP := netip.ParseAddr(host)
	_, notPort := strconv.ParseUint(port, 10, 16)
	return err == nil && host != "" && notIP != nil && notPort == nil
}

// Lookup returns the addresses of HOST:PORT, at least one. The host may be an IP address.
func Lookup(ctx context.Context, addr string) (found []netip.AddrPort, err error) {
	if literal, err := netip.ParseAddrPort(addr); err == nil {
		return []netip.AddrPort{netip.AddrPortFrom(literal.Addr().Unmap(), literal.Port())}, nil
	}
	if !IsName(addr) {
		return nil, fmt.Errorf("%.300q is not HOST:PORT", addr)
	}
	host, digits, _ := net.SplitHostPort(addr)
	port, _ := strconv.ParseUint(digits, 10, 16)
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	for _, ip := range ips {
		if one := netip.AddrPortFrom(ip.Unmap(), uint16(port)); !slices.Contains(found, one) {
			found = append(found, one)
		}
	}
	return found, err
}
