// Package keyset is a keyring as handshakes use it: parsed, and never changed.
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

// Of copies the keys that keyring has now. A pending key that is damaged is
// left out and named in the error, and the Set is good even so.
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

// Replacement is Of for a keyring that is to replace one in use. It refuses
// what a file looks like while it is being written.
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

// Prove returns a proof of each of the entity's keys, one after the other.
// challenge must be fresh, and begin with words that say what it is for.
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
