// Package dialfrom lets one dial choose its source address.
//
// The choice travels in the context, so that it passes through any stacks that
// lie between the one that makes it and the one that opens the socket.
package dialfrom

import (
	"context"
	"net/netip"
)

type key struct{}

// With returns a context whose dials leave from ip.
func With(ctx context.Context, ip netip.Addr) context.Context {
	return context.WithValue(ctx, key{}, ip)
}

// Or returns the source address that was given to [With]. It defaults to usual.
func Or(ctx context.Context, usual netip.Addr) netip.Addr {
	if ip, _ := ctx.Value(key{}).(netip.Addr); ip.IsValid() {
		return ip
	}
	return usual
}

type railKey struct{}

// OnRail returns a context whose dials use one rail alone: they leave from ip,
// and the rails stack sends them to the listener's endpoint on that rail.
func OnRail(ctx context.Context, ip netip.Addr, endpoint netip.AddrPort) context.Context {
	return context.WithValue(With(ctx, ip), railKey{}, endpoint)
}

// Rail returns the endpoint that was given to [OnRail], if any.
func Rail(ctx context.Context) (endpoint netip.AddrPort, ok bool) {
	endpoint, ok = ctx.Value(railKey{}).(netip.AddrPort)
	return endpoint, ok
}
