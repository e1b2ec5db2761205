package auth

import (
	"crypto/hmac"
	"errors"
	"time"

	"github.com/asyncmsgr/msgr/internal/denc"
)

// SecretSize is the length of a connection secret.
const SecretSize = 64

// grantLifetime is what a Ceph monitor gives its own tickets by default.
const grantLifetime = 72 * time.Hour

// ErrProof means that the dialer holds another key, or answered another challenge.
var ErrProof = errors.New("wrong proof")

// A Request is a dialer's opening payload. Nothing in it is proven.
type Request struct {
	Login    bool // false for a ticket, or for the method none towards a service
	Name     denc.Entity
	GlobalID uint64
}

// ParseRequest reads the name and id of a login; of any other kind, nothing.
func ParseRequest(payload []byte) (Request, error) {
	d := denc.NewDecoder(payload)
	if d.U8() != requestLogin {
		return Request{}, d.Err()
	}
	r := Request{Login: true, Name: d.Entity(), GlobalID: d.U64()}
	return r, d.Err()
}

// A Challenge is the listener's side of one login.
type Challenge struct{ nonce uint64 }

// NewChallenge returns a challenge that has not been used before.
func NewChallenge() Challenge { return Challenge{randomU64() | 1} } // Ceph takes 0 for no challenge

// Payload returns what to send to the dialer.
func (c Challenge) Payload() []byte { return denc.AppendU64([]byte{1}, c.nonce) }

// Grant checks the dialer's answer against key, and returns a new session and the
// payload that delivers it. The ticket in the payload is a placeholder that grants
// nothing.
func (c Challenge) Grant(key Key, answer []byte, secure bool) (Session, []byte, error) {
	d := denc.NewDecoder(answer)
	if op := d.U16(); op != opGetSessionKey {
		d.Failf("a request of type %#x", op)
	}
	_, theirs, proof := d.U8(), d.U64(), d.Bytes(8)
	if d.Err() != nil {
		return Session{}, nil, d.Err()
	}
	if !hmac.Equal(proof, denc.AppendU64(nil, key.proof(c.nonce, theirs))) {
		return Session{}, nil, ErrProof
	}
	sessionKey := randomKey(key.keyType)
	session := Session{Key: &sessionKey}
	if secure {
		session.Secret = randomBytes(SecretSize)
	}

	const version, grants, wrapped = 1, 1, false
	b := denc.AppendI32(denc.AppendU16(nil, opGetSessionKey), 0)
	b = denc.AppendU32(append(b, version), grants)
	b = append(denc.AppendU32(b, uint32(denc.TypeAuth)), version)
	b = denc.AppendBlob(b, key.seal(usageSessionKey, denc.AppendDuration(appendKey([]byte{version}, sessionKey), grantLifetime)))
	b = denc.AppendBlob(denc.AppendBool(b, wrapped), appendOpaqueTicket(nil, randomBytes(blockSize)))
	b = denc.AppendBlob(b, denc.AppendBlob(nil, sessionKey.seal(usageConnectionSecret, denc.AppendBlob(nil, session.Secret))))
	return session, denc.AppendBlob(b, nil), nil // no tickets for other services
}
