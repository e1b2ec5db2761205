// Package wire encodes the rails protocol: one hello from each end, then frames.
// docs/rails.md has the layout.
package wire

import (
	"errors"
	"fmt"
	"io"
	"net/netip"

	"github.com/asyncmsgr/msgr/internal/denc"
)

// Magic begins every hello. Its empty line makes servers of text protocols
// answer or hang up, where they would otherwise wait for more.
const Magic = "msgr rails 1\r\n\r\n"

// MaxRails is the most addresses in a hello, and the most rails of a socket.
const MaxRails = 16

const maxHello = 1024

// A Verb says what a hello is for.
type Verb uint8

// A dialer says Open or Join, and the listener Welcome or Refused.
const (
	Open Verb = iota + 1
	Join
	Welcome
	Refused
)

// A Token names a socket. It is random, and only the socket's two ends are told it.
type Token [16]byte

// A Hello is the first thing that either end says. Each Verb uses some of the fields.
type Hello struct {
	Verb  Verb
	Token Token // Join, and the Welcome to an Open

	Rail    uint8  // Join: which of the socket's rails this is
	Attempt uint32 // Join: counts that rail's dials, so that a late one cannot replace a newer

	Rails []netip.Prefix // Open: the dialer's addresses, each with the length of its subnet

	// In a Welcome, Endpoints are the listener's rail addresses; if there are none, the
	// socket continues as a plain one. In an Open, the only entry, if any, is the
	// address that the dialer wanted but could not reach.
	Endpoints []netip.AddrPort
}

// Append appends h, with the magic.
func (h Hello) Append(b []byte) []byte {
	body := append([]byte{byte(h.Verb)}, h.Token[:]...)
	body = denc.AppendU32(denc.AppendU8(body, h.Rail), h.Attempt)
	body = denc.AppendList(body, h.Rails, func(b []byte, p netip.Prefix) []byte {
		return denc.AppendU8(denc.AppendBlob(b, p.Addr().AsSlice()), uint8(p.Bits()))
	})
	body = denc.AppendList(body, h.Endpoints, func(b []byte, a netip.AddrPort) []byte {
		return denc.AppendU16(denc.AppendBlob(b, a.Addr().AsSlice()), a.Port())
	})
	return denc.AppendBlob(append(b, Magic...), body)
}

// ErrNotRails means that the peer speaks some other protocol.
var ErrNotRails = errors.New("the peer does not speak the rails protocol")

// ReadMagic reads no further than the magic, and stops at the first read that
// differs from it. It returns what it has read.
func ReadMagic(r io.Reader) ([]byte, error) {
	head := make([]byte, 0, len(Magic))
	for len(head) < len(Magic) {
		n, err := r.Read(head[len(head):cap(head)])
		if head = head[:len(head)+n]; string(head) != Magic[:len(head)] {
			return head, ErrNotRails
		} else if err != nil {
			return head, err
		}
	}
	return head, nil
}

// ReadHello reads what follows the magic, and no further.
func ReadHello(r io.Reader) (h Hello, err error) {
	var prefix [4]byte
	if _, err = io.ReadFull(r, prefix[:]); err != nil {
		return h, err
	}
	size := denc.NewDecoder(prefix[:]).U32()
	if size > maxHello {
		return h, fmt.Errorf("a hello of %d bytes, where the most is %d", size, maxHello)
	}
	body := make([]byte, size)
	if _, err = io.ReadFull(r, body); err != nil {
		return h, err
	}
	d := denc.NewDecoder(body)
	h.Verb = Verb(d.U8())
	copy(h.Token[:], d.Bytes(len(h.Token)))
	h.Rail, h.Attempt = d.U8(), d.U32()
	h.Rails = denc.List(d, func(d *denc.Decoder) netip.Prefix {
		p := netip.PrefixFrom(readIP(d), int(d.U8()))
		if !p.IsValid() {
			d.Failf("a subnet that is longer than its address")
		}
		return p
	})
	h.Endpoints = denc.List(d, func(d *denc.Decoder) netip.AddrPort { return netip.AddrPortFrom(readIP(d), d.U16()) })
	if h.Rail >= MaxRails || len(h.Rails) > MaxRails || len(h.Endpoints) > MaxRails {
		d.Failf("more than %d rails", MaxRails)
	}
	return h, d.Err()
}

func readIP(d *denc.Decoder) netip.Addr {
	ip, ok := netip.AddrFromSlice(d.Blob())
	if !ok {
		d.Failf("an address that is neither IPv4 nor IPv6")
	}
	return ip
}
