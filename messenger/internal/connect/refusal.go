package connect

import (
	"errors"
	"fmt"

	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
)

// A Refusal is a listener's reason to give a peer no session.
type Refusal msgr2.Refusal

func (r *Refusal) Error() string {
	switch r.Kind {
	case msgr2.Draining:
		return "the listener is shutting down"
	case msgr2.NotAdmitted:
		return fmt.Sprintf("the listener does not admit this peer: %q", r.Reason)
	}
	return fmt.Sprintf("the listener refused: %q", r.Reason)
}

// ErrNotTheirSession means that a dialer asked for the session of another entity.
var ErrNotTheirSession = errors.New("the session belongs to another entity")

// ErrAddressTaken means that two peers that are both alive claim one address.
var ErrAddressTaken = errors.New("two peers claim one address")

const giveEachAnAddress = "give each peer an address of its own, in Options.Advertise or public_addr"

// refusalFor returns what to tell a dialer whose request failed with err.
func refusalFor(err error) msgr2.Refusal {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return msgr2.Refusal(*refusal)
	}
	if errors.Is(err, ErrNotTheirSession) { // err names that entity
		return msgr2.Refusal{Kind: msgr2.NotAdmitted, Reason: ErrNotTheirSession.Error() +
			"; resume it under the name that began it, and if it is a LosslessPeer's, " + giveEachAnAddress}
	}
	return msgr2.Refusal{Kind: msgr2.Unable, Reason: err.Error()}
}

func parseRefusal(payload []byte) error {
	refusal, err := msgr2.ParseRefusal(payload)
	if err != nil {
		return err
	}
	return (*Refusal)(&refusal)
}
