package handshake

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/asyncmsgr/msgr/internal/auth"
	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/stack"
)

// ErrTicketStale means that a monitor refused the ticket of an earlier login.
// The ticket is dropped, so the next Dial logs in afresh, under a new global id.
var ErrTicketStale = errors.New("the monitor no longer accepts the ticket of an earlier login; dial again")

// ErrNoGreeting wraps a failure of the socket before the listener's HELLO.
var ErrNoGreeting = errors.New("no msgr2 greeting came (is the peer a messenger, with the same ms_type?)")

// ErrTryPendingKey is in the error of a Dial whose key was refused, if there is a pending key.
var ErrTryPendingKey = errors.New("the pending key is yet to be tried")

// Dial shakes hands on a socket that we opened to target.
func (h *Handshaker) Dial(socket stack.Socket, target denc.Addr) (*Result, error) {
	return h.dial(socket, target, false)
}

// DialWithPendingKey is Dial for a listener that has refused our first key.
func (h *Handshaker) DialWithPendingKey(socket stack.Socket, target denc.Addr) (*Result, error) {
	return h.dial(socket, target, true)
}

func (h *Handshaker) dial(socket stack.Socket, target denc.Addr, pending bool) (*Result, error) {
	x, err := h.greet(socket, target, dialerFrameLimit)
	if _, refused := errors.AsType[*Error](err); refused || errors.Is(err, stack.ErrUntrusted) {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoGreeting, err)
	}
	name, keys := h.keySet().Own(h.name)
	if pending && len(keys) > 1 {
		keys = keys[1:]
	}
	session, err := h.authenticate(x, name, keys)
	if refused, ok := errors.AsType[*Error](err); ok && refused.Kind == WrongKey && x.keyName != "" && len(keys) > 1 {
		return nil, errors.Join(err, ErrTryPendingKey)
	} else if err != nil {
		return nil, err
	}
	ours, theirs, err := x.protect(session, false)
	if err != nil {
		return nil, err
	}
	// Encrypt nothing before the listener's signature shows its secret to be
	// fresh: under a replayed one, our first frame would reuse a nonce.
	if err := x.checkSignature(theirs); err != nil {
		if _, refused := errors.AsType[*Error](err); refused {
			// Zeros are a frame in no layout, so the listener reports the tampering too.
			const longestFrameStart = 96
			_, _ = socket.Write(make([]byte, longestFrameStart))
		}
		return nil, err
	}
	if err := x.Framer.WriteFrame(msgr2.TagAuthSignature, ours); err != nil {
		return nil, err
	}
	if !x.Extended {
		x.granted = session.Granted
	}
	if x.Method != MethodCephx || x.keyName == "" {
		return x.Result, nil
	}
	// The listener hears of our other key before there is a session that could end for lack of it.
	if x.Credential = h.newCredential(x.keyName, x.key, true, ours); x.Windows {
		if proofs := x.Credential.News(); proofs != nil {
			err = x.Framer.WriteFrame(msgr2.TagKeyProof, proofs)
		}
	}
	return x.Result, err
}

// RenewAt returns when a monitor should be dialled again for fresh tickets, or
// the zero Time if none are held.
func (h *Handshaker) RenewAt() time.Time { return h.wallet.Load().RenewAt() }

// authenticate tries our methods in turn, for as long as the listener asks for another.
func (h *Handshaker) authenticate(x *exchange, name denc.Entity, keys []auth.Key) (auth.Session, error) {
	var failure error
	for _, offer := range h.client {
		if offer.method == MethodCephx && len(h.monitorModes) > 0 && x.PeerType == denc.TypeMon && !x.Extended {
			offer.modes = h.monitorModes
		}
		attempt, err := h.begin(x, offer.method, name, keys)
		if err == nil {
			var session auth.Session
			if session, err = h.try(x, offer, attempt); err == nil {
				return session, nil
			}
		}
		if refused, ok := errors.AsType[*Error](err); !ok || refused.Kind != MethodRefused && refused.Kind != ModeRefused {
			return auth.Session{}, err
		}
		if failure == nil {
			failure = err
		}
	}
	return auth.Session{}, failure
}

// begin picks the exchange: a login where the peer knows our key, as a monitor
// and another messenger do, and a ticket for Ceph's other daemons.
func (h *Handshaker) begin(x *exchange, method Method, name denc.Entity, keys []auth.Key) (auth.Exchange, error) {
	held := h.wallet.Load()
	login := x.Extended || x.PeerType == denc.TypeMon
	switch {
	case method == MethodNone && x.Extended:
		return auth.Anonymous{Name: h.name, GlobalID: h.ownID, Login: true}, nil
	case method == MethodNone:
		return auth.Anonymous{Name: h.name, GlobalID: held.GlobalID, Login: login}, nil
	case !login:
		if authorizer, ok := auth.NewAuthorizer(held, x.PeerType); ok {
			return authorizer, nil
		}
		return nil, refusal(MethodRefused, "a Ceph %s wants a current ticket, and none is held; dial a monitor of its cluster first, as package cephmon does",
			denc.TypeName(x.PeerType))
	}
	if len(keys) == 0 {
		return nil, refusal(MethodRefused, "the keyring has no key for %q; add one, or dial as an entity that has one", h.name)
	}
	x.keyName, x.key = name.String(), keys[0]
	if x.Extended {
		return auth.NewFirstLogin(name, x.key, h.ownID), nil
	}
	return auth.NewLogin(name, x.key, held), nil
}

// try runs one exchange. Neither method has more than one challenge.
func (h *Handshaker) try(x *exchange, o offer, attempt auth.Exchange) (auth.Session, error) {
	request := denc.AppendBlob(appendU32s(denc.AppendU32(nil, uint32(o.method)), o.modes), attempt.Request())
	if err := x.Framer.WriteFrame(msgr2.TagAuthRequest, request); err != nil {
		return auth.Session{}, err
	}
	tag, d, err := x.read(msgr2.TagAuthDone, msgr2.TagAuthBadMethod, msgr2.TagAuthReplyMore)
	if tag == msgr2.TagAuthReplyMore {
		if err := x.answer(attempt, d); err != nil {
			return auth.Session{}, err
		}
		tag, d, err = x.read(msgr2.TagAuthDone, msgr2.TagAuthBadMethod)
	}
	if err != nil {
		return auth.Session{}, err
	}
	if tag == msgr2.TagAuthBadMethod {
		return auth.Session{}, h.explainRefusal(o, attempt, d)
	}

	x.Method, x.GlobalID, x.Mode = o.method, d.U64(), Mode(d.U32())
	payload := d.Blob()
	if d.Err() != nil {
		return auth.Session{}, malformed("AUTH_DONE", d.Err())
	}
	if !slices.Contains(o.modes, x.Mode) {
		return auth.Session{}, refusal(BadSignature, "the listener chose %v, though we offered %v; look for a hostile hop", x.Mode, o.modes)
	}
	session, err := attempt.Finish(x.GlobalID, payload)
	if errors.Is(err, auth.ErrUnseal) {
		return session, refusal(WrongKey, "the listener let us in but does not hold the key of %q; it may be an impostor", h.name)
	}
	return session, malformed("AUTH_DONE", err)
}

func (x *exchange) answer(attempt auth.Exchange, d *denc.Decoder) error {
	answer, err := attempt.Answer(d.Blob())
	if err != nil {
		return malformed("AUTH_REPLY_MORE", err)
	}
	return x.Framer.WriteFrame(msgr2.TagAuthRequestMore, denc.AppendBlob(nil, answer))
}

func (h *Handshaker) explainRefusal(o offer, attempt auth.Exchange, d *denc.Decoder) error {
	_, errno := d.U32(), d.I32()
	methods, modes := readU32s[Method](d), readU32s[Mode](d)
	login, _ := attempt.(*auth.Login)
	switch {
	case d.Err() != nil:
		return malformed("AUTH_BAD_METHOD", d.Err())
	case errno == errnoNotSupported && slices.Contains(methods, o.method):
		return refusal(ModeRefused, "we offered modes %v and the listener allows %v; allow a common one", o.modes, modes)
	case o.method == MethodNone:
		return refusal(MethodRefused, "the listener requires one of the methods %v; give a keyring", methods)
	case errno == errnoNotSupported:
		return refusal(MethodRefused, "the listener allows methods %v, not cephx; give it a keyring, or allow none here", methods)
	case login == nil:
		return refusal(WrongKey, "the listener refused our ticket (error %d); check that it belongs to the monitor's cluster, and its clock", errno)
	case login.Reclaims():
		h.wallet.Store(auth.Credentials{})
		return ErrTicketStale
	}
	return refusal(WrongKey, "the listener does not know %q, or has another key for it (error %d); give both ends the same key", h.name, errno)
}
