// Package wire encodes and validates what the RDMA stack sends: the handshake messages
// of both dialects, which travel over TCP, and the native dialect's records. A record
// is one SEND, whose 32 bits of immediate data hold its kind and the credits that it
// returns. docs/rdma-wire.md gives the layouts.
package wire

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/credit"
)

// A Kind says what a record's payload is.
type Kind uint8

// The kinds of record.
const (
	KindData    Kind = 1 // bytes of the stream
	KindOffer   Kind = 2 // an Offer
	KindControl Kind = 3 // nothing
	KindFiller  Kind = 4 // nothing; it uses up a receive that the peer wants back
)

// The layout of a record's immediate data.
const (
	controlShift = 8
	flagShift    = 10
	kindShift    = 12
	windowShift  = 16
	usedBits     = 1<<25 - 1

	// The flags lie in bits 10, 11, 15 and 24.
	flagBits = uint32(credit.Probe|credit.Short|credit.Starved|credit.Reclaim) << flagShift
)

// Header returns a record's immediate data.
func Header(kind Kind, g credit.Grant) uint32 {
	return uint32(g.Data) | uint32(g.Control)<<controlShift | uint32(g.Flags)<<flagShift |
		uint32(kind)<<kindShift | uint32(g.Window)<<windowShift
}

// ParseHeader decodes the immediate data of a record with length bytes of payload.
func ParseHeader(imm uint32, length int) (Kind, credit.Grant, error) {
	kind := Kind(imm >> kindShift & 7)
	fits := kind == KindData && length > 0 || kind == KindOffer && length == OfferSize ||
		(kind == KindControl || kind == KindFiller) && length == 0
	if imm&^usedBits != 0 || !fits {
		return 0, credit.Grant{}, fmt.Errorf("a record of %d bytes with the header %#x", length, imm)
	}
	return kind, credit.Grant{
		Data: int(imm & 0xff), Control: int(imm >> controlShift & 3),
		Window: int(imm >> windowShift & 0xff), Flags: credit.Flags(imm & flagBits >> flagShift),
	}, nil
}

const (
	// OfferSize is the length of an encoded Offer.
	OfferSize = 16

	// MaxOffer is the most bytes in one Offer.
	MaxOffer = 4 << 20
)

// An Offer stands for the next Len bytes of the stream, which the reader pulls.
type Offer struct {
	Addr uint64
	RKey uint32
	Len  int
}

// Put encodes o into the first OfferSize bytes of p.
func (o Offer) Put(p []byte) {
	binary.LittleEndian.PutUint64(p, o.Addr)
	binary.LittleEndian.PutUint32(p[8:], o.RKey)
	binary.LittleEndian.PutUint32(p[12:], uint32(o.Len))
}

// ParseOffer decodes the payload of an offer record.
func ParseOffer(p []byte) (Offer, error) {
	if len(p) != OfferSize {
		return Offer{}, fmt.Errorf("an offer record of %d bytes", len(p))
	}
	addr, n := binary.LittleEndian.Uint64(p), binary.LittleEndian.Uint32(p[12:])
	if n == 0 || n > MaxOffer || addr > math.MaxUint64-uint64(n) {
		return Offer{}, fmt.Errorf("an offer of %d bytes at %#x", n, addr)
	}
	return Offer{Addr: addr, RKey: binary.LittleEndian.Uint32(p[8:]), Len: int(n)}, nil
}
