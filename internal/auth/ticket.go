package auth

import (
	"sync"
	"time"

	"github.com/asyncmsgr/msgr/internal/denc"
)

// A ticket admits its holder to one type of service.
type ticket struct {
	opaque   []byte // encoded; only the service can read it
	key      Key
	granted  time.Time
	lifetime time.Duration
}

// Credentials are what a monitor granted at one login.
type Credentials struct {
	GlobalID uint64
	tickets  map[uint8]ticket // by service; never changed once granted
}

func (c Credentials) validTicket(service uint8) (ticket, bool) {
	t, ok := c.tickets[service]
	return t, ok && time.Since(t.granted) < t.lifetime
}

// RenewAt returns when the first ticket has a quarter of its life left, or the
// zero Time if there is none.
func (c Credentials) RenewAt() time.Time {
	var first time.Time
	for _, t := range c.tickets {
		if due := t.granted.Add(t.lifetime - t.lifetime/4); first.IsZero() || due.Before(first) {
			first = due
		}
	}
	return first
}

// A Wallet holds the newest Credentials. It is safe for concurrent use.
type Wallet struct {
	mu   sync.Mutex
	held Credentials
}

// Load returns what is held.
func (w *Wallet) Load() Credentials {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.held
}

// Store replaces what is held.
func (w *Wallet) Store(c Credentials) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.held = c
}

func appendOpaqueTicket(b, contents []byte) []byte {
	const version, secretID = 1, 0
	return denc.AppendBlob(denc.AppendU64(append(b, version), secretID), contents)
}

// readGrants adds a list of tickets, whose keys are sealed under k, to c.
// A ticket that replaces one of previous may be sealed under that one's key.
func (c Credentials) readGrants(d *denc.Decoder, k Key, previous Credentials) error {
	d.U8() // version
	for range d.U32() {
		service, _ := uint8(d.U32()), d.U8()
		sealedKey, wrapped, opaque := d.Blob(), d.Bool(), d.Blob()
		if d.Err() != nil {
			break
		}
		body := k.unseal(usageSessionKey, sealedKey)
		body.U8() // version
		t := ticket{opaque: opaque, key: decodeKey(body), lifetime: body.Duration(), granted: time.Now()}
		if body.Err() != nil {
			return ErrUnseal
		}
		if wrapped {
			old, ok := previous.tickets[service]
			if !ok {
				return ErrUnseal
			}
			body = old.key.unseal(usageWrappedTicket, opaque)
			if t.opaque = body.Blob(); body.Err() != nil {
				return ErrUnseal
			}
		}
		c.tickets[service] = t
	}
	return d.Err()
}
