// Package denc reads and writes Ceph's binary encodings: little-endian integers,
// length-prefixed strings, versioned envelopes, entity names and addresses. Encoders
// append to a byte slice. A [Decoder] checks every length against its input and keeps
// the first error, so it is safe on untrusted data.
package denc

import (
	"encoding/binary"
	"time"
)

// AppendU8 appends one byte.
func AppendU8(b []byte, v uint8) []byte { return append(b, v) }

// AppendU16 appends v, little-endian.
func AppendU16(b []byte, v uint16) []byte { return binary.LittleEndian.AppendUint16(b, v) }

// AppendU32 appends v, little-endian.
func AppendU32(b []byte, v uint32) []byte { return binary.LittleEndian.AppendUint32(b, v) }

// AppendU64 appends v, little-endian.
func AppendU64(b []byte, v uint64) []byte { return binary.LittleEndian.AppendUint64(b, v) }

// AppendI32 appends v in two's complement.
func AppendI32(b []byte, v int32) []byte { return AppendU32(b, uint32(v)) }

// AppendBool appends 1 or 0.
func AppendBool(b []byte, v bool) []byte {
	if v {
		return append(b, 1)
	}
	return append(b, 0)
}

// AppendBlob appends the length of p, then p.
func AppendBlob(b, p []byte) []byte { return append(AppendU32(b, uint32(len(p))), p...) }

// AppendString appends the length of s, then s.
func AppendString(b []byte, s string) []byte { return append(AppendU32(b, uint32(len(s))), s...) }

// AppendList appends the number of items, then each of them.
func AppendList[T any](b []byte, items []T, appendItem func([]byte, T) []byte) []byte {
	b = AppendU32(b, uint32(len(items)))
	for _, item := range items {
		b = appendItem(b, item)
	}
	return b
}

// AppendTime appends t as a utime. The zero Time is written as zero.
func AppendTime(b []byte, t time.Time) []byte {
	if t.IsZero() {
		return AppendU64(b, 0)
	}
	return AppendU32(AppendU32(b, uint32(t.Unix())), uint32(t.Nanosecond()))
}

// AppendDuration appends d as a utime.
func AppendDuration(b []byte, d time.Duration) []byte {
	return AppendU32(AppendU32(b, uint32(d/time.Second)), uint32(d%time.Second))
}

// AppendEnvelope appends body under its version and the oldest version that can read it.
func AppendEnvelope(b []byte, version, compat uint8, body []byte) []byte {
	return AppendBlob(append(b, version, compat), body)
}
