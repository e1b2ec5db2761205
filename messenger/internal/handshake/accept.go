package handshake

import (
	"cmp"
	"errors"
	"slices"

	"github.com/asyncmsgr/msgr/internal/auth"
	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/stack"
)

// maxRequests lets a dialer try each method that Ceph has. It gets one try at a key.
const maxRequests = 3

// Accept shakes hands on a socket that a peer opened. It returns io.EOF if the
// peer leaves without sending a byte, as a health check does.
func (h *Handshaker) Accept(socket stack.Socket) (*Result, error) {
	x, err := h.greet(socket, denc.Addr{Kind: denc.AddrV2, AddrPort: denc.AddrPortOf(socket.RemoteAddr())}, listenerFrameLimit)
	if err != nil {
		return nil, err
	}
	payload, err := h.negotiate(x)
	if err != nil {
		return nil, err
	}
	// With the method none the payload has no fixed form, and only a global id is of use.
	request, err := auth.ParseRequest(payload)
	x.GlobalID = cmp.Or(request.GlobalID, newGlobalID())
	var session auth.Session
	var grant []byte
	if x.Method == MethodCephx {
		if err != nil {
			return nil, malformed("AUTH_REQUEST", err)
		}
		if session, grant, err = h.verify(x, request); err != nil {
			return nil, err
		}
	}
	done := denc.AppendBlob(denc.AppendU32(denc.AppendU64(nil, x.GlobalID), uint32(x.Mode)), grant)
	if err := x.Framer.WriteFrame(msgr2.TagAuthDone, done); err != nil {
		return nil, err
	}
	ours, theirs, err := x.protect(session, true)
	if err != nil {
		return nil, err
	}
	if err := x.Framer.WriteFrame(msgr2.TagAuthSignature, ours); err != nil {
		return nil, err
	}
	if err := x.checkSignature(theirs); err != nil {
		return nil, err
	}
	if x.keyName != "" {
		x.Credential = h.newCredential(x.keyName, x.key, false, theirs)
	}
	return x.Result, nil
}

// negotiate settles the method and the mode, and returns the method's first payload.
func (h *Handshaker) negotiate(x *exchange) ([]byte, error) {
	var refused error
	for range maxRequests {
		_, d, err := x.read(msgr2.TagAuthRequest)
		if err != nil {
			return nil, cmp.Or(refused, err) // a dialer with nothing else to offer hangs up
		}
		x.Method = Method(d.U32())
		modes, payload := readU32s[Mode](d), d.Blob()
		if d.Err() != nil {
			return nil, malformed("AUTH_REQUEST", d.Err())
		}
		allowed := h.server.modesFor(x.Method)
		for _, x.Mode = range modes {
			if slices.Contains(allowed, x.Mode) {
				return payload, nil
			}
		}
		switch {
		case allowed != nil:
			refused = refusal(ModeRefused, "the peer offered modes %v and we allow %v; allow a common one", modes, allowed)
		case x.Method == MethodCephx:
			refused = refusal(MethodRefused, "the peer wants cephx, which is not allowed here; give this listener a keyring")
		default:
			refused = refusal(MethodRefused, "the peer offered %v and we require one of %v; give it a keyring", x.Method, h.server.methods())
		}
		h.refuse(x, errnoNotSupported)
	}
	return nil, refused
}

// verify runs cephx. An unknown entity goes through the same steps as a known
// one with a wrong key, so that the answers do not reveal which names exist.
func (h *Handshaker) verify(x *exchange, request auth.Request) (auth.Session, []byte, error) {
	if !request.Login {
		h.refuse(x, errnoAccess)
		return auth.Session{}, nil, refusal(MethodRefused, "the peer presented a monitor's ticket, but only keys are checked here; Ceph's clients log in with a key only to a listener of type mon")
	}
	challenge := auth.NewChallenge()
	if err := x.Framer.WriteFrame(msgr2.TagAuthReplyMore, denc.AppendBlob(nil, challenge.Payload())); err != nil {
		return auth.Session{}, nil, err
	}
	_, d, err := x.read(msgr2.TagAuthRequestMore)
	if err != nil {
		return auth.Session{}, nil, err
	}
	name := request.Name.String()
	keys, known := h.keySet()[name]
	var session auth.Session
	var grant []byte
	answer := d.Blob()
	for _, x.key = range slices.Concat(keys, []auth.Key{h.decoy, h.decoy})[:2] { // the key, and the pending key
		if session, grant, err = challenge.Grant(x.key, answer, x.Mode == ModeSecure); err == nil {
			break
		}
	}
	switch {
	case err != nil && !errors.Is(err, auth.ErrProof):
		err = malformed("AUTH_REQUEST_MORE", err)
	case !known:
		err = refusal(UnknownEntity, "%.80q is not in the keyring; add its key to admit it", name)
	case err != nil:
		err = refusal(WrongKey, "the peer did not prove the key of %q: it has another key, or replays a recorded handshake; give both ends the same key", name)
	case !mayActAs(request.Name, x.PeerType):
		err = refusal(WrongKey, "the peer has the key of %q but claims to be of type %s; give it a key of that type", name, denc.TypeName(x.PeerType))
	default:
		x.Entity, x.keyName = name, name
		return session, grant, nil
	}
	h.refuse(x, errnoAccess)
	return auth.Session{}, nil, err
}

// refuse tells the dialer what is allowed. The reason matters more to the
// caller than whether the dialer stayed to hear it.
func (h *Handshaker) refuse(x *exchange, errno int32) {
	b := denc.AppendI32(denc.AppendU32(nil, uint32(x.Method)), errno)
	_ = x.Framer.WriteFrame(msgr2.TagAuthBadMethod, appendU32s(appendU32s(b, h.server.methods()), h.server.modesFor(x.Method)))
}
