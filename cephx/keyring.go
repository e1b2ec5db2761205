// Package cephx holds the keys with which messengers authenticate, in the
// keyring format of Ceph's own tools.
//
// A dialer needs its own key. A listener needs the key of every entity that it
// admits, and no monitor.
package cephx

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/asyncmsgr/msgr/internal/auth"
	"github.com/asyncmsgr/msgr/internal/denc"
)

// A KeyType is a cipher that cephx can use.
type KeyType uint16

const (
	// AES is read by every release of Ceph, but refused by new clusters from 20.2.4 on.
	AES = KeyType(auth.TypeAES)
	// AES256K is the stronger one, and unknown to older releases of Ceph.
	AES256K = KeyType(auth.TypeAES256K)
)

// A Keyring maps entity names, such as client.admin, to their keys. The zero
// Keyring is empty and ready. Printing one shows its names and never a key.
// It may be read concurrently, but not while it is added to.
type Keyring struct {
	keys map[string]auth.Key
	file []*string // the pieces of its text, comments and caps included; fmt follows no pointer to a string
}

// Add adds a key in the base64 form that `ceph auth get-key` prints. It fails
// if the entity has a key already.
func (k *Keyring) Add(entity, key string) error {
	parsed, err := auth.ParseKey(strings.TrimSpace(key))
	if err != nil {
		return fmt.Errorf("cephx: add %q: %w", entity, err)
	}
	return k.add(entity, parsed)
}

// Generate adds a new random key. It fails if the entity has a key already.
func (k *Keyring) Generate(entity string, t KeyType) error {
	key, err := auth.NewKey(uint16(t))
	if err != nil {
		return fmt.Errorf("cephx: %w; use AES or AES256K", err)
	}
	return k.add(entity, key)
}

func (k *Keyring) add(entity string, key auth.Key) error {
	if _, err := denc.ParseEntity(entity); err != nil {
		return fmt.Errorf("cephx: %w", err)
	}
	if strings.ContainsFunc(entity, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`[]#;\`, r) }) {
		return fmt.Errorf(`cephx: entity name %q does not fit a keyring; use printable ASCII without spaces or any of []#;\`, entity)
	}
	if _, taken := k.keys[entity]; taken {
		return fmt.Errorf("cephx: %s has a key already; remove its section from the keyring to replace it", entity)
	}
	if k.keys == nil {
		k.keys = map[string]auth.Key{}
	}
	k.keys[entity] = key
	k.file = append(k.file, new(fmt.Sprintf("[%s]\n\tkey = %s\n", entity, key.Base64())))
	return nil
}

// Key returns an entity's key in base64, as Add takes it.
func (k *Keyring) Key(entity string) (key string, ok bool) {
	found, ok := k.keys[entity]
	if !ok {
		return "", false
	}
	return found.Base64(), true
}

// Entities returns the names that have a key, sorted.
func (k *Keyring) Entities() []string { return slices.Sorted(maps.Keys(k.keys)) }

// String lists the entities.
func (k *Keyring) String() string { return fmt.Sprintf("keyring%q", k.Entities()) }
