package messenger

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/messenger/internal/handshake"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/messenger/internal/session"
)

// A Dial tries again, briefly, when a socket breaks in the handshake.
const (
	dialAttempts     = 8
	firstDialPause   = 5 * time.Millisecond
	longestDialPause = 500 * time.Millisecond
)

// Dial returns a new Conn to the listener at addr. Under a [LosslessPeer]
// policy it returns the Conn that the two already share, if there is one.
//
// addr is what the stack takes, usually HOST:PORT, or Ceph's v2:IP:PORT/NONCE.
// ctx bounds the call, not the life of the Conn.
func (m *Messenger) Dial(ctx context.Context, addr string) (*Conn, error) {
	c, err := m.dial(ctx, addr)
	if err != nil {
		return nil, fmt.Errorf("messenger: dial %s: %w", addr, err)
	}
	return c, nil
}

// A dialing is one Dial. Its attempts share a cookie and an address, so a
// listener whose answer was lost knows the session again.
type dialing struct {
	m      *Messenger
	addr   string
	target target
	policy Policy
	cookie uint64
	local  denc.Addr
	claim  *claim
}

func (m *Messenger) dial(ctx context.Context, addr string) (c *Conn, err error) {
	d := dialing{m: m, addr: addr, cookie: newCookie()}
	if d.target, err = parseTarget(addr); err != nil {
		return nil, err
	}
	if d.policy, err = m.policyFor(Peer{Addr: addr, Dialed: true}); err != nil {
		return nil, err
	}
	if !m.startTask() {
		return nil, errMessengerClosed
	}
	defer m.tasks.Done()
	defer d.withdraw()
	ctx, cancel := m.bound(ctx)
	defer cancel()

	for attempt, failures := 1, 0; ; attempt++ {
		if c = d.existing(); c == nil {
			c, err = d.attempt(ctx)
		}
		if c == nil {
			c = d.existing()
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
		if sleep(ctx, session.Backoff(attempt, firstDialPause, longestDialPause, rand.Float64()), settled) != nil {
			return nil, fmt.Errorf("%w, after: %w", contextError(ctx), err)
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
	return errors.Is(err, msgr2.ErrChecksum) || errors.Is(err, handshake.ErrTicketStale) || !unreachable && !refused && !unwelcome
}

func (d *dialing) shares() bool { return d.policy.Delivery == LosslessPeer && listens(d.target.addr) }

func (d *dialing) existing() *Conn {
	if !d.shares() {
		return nil
	}
	_, shared, _ := d.m.lookup(sessionKey{peer: d.target.addr})
	return shared
}

func (d *dialing) attempt(ctx context.Context) (*Conn, error) {
	out, err := d.m.connect(ctx, &d.target)
	if err != nil {
		return nil, err
	}
	c, err := d.introduce(out)
	if err != nil {
		return nil, d.m.giveUp(out, err)
	}
	return c, nil
}

func (d *dialing) introduce(out *outgoing) (*Conn, error) {
	own, err := d.clientIdent(out)
	if err != nil {
		return nil, err
	}
	tag, payload, err := out.exchange(msgr2.TagClientIdent, own.Encode(msgr2.TagClientIdent))
	switch {
	case err != nil:
		return nil, fmt.Errorf("the peer hung up after authentication (it may be full or shutting down, "+
			"and a Ceph daemon wants its exact address and nonce): %w", err)
	case tag == msgr2.TagWait:
		return nil, errWait
	case tag == msgr2.TagIdentMissingFeatures:
		missing, _ := msgr2.ParseNumber(tag, payload) // 0 if it did not say
		return nil, errRefused{fmt.Errorf("the peer requires the Ceph features %#x, which we lack", missing)}
	case tag != msgr2.TagServerIdent:
		return nil, errRefused{fmt.Errorf("%w: tag %d in answer to CLIENT_IDENT", msgr2.ErrMalformed, tag)}
	}
	id, err := msgr2.ParseIdent(tag, payload)
	if err != nil {
		return nil, errRefused{err}
	}
	if id.Lossy && !own.Lossy {
		return nil, errRefused{errors.New("the listener grants only a lossy connection; make its Policy lossless, or ours lossy")}
	}
	return d.establish(out, &id)
}

// clientIdent also claims the peer, if the Conn is to be shared.
func (d *dialing) clientIdent(out *outgoing) (msgr2.Ident, error) {
	m := d.m
	if d.local == (denc.Addr{}) {
		d.local = d.ownAddr(out)
	}
	if d.shares() && d.local.AddrPort == d.target.addr.AddrPort {
		return msgr2.Ident{}, errRefused{errors.New("a LosslessPeer cannot dial itself; use a Lossless policy for that")}
	}
	// Under deciding, a session that the peer's dial wins is numbered after
	// this request, which the peer then knows as stale.
	m.deciding.Lock()
	defer m.deciding.Unlock()
	if d.shares() && !d.stake() {
		return msgr2.Ident{}, errWait
	}
	id := m.ident(d.local, d.policy.Delivery != Lossy, d.cookie)
	id.Target = d.target.addr
	if m.entity.Type == denc.TypeClient && (id.Number < 0 || out.shaken.PeerType == denc.TypeMon) {
		id.Number = int64(out.shaken.GlobalID)
	}
	return id, nil
}

// ownAddr is where we listen, for a LosslessPeer. Otherwise it is an address
// that cannot be dialled, and that only this Conn has.
func (d *dialing) ownAddr(out *outgoing) denc.Addr {
	m := d.m
	listening := m.advertised
	m.mu.Lock()
	if !listening.IsValid() && len(m.listeners) > 0 {
		listening = denc.AddrPortOf(m.listeners[0].Addr())
	}
	m.mu.Unlock()
	if !d.shares() || !listening.IsValid() {
		return denc.Addr{Kind: denc.AddrAny, Nonce: rand.Uint32(), AddrPort: netip.AddrPortFrom(out.shaken.SeenAs.AddrPort.Addr(), 0)}
	}
	if listening.Addr().IsUnspecified() {
		listening = netip.AddrPortFrom(denc.AddrPortOf(out.socket.LocalAddr()).Addr(), listening.Port())
	}
	return denc.Addr{Kind: denc.AddrV2, AddrPort: listening}
}

// stake reports false if the peer is another Dial's, or has a session with us by now.
func (d *dialing) stake() bool {
	m, addr := d.m, d.target.addr.AddrPort
	m.mu.Lock()
	defer m.mu.Unlock()
	pending := m.index.claims[addr]
	if m.index.shared[addr] != nil || pending != nil && pending != d.claim {
		return false
	}
	if pending == nil {
		if d.claim != nil {
			d.cookie = newCookie() // our last request lost, and its session has come and gone
		}
		d.claim = &claim{local: d.local, remote: d.target.addr, cookie: d.cookie, settled: make(chan struct{})}
		m.index.claims[addr] = d.claim
	}
	return true
}

func (d *dialing) withdraw() {
	if d.claim != nil {
		d.m.mu.Lock()
		defer d.m.mu.Unlock()
		d.m.index.settle(d.claim)
	}
}

func (d *dialing) establish(out *outgoing, id *msgr2.Ident) (*Conn, error) {
	m := d.m
	peer := describePeer(d.addr, out.shaken, id)
	peer.Dialed = true
	c := m.newConn(peer, d.policy, !id.Lossy, session.State{
		Local: d.local, Remote: d.target.addr, ClientCookie: d.cookie, ServerCookie: id.Cookie, PeerGlobalSeq: id.GlobalSeq,
	})

	m.deciding.Lock()
	defer m.deciding.Unlock()
	if _, _, pending := m.lookup(c.key()); d.shares() && pending != d.claim {
		return nil, errWait
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := out.keep(); err != nil {
		return nil, err
	}
	if err := m.adoptLocked(c, false); err != nil {
		return nil, errRefused{err}
	}
	c.attachLocked(out.socket, out.shaken, nil, 0)
	return c, nil
}
