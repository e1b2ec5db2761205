package msgr2

import "github.com/asyncmsgr/msgr/internal/denc"

// Terms are the limits that one end announces at the end of its IDENT, if windows were agreed.
type Terms struct {
	MaxMessage uint32
	Window     uint32 // the credit that each lane starts with
	ID         string // of the sender's name, TYPE.ID; Ceph's IDENT has room only for a number
}

// An Update carries one end's whole flow-control state. Its counts are cumulative, so the
// latest Update replaces any that were lost with a socket.
type Update struct {
	Received uint64 // as in an ack

	// By lane, requests first, and counted from the start of the session.
	Granted   [2]uint64 // credit for the peer
	Forfeited [2]uint64 // credit from the peer that will not be used

	// Finished answers Draining. It is 0 until the sender has no request left
	// to send and no call open, and then 1 more than the number of its last frame.
	Finished uint64

	Depth uint8 // how many handlers in a chain, ending at the sender, wait for this session

	Draining     bool // the sender is shutting down, and wants no new requests
	HandlerWaits bool // its handler is stuck in a wait for this session
}

const (
	updateDraining = 1 << iota
	updateHandlerWaits
)

// UpdateSize is the length of an encoded Update.
const UpdateSize = 6*8 + 2

// Append encodes u.
func (u *Update) Append(b []byte) []byte {
	var flags byte
	if u.Draining {
		flags |= updateDraining
	}
	if u.HandlerWaits {
		flags |= updateHandlerWaits
	}
	return append(AppendNumbers(b, u.Received, u.Granted[0], u.Granted[1], u.Forfeited[0], u.Forfeited[1], u.Finished), u.Depth, flags)
}

// ParseUpdate is the inverse of Append. It ignores further bytes and unknown flags.
func ParseUpdate(payload []byte) (Update, error) {
	d := denc.NewDecoder(payload)
	u := Update{Received: d.U64(), Granted: [2]uint64{d.U64(), d.U64()}, Forfeited: [2]uint64{d.U64(), d.U64()}, Finished: d.U64(), Depth: d.U8()}
	flags := d.U8()
	u.Draining, u.HandlerWaits = flags&updateDraining != 0, flags&updateHandlerWaits != 0
	return u, malformed(TagUpdate, d)
}

// A Refusal answers a CLIENT_IDENT or SESSION_RECONNECT that gets no session.
type Refusal struct {
	Kind   RefusalKind
	Reason string
}

// A RefusalKind says whether another attempt could succeed.
type RefusalKind uint8

// The kinds. One that is unknown counts as Unable.
const (
	NotAdmitted RefusalKind = iota // not this peer
	Draining                       // the listener is shutting down
	Unable                         // not now
)

const longestReason = 1024

// Encode returns the payload, with a long Reason cut short.
func (r Refusal) Encode() []byte {
	return denc.AppendBlob([]byte{byte(r.Kind)}, []byte(r.Reason[:min(len(r.Reason), longestReason)]))
}

// ParseRefusal is the inverse of Encode.
func ParseRefusal(payload []byte) (Refusal, error) {
	d := denc.NewDecoder(payload)
	r := Refusal{Kind: RefusalKind(d.U8()), Reason: string(d.Blob())}
	return r, malformed(TagRefusal, d)
}
