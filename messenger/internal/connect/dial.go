package connect

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/internal/hostname"
	"github.com/asyncmsgr/msgr/messenger/internal/clock"
	"github.com/asyncmsgr/msgr/messenger/internal/handshake"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/messenger/internal/session"
	"github.com/asyncmsgr/msgr/stack"
)

// A Dial tries again, briefly, when a socket breaks in the handshake.
const (
	dialAttempts     = 8
	firstDialPause   = 5 * time.Millisecond
	longestDialPause = 500 * time.Millisecond
)

// A dialing is a Dial of one address. Its attempts share a cookie and a local address, so
// a listener whose answer was lost recognizes the session.
type dialing struct {
	*Connector
	addr   string
	target target
	plan   Plan
	cookie uint64
	local  denc.Addr
	claim  *claim

	advertised []netip.AddrPort
}

// Dial opens a session with the listener at addr, or returns the one that the two share.
func (k *Connector) Dial(ctx context.Context, addr string) (c Endpoint, err error) {
	first := dialing{Connector: k, addr: addr}
	if first.target, err = parseTarget(addr); err != nil {
		return nil, err
	}
	ctx, cancel := k.bound(ctx)
	defer cancel()
	if first.plan, err = k.Host.Plan(ctx, Peer{Addr: addr, Dialed: true}); err != nil {
		return nil, err
	}
	if first.plan.Shared && k.Advertised != "" {
		// Only now, since a pod's name may not exist until the pod is up.
		if first.advertised, err = hostname.Lookup(ctx, k.Advertised); err != nil {
			return nil, fmt.Errorf("resolve the address to advertise (Options.Advertise, public_addr): %w", err)
		}
	}
	err = hostname.Each(ctx, hostname.Search{Addr: first.target.dial}, func(ctx context.Context) (err error) {
		d := first
		d.cookie = newCookie()
		c, err = d.run(ctx)
		return err
	})
	return c, err
}

func (d *dialing) run(ctx context.Context) (c Endpoint, err error) {
	defer d.withdraw()
	for attempt, failures := 1, 0; ; attempt++ {
		if c = d.existing(ctx); c == nil {
			c, err = d.attempt(ctx)
		}
		if c == nil {
			c = d.existing(ctx)
		}
		if c != nil {
			return c, nil
		}
		if !errors.Is(err, errWait) {
			if failures++; failures == dialAttempts || !worthRetrying(err) || ctx.Err() != nil {
				return nil, err
			}
		}
		var settled chan struct{}
		if d.claim != nil {
			settled = d.claim.settled
		}
		if clock.Sleep(ctx, session.Backoff(attempt, firstDialPause, longestDialPause, rand.Float64()), settled) != nil {
			return nil, fmt.Errorf("%w, after: %w", clock.ContextError(ctx), err)
		}
	}
}

// errRefused marks an answer that another attempt would only get again.
type errRefused struct{ error }

func (e errRefused) Unwrap() error { return e.error }

func worthRetrying(err error) bool {
	_, unreachable := errors.AsType[errUnreachable](err)
	_, refused := errors.AsType[errRefused](err)
	_, unwelcome := errors.AsType[*handshake.Error](err)
	return errors.Is(err, msgr2.ErrChecksum) || errors.Is(err, handshake.ErrTicketStale) ||
		!unreachable && !refused && !unwelcome && !errors.Is(err, stack.ErrUntrusted)
}

func (d *dialing) shares() bool { return d.plan.Shared && listens(d.target.addr) }

// existing returns the session that we share with the target, at any address of its name.
func (d *dialing) existing(ctx context.Context) Endpoint {
	if !d.shares() {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, addr := range append([]netip.AddrPort{d.target.addr.AddrPort}, hostname.Found(ctx, d.target.dial)...) {
		if s := d.index.sharedWith(addr); s != nil {
			return s.endpoint
		}
	}
	return nil
}

func (d *dialing) attempt(ctx context.Context) (Endpoint, error) {
	out, err := d.connect(ctx, &d.target, func() bool { return d.existing(ctx) != nil })
	if err != nil {
		return nil, err
	}
	c, err := d.introduce(out)
	if err != nil {
		return nil, d.giveUp(out, err)
	}
	return c, nil
}

func (d *dialing) introduce(out *outgoing) (Endpoint, error) {
	own, err := d.clientIdent(out)
	if err != nil {
		return nil, err
	}
	tag, payload, err := out.exchange(msgr2.TagClientIdent, own.Encode(msgr2.TagClientIdent))
	switch {
	case err != nil:
		return nil, fmt.Errorf("the peer hung up after authentication (it may be full, be shutting down or not admit us, "+
			"and a Ceph daemon wants its exact address and nonce): %w", err)
	case tag == msgr2.TagWait:
		return nil, errWait
	case tag == msgr2.TagIdentMissingFeatures:
		missing, _ := msgr2.ParseNumber(tag, payload) // 0 if it did not say
		return nil, errRefused{fmt.Errorf("the peer requires the Ceph features %#x, which we lack", missing)}
	case tag == msgr2.TagRefusal && out.shaken.Windows:
		return nil, errRefused{parseRefusal(payload)}
	case tag != msgr2.TagServerIdent:
		return nil, errRefused{fmt.Errorf("%w: tag %d in answer to CLIENT_IDENT", msgr2.ErrMalformed, tag)}
	}
	id, err := msgr2.ParseIdent(tag, payload, out.shaken.Format)
	if err != nil {
		return nil, errRefused{err}
	}
	if id.Lossy && !own.Lossy {
		return nil, errRefused{errors.New("the listener grants only a lossy connection; make its Policy lossless, or ours lossy")}
	}
	return d.establish(out, &id)
}

// clientIdent also claims the peer, if the session is to be shared.
func (d *dialing) clientIdent(out *outgoing) (msgr2.Ident, error) {
	// Under the lock, a session that the peer's dial wins is numbered after
	// this request, which the peer then knows as stale.
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.local == (denc.Addr{}) {
		d.local = d.ownAddrLocked(out)
	}
	if d.shares() && d.local.AddrPort == d.target.addr.AddrPort {
		return msgr2.Ident{}, errRefused{errors.New("a LosslessPeer cannot dial itself; use a Lossless policy for that, or if that is another peer, " + giveEachAnAddress)}
	}
	if d.shares() && !d.stakeLocked() {
		return msgr2.Ident{}, errWait
	}
	id := d.ident(d.local, d.plan.Lossless, d.cookie, d.plan.Terms, out.shaken)
	id.Target = d.target.addr
	if d.Entity.Type == denc.TypeClient && (id.Number < 0 || out.shaken.PeerType == denc.TypeMon) {
		id.Number = int64(out.shaken.GlobalID)
	}
	return id, nil
}

// ownAddrLocked is where we listen, for a shared session. Otherwise it is an
// address that cannot be dialled, and that only this session has.
func (d *dialing) ownAddrLocked(out *outgoing) denc.Addr {
	from := denc.AddrPortOf(out.socket.LocalAddr()).Addr()
	listening := closest(d.advertised, from)
	if !listening.IsValid() && len(d.listeners) > 0 {
		listening = denc.AddrPortOf(d.listeners[0].Addr())
	}
	if !d.shares() || !listening.IsValid() {
		return denc.Addr{Kind: denc.AddrAny, Nonce: rand.Uint32(), AddrPort: netip.AddrPortFrom(out.shaken.SeenAs.AddrPort.Addr(), 0)}
	}
	if listening.Addr().IsUnspecified() {
		listening = netip.AddrPortFrom(from, listening.Port())
	}
	return denc.Addr{Kind: denc.AddrV2, AddrPort: listening}
}

// closest picks among the addresses of our name: that of the socket, else one of its family.
func closest(addrs []netip.AddrPort, from netip.Addr) (best netip.AddrPort) {
	for _, addr := range slices.SortedFunc(slices.Values(addrs), netip.AddrPort.Compare) {
		switch {
		case addr.Addr() == from:
			return addr
		case !best.IsValid() || addr.Addr().Is4() == from.Is4() && best.Addr().Is4() != from.Is4():
			best = addr
		}
	}
	return best
}

// stakeLocked claims the peer's address for this dial. It reports false if another dial
// has the claim, or a session exists by now.
func (d *dialing) stakeLocked() bool {
	addr := d.target.addr.AddrPort
	pending := d.index.claims[addr]
	if d.index.sharedWith(addr) != nil || pending != nil && pending != d.claim {
		return false
	}
	if pending == nil {
		if d.claim != nil {
			d.cookie = newCookie() // our last request lost, and its session has come and gone
		}
		d.claim = &claim{local: d.local, remote: d.target.addr, cookie: d.cookie, settled: make(chan struct{})}
		d.index.claims[addr] = d.claim
	}
	return true
}

func (d *dialing) withdraw() {
	if d.claim != nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.index.settle(d.claim)
	}
}

func (d *dialing) establish(out *outgoing, id *msgr2.Ident) (Endpoint, error) {
	opening := Opening{
		Attachment: Attachment{Socket: out.socket, Shaken: out.shaken},
		Peer:       describePeer(d.addr, out.shaken, id), Lossless: !id.Lossy, Terms: id.Terms,
	}
	opening.Peer.Dialed = true
	s := &Session{connector: d.Connector, shared: d.shares(), state: session.State{
		Local: d.local, Remote: d.target.addr, ClientCookie: d.cookie, ServerCookie: id.Cookie, PeerGlobalSeq: id.GlobalSeq,
	}}

	d.mu.Lock()
	defer d.mu.Unlock()
	if d.shares() && d.index.claims[d.target.addr.AddrPort] != d.claim {
		return nil, errWait
	}
	if err := out.keep(); err != nil {
		return nil, err
	}
	if err := s.openLocked(&d.plan, &opening); err != nil {
		return nil, errRefused{err}
	}
	return s.endpoint, nil
}
