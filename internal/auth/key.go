// Package auth implements cephx, Ceph's authentication protocol, without any I/O:
// keys, keyring files, the two ciphers, and the payloads that a dialer and a listener
// exchange.
//
// In a [Login], the listener sends a [Challenge], the dialer proves that it holds the
// entity's key, and the listener returns a session key encrypted under that key. A
// Ceph monitor also returns tickets, which an [Authorizer] later presents to other
// daemons. The caller carries the payloads in its own frames.
package auth

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"time"

	"github.com/asyncmsgr/msgr/internal/denc"
)

// The types of Key, as numbered on the wire.
const (
	TypeAES     uint16 = 1 // AES-128-CBC, unauthenticated
	TypeAES256K uint16 = 2 // RFC 8009's aes256-cts-hmac-sha384-192
)

func secretSize(keyType uint16) int {
	switch keyType {
	case TypeAES:
		return 16
	case TypeAES256K:
		return 32
	}
	return 0
}

// A Key is an entity's long-term key or a session key.
type Key struct {
	keyType uint16
	created time.Time
	hidden  *string // fmt follows a pointer to a slice under some verbs, but never one to a string
}

func (k Key) secret() []byte { return []byte(*k.hidden) }

// NewKey returns a random key.
func NewKey(keyType uint16) (Key, error) {
	if secretSize(keyType) == 0 {
		return Key{}, fmt.Errorf("no key type is numbered %d", keyType)
	}
	return randomKey(keyType), nil
}

func randomKey(keyType uint16) Key {
	return Key{keyType, time.Now(), new(string(randomBytes(secretSize(keyType))))}
}

// ParseKey reads the base64 form that keyrings hold. Its errors never quote the text.
func ParseKey(text string) (Key, error) {
	raw, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return Key{}, errors.New("the key is not base64; copy all that `ceph auth get-key` prints")
	}
	d := denc.NewDecoder(raw)
	k := decodeKey(d)
	if d.Err() != nil || d.Len() > 0 {
		return Key{}, errors.New("the key is cut short or is neither aes nor aes256k; copy all that `ceph auth get-key` prints")
	}
	return k, nil
}

// Base64 returns the form that keyrings hold.
func (k Key) Base64() string { return base64.StdEncoding.EncodeToString(appendKey(nil, k)) }

// Sign returns the HMAC-SHA256 of data.
func (k Key) Sign(data []byte) []byte {
	mac := hmac.New(sha256.New, k.secret())
	mac.Write(data)
	return mac.Sum(nil)
}

func appendKey(b []byte, k Key) []byte {
	b = denc.AppendTime(denc.AppendU16(b, k.keyType), k.created)
	return append(denc.AppendU16(b, uint16(len(k.secret()))), k.secret()...)
}

// decodeKey returns a usable Key or fails d.
func decodeKey(d *denc.Decoder) Key {
	keyType, created := d.U16(), d.Time()
	secret := d.Bytes(int(d.U16()))
	if len(secret) == 0 || len(secret) != secretSize(keyType) {
		d.Failf("a key that is neither aes nor aes256k")
	}
	return Key{keyType, created, new(string(secret))}
}

func randomBytes(n int) []byte {
	b := make([]byte, n)
	rand.Read(b)
	return b
}

func randomU64() uint64 { return denc.NewDecoder(randomBytes(8)).U64() }
