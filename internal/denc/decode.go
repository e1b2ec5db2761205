package denc

import (
	"encoding/binary"
	"fmt"
	"time"
)

// A Decoder reads values from a byte string. After its first failure every
// method returns a zero value, so a caller checks Err once, at the end.
// Bytes left unread are no error: Ceph extends a structure by appending to it.
type Decoder struct {
	rest  []byte
	err   error
	outer *Decoder // of an envelope's body; holds the error for both
}

// NewDecoder reads from b.
func NewDecoder(b []byte) *Decoder { return &Decoder{rest: b} }

// Err returns the first failure.
func (d *Decoder) Err() error {
	if d.outer != nil {
		return d.outer.Err()
	}
	return d.err
}

// Failf records a failure, unless there is one already.
func (d *Decoder) Failf(format string, args ...any) {
	if d.outer != nil {
		d.outer.Failf(format, args...)
	} else if d.err == nil {
		d.err = fmt.Errorf(format, args...)
	}
}

// Len returns the number of unread bytes.
func (d *Decoder) Len() int {
	if d.Err() != nil {
		return 0
	}
	return len(d.rest)
}

// Bytes returns the next n bytes, which alias the input.
func (d *Decoder) Bytes(n int) []byte {
	if n < 0 || n > d.Len() {
		d.Failf("a field of %d bytes where %d remain", uint32(n), d.Len())
		return nil
	}
	p := d.rest[:n:n]
	d.rest = d.rest[n:]
	return p
}

func (d *Decoder) integer(size int) uint64 {
	var word [8]byte
	copy(word[:], d.Bytes(size))
	return binary.LittleEndian.Uint64(word[:])
}

// U8 reads one byte.
func (d *Decoder) U8() uint8 { return uint8(d.integer(1)) }

// U16 reads a little-endian integer.
func (d *Decoder) U16() uint16 { return uint16(d.integer(2)) }

// U32 reads a little-endian integer.
func (d *Decoder) U32() uint32 { return uint32(d.integer(4)) }

// U64 reads a little-endian integer.
func (d *Decoder) U64() uint64 { return d.integer(8) }

// I32 reads a two's complement integer.
func (d *Decoder) I32() int32 { return int32(d.integer(4)) }

// I64 reads a two's complement integer.
func (d *Decoder) I64() int64 { return int64(d.integer(8)) }

// Bool reads one byte; any but 0 is true.
func (d *Decoder) Bool() bool { return d.U8() != 0 }

// Blob reads a length and that many bytes, which alias the input.
func (d *Decoder) Blob() []byte { return d.Bytes(int(d.U32())) }

// Text reads a length and that many bytes, as a string.
func (d *Decoder) Text() string { return string(d.Blob()) }

// Duration reads a utime that is a length of time.
func (d *Decoder) Duration() time.Duration {
	return time.Duration(d.U32())*time.Second + time.Duration(d.U32())
}

// Time reads a utime. Zero gives the zero Time.
func (d *Decoder) Time() time.Time {
	since := d.Duration()
	if since == 0 {
		return time.Time{}
	}
	return time.Unix(0, 0).Add(since)
}

// Envelope reads a versioned structure and returns a Decoder for its body,
// which shares d's error. known is the newest version that the caller can read.
func (d *Decoder) Envelope(known uint8) (body *Decoder, version uint8) {
	version, compat := d.U8(), d.U8()
	if compat > known {
		d.Failf("a structure that needs a reader of version %d, where %d is known", compat, known)
	}
	return &Decoder{rest: d.Blob(), outer: d}, version
}

// List reads a count and that many items. It grows as items arrive, so a false
// count costs nothing. readItem must consume at least one byte.
func List[T any](d *Decoder, readItem func(*Decoder) T) []T {
	var items []T
	for range d.U32() {
		item := readItem(d)
		if d.Err() != nil {
			return nil
		}
		items = append(items, item)
	}
	return items
}
