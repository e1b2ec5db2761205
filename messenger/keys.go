package messenger

import (
	"fmt"

	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
)

// SetKeyring replaces Security.Keyring, to rotate or revoke keys without a restart. It
// copies the keys, so later changes to keyring have no effect.
//
// An open Conn survives as long as its dialer holds a key that the listener accepts for
// it. A dialer proves its new keys on open Conns automatically. Any other Conn
// authenticated by key ends, with an error that matches [ErrAuth].
//
// SetKeyring fails and changes nothing if keyring is empty or has a malformed pending key,
// or if the Messenger was created without a keyring.
func (m *Messenger) SetKeyring(keyring *cephx.Keyring) error {
	if err := m.connector.Handshaker.SetKeyring(keyring); err != nil {
		return fmt.Errorf("messenger: %w", err)
	}
	for _, c := range m.allConns() {
		c.reviewKey()
	}
	return nil
}

// errKeyRemoved is in the error of a Conn that SetKeyring ended, at both ends.
var errKeyRemoved = fmt.Errorf("%w any longer", ErrAuth)

func (c *Conn) reviewKey() {
	var fx effects
	c.mu.Lock()
	c.reviewKeyLocked()
	c.settleLocked(&fx)
	c.mu.Unlock()
	c.applyApart(&fx)
}

// reviewKeyLocked ends the Conn if its key is gone, and otherwise proves any new key. It
// runs for each new keyring, and for each new socket, whose handshake may have used the
// previous keyring.
func (c *Conn) reviewKeyLocked() {
	if c.credential == nil || c.err != nil {
		return
	}
	if err := c.credential.Check(); err != nil {
		c.dropWaitingLocked()
		c.endLocked(fmt.Errorf("%w: %w", errKeyRemoved, err))
		c.out.Halt()
		c.m.tasks.Go(func() {
			c.m.warn("key removed", "ended a connection whose key is gone", "peer", c.peer.Addr, "name", c.peer.String(), "error", err)
		})
	} else if c.link != nil && c.windows {
		if proofs := c.credential.News(); proofs != nil {
			c.link.StageControl(msgr2.TagKeyProof, proofs)
		}
	}
}
