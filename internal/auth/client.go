package auth

import (
	"errors"

	"github.com/asyncmsgr/msgr/internal/denc"
)

// The first byte of a request says what kind it is.
const (
	requestAuthorizer = 1  // to a service, from the holder of a ticket
	requestLogin      = 10 // to whoever knows the entity's key
)

const opGetSessionKey = 0x100

// A Session is the outcome of an exchange.
type Session struct {
	Key    *Key   // signs the handshake; nil without authentication
	Secret []byte // keys secure mode; empty in crc mode

	// Granted is set at a dialer that logged in.
	Granted *Credentials
}

// An Exchange is the dialer's side of one attempt to authenticate.
type Exchange interface {
	// Request returns the opening payload.
	Request() []byte
	// Answer meets the listener's challenge.
	Answer(challenge []byte) ([]byte, error)
	// Finish reads the listener's last payload.
	Finish(globalID uint64, payload []byte) (Session, error)
}

func appendRequest(kind uint8, name denc.Entity, globalID uint64) []byte {
	return denc.AppendU64(denc.AppendEntity([]byte{kind}, name), globalID)
}

// Anonymous is the method "none": it states a name and proves nothing.
type Anonymous struct {
	Name     denc.Entity
	GlobalID uint64 // 0 asks for one
	Login    bool   // the listener gives out global ids
}

// Request implements Exchange.
func (a Anonymous) Request() []byte {
	if a.Login {
		return appendRequest(requestLogin, a.Name, a.GlobalID)
	}
	return appendRequest(requestAuthorizer, a.Name, a.GlobalID)
}

// Answer implements Exchange.
func (Anonymous) Answer([]byte) ([]byte, error) {
	return nil, errors.New("a challenge, though the method is none")
}

// Finish implements Exchange.
func (a Anonymous) Finish(globalID uint64, _ []byte) (Session, error) {
	if a.Login {
		return Session{Granted: &Credentials{GlobalID: globalID}}, nil
	}
	return Session{}, nil
}

// A Login proves knowledge of an entity's key, and gets tickets for it.
type Login struct {
	name     denc.Entity
	key      Key
	previous Credentials
	answered bool
}

// NewLogin starts a login that keeps the global id of previous, if its ticket
// can still vouch for that id.
func NewLogin(name denc.Entity, key Key, previous Credentials) *Login {
	if _, ok := previous.validTicket(denc.TypeAuth); !ok {
		previous = Credentials{}
	}
	return &Login{name: name, key: key, previous: previous}
}

// NewFirstLogin starts a login that suggests a global id, with nothing to vouch for it.
func NewFirstLogin(name denc.Entity, key Key, globalID uint64) *Login {
	return &Login{name: name, key: key, previous: Credentials{GlobalID: globalID}}
}

// Reclaims reports whether l presents an earlier ticket.
func (l *Login) Reclaims() bool { return l.previous.tickets != nil }

// Request implements Exchange.
func (l *Login) Request() []byte { return appendRequest(requestLogin, l.name, l.previous.GlobalID) }

// Answer implements Exchange.
func (l *Login) Answer(challenge []byte) ([]byte, error) {
	d := denc.NewDecoder(challenge)
	_, theirs := d.U8(), d.U64()
	if d.Err() != nil {
		return nil, d.Err()
	}
	l.answered = true
	const version = 3
	ours := randomU64()
	b := append(denc.AppendU16(nil, opGetSessionKey), version)
	b = denc.AppendU64(denc.AppendU64(b, ours), l.key.proof(theirs, ours))
	if l.Reclaims() {
		b = append(b, l.previous.tickets[denc.TypeAuth].opaque...)
	} else {
		b = appendOpaqueTicket(b, nil)
	}
	// Without TypeAuth in the mask a monitor makes no connection secret.
	return denc.AppendU32(b, uint32(denc.TypeAuth|denc.TypeOSD|denc.TypeMDS|denc.TypeMgr)), nil
}

// Finish implements Exchange.
func (l *Login) Finish(globalID uint64, payload []byte) (Session, error) {
	// Without our half of the challenge, a recorded handshake could be replayed to us.
	if !l.answered {
		return Session{}, errors.New("a grant with no challenge before it")
	}
	d := denc.NewDecoder(payload)
	if op, result := d.U16(), d.I32(); op != opGetSessionKey || result != 0 {
		d.Failf("a reply of type %#x with result %d", op, result)
	}
	granted := Credentials{GlobalID: globalID, tickets: map[uint8]ticket{}}
	if err := granted.readGrants(d, l.key, l.previous); err != nil {
		return Session{}, err
	}
	sealedSecret, others := d.Blob(), d.Blob()
	main, ok := granted.tickets[denc.TypeAuth]
	if !ok {
		d.Failf("a grant without a session key")
	}
	if d.Err() != nil {
		return Session{}, d.Err()
	}
	session := Session{Key: &main.key, Granted: &granted}
	if len(sealedSecret) > 0 {
		body := main.key.unseal(usageConnectionSecret, denc.NewDecoder(sealedSecret).Blob())
		if session.Secret = body.Blob(); body.Err() != nil {
			return Session{}, ErrUnseal
		}
	}
	if len(others) > 0 {
		if err := granted.readGrants(denc.NewDecoder(others), main.key, Credentials{}); err != nil {
			return Session{}, err
		}
	}
	return session, nil
}

// An Authorizer presents a monitor's ticket to a service.
type Authorizer struct {
	globalID uint64
	service  uint8
	ticket   ticket
	nonce    uint64
}

// NewAuthorizer fails if held has no valid ticket for the service.
func NewAuthorizer(held Credentials, service uint8) (*Authorizer, bool) {
	t, ok := held.validTicket(service)
	if !ok {
		return nil, false
	}
	return &Authorizer{held.GlobalID, service, t, randomU64()}, true
}

func (a *Authorizer) encode(answered bool, answer uint64) []byte {
	const version = 2
	body := denc.AppendU64(denc.AppendBool(denc.AppendU64([]byte{version}, a.nonce), answered), answer)
	b := denc.AppendU32(denc.AppendU64([]byte{requestAuthorizer}, a.globalID), uint32(a.service))
	return denc.AppendBlob(append(b, a.ticket.opaque...), a.ticket.key.seal(usageAuthorizer, body))
}

// Request implements Exchange.
func (a *Authorizer) Request() []byte { return a.encode(false, 0) }

// Answer implements Exchange.
func (a *Authorizer) Answer(challenge []byte) ([]byte, error) {
	body := a.ticket.key.unseal(usageChallenge, challenge)
	_, theirs := body.U8(), body.U64()
	if body.Err() != nil {
		return nil, ErrUnseal
	}
	return a.encode(true, theirs+1), nil
}

// Finish implements Exchange.
func (a *Authorizer) Finish(_ uint64, payload []byte) (Session, error) {
	body := a.ticket.key.unseal(usageAuthorizerReply, denc.NewDecoder(payload).Blob())
	version, echo := body.U8(), body.U64()
	session := Session{Key: &a.ticket.key}
	if version >= 2 {
		session.Secret = body.Blob()
	}
	if body.Err() != nil || echo != a.nonce+1 {
		return Session{}, ErrUnseal
	}
	return session, nil
}
