package denc

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
)

// The kinds of Addr.
const (
	AddrNone uint32 = iota
	AddrV1          // speaks msgr1
	AddrV2          // speaks msgr2
	AddrAny         // a client, which has no listener
)

// Address families and sockaddr sizes are Linux's on every platform.
const (
	familyIPv4, sizeIPv4 = 2, 16
	familyIPv6, sizeIPv6 = 10, 28
)

// An Addr is an entity's network address, plus a nonce that distinguishes one run of
// the process from another. An invalid AddrPort is Ceph's blank address.
type Addr struct {
	Kind, Nonce uint32
	AddrPort    netip.AddrPort
}

// AddrPortOf returns a socket's address as it reads after a trip over the wire:
// with no zone and IPv4 unmapped. It is blank if a is not an IP address and port.
func AddrPortOf(a net.Addr) netip.AddrPort {
	if a == nil {
		return netip.AddrPort{}
	}
	ap, err := netip.ParseAddrPort(a.String())
	if err != nil {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(ap.Addr().Unmap().WithZone(""), ap.Port())
}

// String formats a as Ceph does: v2:ip:port/nonce.
func (a Addr) String() string {
	where := "-"
	if a.AddrPort.IsValid() {
		where = a.AddrPort.String()
	}
	switch a.Kind {
	case AddrNone:
		return "-"
	case AddrV1:
		where = "v1:" + where
	case AddrV2:
		where = "v2:" + where
	}
	return fmt.Sprintf("%s/%d", where, a.Nonce)
}

// Compare orders addresses as Ceph does, by their bytes in memory. Both ends
// must agree on it, because it settles simultaneous dials.
func (a Addr) Compare(b Addr) int { return bytes.Compare(a.sortKey(), b.sortKey()) }

func (a Addr) sortKey() []byte {
	return append(AppendU32(AppendU32(nil, a.Kind), a.Nonce), a.sockaddr()...)
}

func (a Addr) sockaddr() []byte {
	sa := make([]byte, sizeIPv6)
	ip := a.AddrPort.Addr()
	if !ip.IsValid() {
		return sa
	}
	binary.BigEndian.PutUint16(sa[2:], a.AddrPort.Port())
	if ip.Is4() {
		sa[0] = familyIPv4
		copy(sa[4:], ip.AsSlice())
		return sa[:sizeIPv4]
	}
	sa[0] = familyIPv6
	copy(sa[8:], ip.AsSlice())
	return sa
}

// The first byte of an encoded address or list of them.
const (
	markerAddr    = 1
	markerAddrVec = 2
)

// AppendAddr appends one address.
func AppendAddr(b []byte, a Addr) []byte {
	body := AppendBlob(AppendU32(AppendU32(nil, a.Kind), a.Nonce), a.sockaddr())
	return AppendEnvelope(append(b, markerAddr), 1, 1, body)
}

// AppendAddrVec appends all the addresses of one entity.
func AppendAddrVec(b []byte, addrs []Addr) []byte {
	return AppendList(append(b, markerAddrVec), addrs, AppendAddr)
}

// Addr reads one address.
func (d *Decoder) Addr() Addr { return d.addrAfter(d.U8()) }

// AddrVec reads all the addresses of one entity.
func (d *Decoder) AddrVec() []Addr {
	marker := d.U8()
	if marker == markerAddrVec {
		return List(d, (*Decoder).Addr)
	}
	if a := d.addrAfter(marker); d.Err() == nil {
		return []Addr{a}
	}
	return nil
}

func (d *Decoder) addrAfter(marker uint8) Addr {
	if marker != markerAddr {
		d.Failf("an address in encoding %d, which msgr2 does not use", marker)
	}
	body, _ := d.Envelope(1)
	a := Addr{Kind: body.U32(), Nonce: body.U32()}
	given := body.Blob()
	if d.Err() != nil {
		return Addr{}
	}
	var sa [sizeIPv6]byte
	copy(sa[:], given)
	port := binary.BigEndian.Uint16(sa[2:])
	switch family := binary.LittleEndian.Uint16(sa[:]); {
	case family == 0:
	case family == familyIPv4 && len(given) == sizeIPv4:
		a.AddrPort = netip.AddrPortFrom(netip.AddrFrom4([4]byte(sa[4:])), port)
	case family == familyIPv6 && len(given) == sizeIPv6:
		a.AddrPort = netip.AddrPortFrom(netip.AddrFrom16([16]byte(sa[8:])), port)
	default:
		d.Failf("a socket address of family %d in %d bytes", family, len(given))
		return Addr{}
	}
	return a
}
