// Package keyset holds an immutable, parsed copy of a keyring, which handshakes can
// share without a lock; a reload replaces the whole [Set]. It also implements the HMAC
// challenge and response by which a peer proves that it holds an entity's current or
// pending key.
package keyset

import (
	"crypto/hmac"
	"errors"
	"fmt"
	"slices"

	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/internal/auth"
	"github.com/asyncmsgr/msgr/internal/denc"
)

// A Set gives each entity's key, and after it the pending key if there is one.
type Set map[string][]auth.Key

// Of copies the keys in keyring. A malformed pending key is skipped and reported in
// damage; the Set is usable regardless.
func Of(keyring *cephx.Keyring) (set Set, damage error) {
	set = Set{}
	for _, entity := range keyring.Entities() {
		text, _ := keyring.Key(entity)
		key, _ := auth.ParseKey(text) // a Keyring holds no other
		set[entity] = []auth.Key{key}
		if text, ok := keyring.PendingKey(entity); !ok {
			continue
		} else if pending, err := auth.ParseKey(text); err != nil {
			damage = fmt.Errorf("the pending key of %q: %w", entity, err)
		} else {
			set[entity] = append(set[entity], pending)
		}
	}
	return set, damage
}

// Replacement is like Of, for a keyring that will replace one in use. It rejects an
// empty or damaged keyring, which may be a file that is still being written.
func Replacement(keyring *cephx.Keyring) (Set, error) {
	if keyring == nil || len(keyring.Entities()) == 0 {
		return nil, errors.New("the new keyring has no keys, so the old one stays; to admit nobody, stop the service")
	}
	set, damage := Of(keyring)
	if damage != nil {
		return nil, fmt.Errorf("the old keyring stays: %w", damage)
	}
	return set, nil
}

// Own returns the entity whose keys name dials with, and those keys.
func (s Set) Own(name denc.Entity) (denc.Entity, []auth.Key) {
	if s[name.String()] == nil && name.Type == denc.TypeMon {
		name.ID = "" // monitors share one key
	}
	return name, s[name.String()]
}

// Prove returns the concatenated proofs for each of the entity's keys. challenge must
// be fresh, and begin with a label for its purpose, so that a proof cannot be reused
// elsewhere.
func (s Set) Prove(entity string, challenge []byte) (proofs []byte) {
	for _, key := range s[entity] {
		proofs = append(proofs, key.Sign(challenge)...)
	}
	return proofs
}

// ProofSize is the length of one proof, an HMAC-SHA256.
const ProofSize = 32

// Accepts reports whether one of proofs is that of one of the entity's keys.
func (s Set) Accepts(entity string, challenge, proofs []byte) bool {
	for ours := range slices.Chunk(s.Prove(entity, challenge), ProofSize) {
		for theirs := range slices.Chunk(proofs, ProofSize) {
			if hmac.Equal(ours, theirs) {
				return true
			}
		}
	}
	return false
}
