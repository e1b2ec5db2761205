// Package cephx reads, edits and writes keyrings: the shared secret keys with which
// messengers authenticate, in the file format of Ceph's own tools.
//
// A dialer needs its own key. A listener needs the key of every entity that it admits; no
// Ceph monitor is involved.
//
// To rotate a key, add a second one with [Keyring.GeneratePending] and give the keyring to
// both ends, which then accept either. Once all have it, pass [Keyring.PendingKey] to
// [Keyring.Set] to retire the old key.
package cephx

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/asyncmsgr/msgr/internal/auth"
	"github.com/asyncmsgr/msgr/internal/denc"
)

// A KeyType is the cipher that a key is for.
type KeyType uint16

const (
	// AES keys work with every release of Ceph, except that new clusters refuse them from 20.2.4 on.
	AES = KeyType(auth.TypeAES)
	// AES256K keys are stronger, but older releases of Ceph do not support them.
	AES256K = KeyType(auth.TypeAES256K)
)

// A Keyring maps entity names, such as "client.admin", to their keys. The zero value is an
// empty Keyring, ready to use. Printing a Keyring shows only the names, never a key.
// Concurrent reads are safe, but a change must not overlap any other use.
type Keyring struct {
	keys    map[string]auth.Key
	pending map[string]auth.Line
	file    []auth.Line // comments and caps included
}

// Add adds an entity with the given key, in the base64 form that "ceph auth get-key"
// prints. It fails if the entity already has a key, or if the name or key is malformed.
func (k *Keyring) Add(entity, key string) error {
	parsed, err := auth.ParseKey(strings.TrimSpace(key))
	if err != nil {
		return fmt.Errorf("cephx: add %q: %w", entity, err)
	}
	return k.add(entity, parsed)
}

// Generate adds an entity with a new random key. It fails if the entity already has a key.
func (k *Keyring) Generate(entity string, t KeyType) error {
	key, err := newKey(t)
	if err != nil {
		return err
	}
	return k.add(entity, key)
}

func newKey(t KeyType) (auth.Key, error) {
	key, err := auth.NewKey(uint16(t))
	if err != nil {
		return key, fmt.Errorf("cephx: %w; use AES or AES256K", err)
	}
	return key, nil
}

// GeneratePending starts a rotation by giving an entity a new random pending key, which is
// accepted just like its current key. It fails if the entity has no key, or already has a
// pending one.
func (k *Keyring) GeneratePending(entity string, t KeyType) error {
	key, err := newKey(t)
	if err != nil {
		return err
	}
	at := k.keyLine(entity)
	if at < 0 {
		return fmt.Errorf("cephx: %q has no key to rotate; give it one first", entity)
	}
	if _, taken := k.pending[entity]; taken {
		return fmt.Errorf("cephx: %s has a pending key already; commit that one, or remove its line", entity)
	}
	k.pending[entity] = auth.KeyLine(entity, auth.SettingPending, key)
	k.file = slices.Insert(k.file, at+1, k.pending[entity])
	return nil
}

// Set makes key, in base64, the entity's only key. It replaces any current and pending
// key, and adds the entity if it is new. Passing the result of [Keyring.PendingKey]
// completes a rotation.
func (k *Keyring) Set(entity, key string) error {
	parsed, err := auth.ParseKey(strings.TrimSpace(key))
	if err != nil {
		return fmt.Errorf("cephx: set %q: %w", entity, err)
	}
	line := auth.KeyLine(entity, auth.SettingKey, parsed)
	if at := k.keyLine(entity); at >= 0 {
		k.keys[entity], k.file[at] = parsed, line
	} else if err := k.add(entity, parsed); err != nil {
		return err
	} else {
		line = k.file[len(k.file)-1]
	}
	delete(k.pending, entity)
	k.file = slices.DeleteFunc(k.file, func(l auth.Line) bool {
		return l != line && l.Section == entity && (l.Setting == auth.SettingKey || l.Setting == auth.SettingPending)
	})
	return nil
}

// keyLine returns where in the file the entity's first key is, or -1.
func (k *Keyring) keyLine(entity string) int {
	return slices.IndexFunc(k.file, func(l auth.Line) bool { return l.Section == entity && l.Setting == auth.SettingKey })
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
	return errors.Join(k.take(auth.HeadingLine(entity)), k.take(auth.KeyLine(entity, auth.SettingKey, key)))
}

// Key returns an entity's key in base64, and reports whether it has one.
func (k *Keyring) Key(entity string) (key string, ok bool) {
	found, ok := k.keys[entity]
	if !ok {
		return "", false
	}
	return found.Base64(), true
}

// PendingKey returns an entity's pending key, and reports whether it has one. The key is
// the text from the file, and has not been validated.
func (k *Keyring) PendingKey(entity string) (key string, ok bool) {
	line, ok := k.pending[entity]
	if !ok {
		return "", false
	}
	return line.Value(), true
}

// Entities returns the names that have a key, sorted.
func (k *Keyring) Entities() []string { return slices.Sorted(maps.Keys(k.keys)) }

// String lists the entity names, without their keys.
func (k *Keyring) String() string { return fmt.Sprintf("keyring%q", k.Entities()) }
