package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/asyncmsgr/msgr/stack"
)

const (
	// HeaderSize is the size of a frame without its payload.
	HeaderSize = 32

	// MaxRange is the largest payload of a frame.
	MaxRange = 256 << 10

	// Overhead is what a Data or End frame uses of the window besides its
	// payload. It accounts for the buffer that even one byte can pin.
	Overhead = 4 << 10

	// FirstWindow is the Limit that each end may assume before it has heard one.
	FirstWindow = 128 << 10
)

// A Kind says what a frame is.
type Kind uint8

// Data and End have numbers, and are sent again if their rail fails.
const (
	Data Kind = iota + 1
	End       // the sender has closed the socket
	Ack
	Probe // asks for an Ack
)

// A Header begins a frame.
type Header struct {
	Kind Kind

	// Urgent on Data or End asks for an Ack at once. On a Probe it says that
	// some rail is silent, so that the receiver probes too.
	Urgent bool

	Seen   uint32 // how many numbered frames have come the other way on this rail
	Limit  uint64 // the window: total payload plus Overhead that this frame's receiver may send, on all rails
	Number uint64
	Length int
}

// Append appends h.
func (h *Header) Append(b []byte) []byte {
	start := len(b)
	b = append(b, byte(h.Kind), 0, 0, 0)
	if h.Urgent {
		b[start+1] = 1
	}
	le := binary.LittleEndian
	b = le.AppendUint32(le.AppendUint64(le.AppendUint64(le.AppendUint32(b, h.Seen), h.Limit), h.Number), uint32(h.Length))
	return le.AppendUint32(b, checksum(b[start:]))
}

func checksum(b []byte) uint32 { return crc32.Checksum(b, crc32.MakeTable(crc32.Castagnoli)) }

func (h *Header) parse(b *[HeaderSize]byte) error {
	le := binary.LittleEndian
	if le.Uint32(b[28:]) != checksum(b[:28]) {
		return errors.New("a frame's header has a wrong checksum")
	}
	length := le.Uint32(b[24:])
	*h = Header{Kind(b[0]), b[1]&1 != 0, le.Uint32(b[4:]), le.Uint64(b[8:]), le.Uint64(b[16:]), int(length)}
	if h.Kind < Data || h.Kind > Probe || length > MaxRange || (length > 0) != (h.Kind == Data) {
		return fmt.Errorf("a frame of kind %d with %d bytes", h.Kind, length)
	}
	return nil
}

// A Receiver takes whole frames. It owns the Buffers in body, but not the slice.
type Receiver interface {
	Receive(h *Header, body stack.Buffers) error
}

// A Decoder cuts a rail's input into frames, without copying their payloads. The zero Decoder is ready.
type Decoder struct {
	raw     [HeaderSize]byte
	filled  int // of raw
	header  Header
	missing int // of the body
	body    stack.Buffers
	spill   []byte // a copy of the rest of a body that arrives in tiny pieces, which would each pin a buffer
}

// Want returns how much to read next. It reads little past the current frame, so
// that a small frame cannot pin a large buffer.
func (d *Decoder) Want() int { return max(d.missing+HeaderSize, 2*Overhead) }

// Feed decodes in, and passes each complete frame to the Receiver. The caller keeps its reference to in.
// After an error, only Release may be called.
func (d *Decoder) Feed(in stack.Buffer, to Receiver) error {
	for in.Len() > 0 {
		var n int
		if d.filled < HeaderSize {
			n = copy(d.raw[d.filled:], in.Bytes())
			if d.filled += n; d.filled < HeaderSize {
				return nil
			}
			if err := d.header.parse(&d.raw); err != nil {
				return err
			}
			d.missing = d.header.Length
		} else {
			n = min(d.missing, in.Len())
			d.keep(in.Slice(0, n))
		}
		if in = in.Slice(n, in.Len()); d.missing == 0 {
			if err := d.deliver(to); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *Decoder) keep(piece stack.Buffer) {
	const sparePieces, usualPiece = 4, 1 << 10
	if d.spill != nil || len(d.body) >= sparePieces+(d.header.Length-d.missing)/usualPiece {
		d.spill = append(d.spill, piece.Bytes()...)
	} else {
		d.body = append(d.body, piece.Retain())
	}
	d.missing -= piece.Len()
}

func (d *Decoder) deliver(to Receiver) error {
	if d.spill != nil {
		d.body, d.spill = append(d.body, stack.Borrow(d.spill).Retain()), nil
	}
	err := to.Receive(&d.header, d.body)
	clear(d.body)
	d.body, d.filled = d.body[:0], 0
	return err
}

// Release frees an unfinished frame.
func (d *Decoder) Release() {
	d.body.Release()
	d.body, d.spill = nil, nil
}
