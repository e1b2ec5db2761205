package msgr2

import (
	"fmt"

	"github.com/asyncmsgr/msgr/internal/denc"
)

// Ceph's cluster feature bits. Real daemons demand bits that only shape the
// messages above this layer, so we claim all that release 16 has.
const (
	SupportedFeatures uint64 = 0x3f01cfbdfffdffff
	RequiredFeatures  uint64 = 1 << 59 // addresses in the msgr2 encoding
)

const flagLossy = 1

// An Ident is the payload of CLIENT_IDENT or SERVER_IDENT.
type Ident struct {
	Addr                denc.Addr // the sender's
	Target              denc.Addr // only in CLIENT_IDENT
	Number              int64
	GlobalSeq           uint64
	Supported, Required uint64
	Lossy               bool
	Cookie              uint64
	Terms               Terms // zero unless windows were agreed
}

// Encode returns the payload for one of the two tags.
func (id *Ident) Encode(tag Tag) []byte {
	b := denc.AppendAddrVec(nil, []denc.Addr{id.Addr})
	if tag == TagClientIdent {
		b = denc.AppendAddr(b, id.Target)
	}
	var flags uint64
	if id.Lossy {
		flags = flagLossy
	}
	b = AppendNumbers(b, uint64(id.Number), id.GlobalSeq, id.Supported, id.Required, flags, id.Cookie)
	if id.Terms != (Terms{}) {
		b = denc.AppendU32(denc.AppendU32(b, id.Terms.MaxMessage), id.Terms.Window)
		b = appendText(b, id.Terms.ID, longestName)
	}
	return b
}

// ParseIdent is the inverse of Encode.
func ParseIdent(tag Tag, payload []byte, format Format) (Ident, error) {
	d := denc.NewDecoder(payload)
	id := Ident{Addr: ownAddr(d)}
	if tag == TagClientIdent {
		id.Target = d.Addr()
	}
	id.Number, id.GlobalSeq, id.Supported, id.Required = d.I64(), d.U64(), d.U64(), d.U64()
	id.Lossy, id.Cookie = d.U64()&flagLossy != 0, d.U64()
	if format.Windows {
		id.Terms = Terms{MaxMessage: d.U32(), Window: d.U32(), ID: readText(d, longestName)}
	}
	return id, malformed(tag, d)
}

// A Reconnect is the payload of SESSION_RECONNECT.
type Reconnect struct {
	Addr                       denc.Addr // the sender's
	ClientCookie, ServerCookie uint64
	GlobalSeq, ConnectSeq      uint64
	Received                   uint64 // the last message that the sender has
}

// Encode returns the payload.
func (r *Reconnect) Encode() []byte {
	b := denc.AppendAddrVec(nil, []denc.Addr{r.Addr})
	return AppendNumbers(b, r.ClientCookie, r.ServerCookie, r.GlobalSeq, r.ConnectSeq, r.Received)
}

// ParseReconnect is the inverse of Encode.
func ParseReconnect(payload []byte) (Reconnect, error) {
	d := denc.NewDecoder(payload)
	r := Reconnect{ownAddr(d), d.U64(), d.U64(), d.U64(), d.U64(), d.U64()}
	return r, malformed(TagSessionReconnect, d)
}

// ownAddr picks, from all the addresses of an entity, the one that speaks msgr2.
func ownAddr(d *denc.Decoder) denc.Addr {
	for _, addr := range d.AddrVec() {
		if addr.Kind == denc.AddrV2 || addr.Kind == denc.AddrAny {
			return addr
		}
	}
	return denc.Addr{}
}

func malformed(tag Tag, d *denc.Decoder) error {
	if err := d.Err(); err != nil {
		return fmt.Errorf("%w: tag %d: %w", ErrMalformed, tag, err)
	}
	return nil
}

// AppendNumbers encodes the payloads that are plain numbers.
func AppendNumbers(b []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		b = le.AppendUint64(b, n)
	}
	return b
}

// ParseNumber reads the number that a payload starts with. A keepalive's
// time stamp counts as one, since it is only ever echoed.
func ParseNumber(tag Tag, payload []byte) (uint64, error) {
	if len(payload) < 8 {
		return 0, fmt.Errorf("%w: tag %d with %d bytes, want 8", ErrMalformed, tag, len(payload))
	}
	return le.Uint64(payload), nil
}
