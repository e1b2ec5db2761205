package messenger

import (
	"fmt"

	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
)

// SetKeyring replaces Security.Keyring with the keys that keyring has now.
//
// A Conn goes on while its dialer holds one of the keys that the listener has
// for it, and a dialer proves a new key on the Conns that are open. Any other
// Conn ends, with an error that matches [ErrAuth].
//
// If keyring is empty, or a pending key in it is damaged, nothing changes.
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

// reviewKeyLocked follows each new keyring, and each new socket, whose
// handshake may have used the keyring before.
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
