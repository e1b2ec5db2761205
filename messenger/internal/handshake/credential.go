package handshake

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/internal/auth"
	"github.com/asyncmsgr/msgr/internal/keyset"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
)

// A Credential records the keys that a socket's dialer has proved: the one that it logged
// in with, and those that it holds now. After a new keyring, the dialer signs this
// socket's challenge with its new keys, so the socket survives the removal of the login
// key. It is not safe for concurrent use.
type Credential struct {
	keys      *Handshaker
	entity    string
	dialed    bool
	challenge []byte // only this socket has it
	login     []byte // a proof of the key of the login
	held      []byte // the proofs that the dialer sent last
}

func (h *Handshaker) newCredential(entity string, key auth.Key, dialed bool, dialersSignature []byte) *Credential {
	challenge := slices.Concat([]byte("msgr key proof\n"), dialersSignature)
	login := key.Sign(challenge)
	return &Credential{keys: h, entity: entity, dialed: dialed, challenge: challenge, login: login, held: login}
}

// Check fails once the keyring has no key that the dialer has proved, or at
// the dialer, none that it could prove.
func (c *Credential) Check() error {
	keys := c.keys.keySet()
	switch {
	case keys[c.entity] == nil:
		return fmt.Errorf("%q was removed from the keyring", c.entity)
	case !c.dialed && !keys.Accepts(c.entity, c.challenge, slices.Concat(c.login, c.held)):
		return fmt.Errorf("the key of %q was replaced, and the peer has not proved the new one; reload its keyring", c.entity)
	}
	return nil
}

// News returns the payload of a key proof, if we dialled and the listener has
// yet to hear of the keys that we hold now.
func (c *Credential) News() []byte {
	if !c.dialed {
		return nil
	}
	proofs := c.keys.keySet().Prove(c.entity, c.challenge)
	if bytes.Equal(proofs, c.held) {
		return nil
	}
	c.held = proofs
	return proofs
}

// Take keeps the payload of a key proof for Check. c may be nil.
func (c *Credential) Take(proofs []byte) error {
	if c == nil || c.dialed || len(proofs) != keyset.ProofSize && len(proofs) != 2*keyset.ProofSize {
		return fmt.Errorf("%w: a key proof of %d bytes, or from a peer that did not log in", msgr2.ErrMalformed, len(proofs))
	}
	c.held = bytes.Clone(proofs)
	return nil
}

// SetKeyring replaces the keys, for the handshakes that follow and for every Credential.
func (h *Handshaker) SetKeyring(keyring *cephx.Keyring) error {
	if h.keySet() == nil {
		return fmt.Errorf("there is no keyring to replace; %v can be turned on only at the start", MethodCephx)
	}
	keys, err := keyset.Replacement(keyring)
	if err == nil {
		h.keys.Store(&keys)
	}
	return err
}

func (h *Handshaker) keySet() keyset.Set { return *h.keys.Load() }
