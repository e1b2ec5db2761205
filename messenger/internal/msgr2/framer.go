package msgr2

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/asyncmsgr/msgr/stack"
)

// A Framer exchanges the frames of a handshake, one at a time. It uses only
// Read and Write, and never reads past a frame's end. After the handshake its
// Encoder and Decoder carry the session.
type Framer struct {
	Encoder Encoder
	Decoder Decoder

	rw io.ReadWriter
}

// NewFramer returns a Framer in checksum mode. pool may be nil.
func NewFramer(rw io.ReadWriter, format Format, pool *stack.Pool) *Framer {
	return &Framer{Encoder: Encoder{format: format}, Decoder: Decoder{format: format, in: input{pool: pool, gradual: !format.Windows}}, rw: rw}
}

// EndHandshake lets go of what an idle session would otherwise keep in memory.
// WriteFrame and ReadFrame must not follow, and the Decoder needs input.
func (f *Framer) EndHandshake() {
	f.rw, f.Decoder.Frame.Payload = nil, nil
	f.Decoder.in.release()
}

// Secure encrypts all later frames, both ways.
func (f *Framer) Secure(secret []byte, isServer bool) error {
	toClient, toServer, err := newCiphers(secret, f.Encoder.format)
	if err != nil {
		return err
	}
	f.Encoder.cipher, f.Decoder.cipher = toServer, toClient
	if isServer {
		f.Encoder.cipher, f.Decoder.cipher = toClient, toServer
	}
	return nil
}

// WriteFrame writes a frame of one segment, in one Write.
func (f *Framer) WriteFrame(tag Tag, payload []byte) error {
	out := Output{Pool: f.Decoder.in.pool}
	defer out.Reset()
	f.Encoder.Control(&out, tag, payload)
	if err := f.Encoder.Seal(&out); err != nil {
		return err
	}
	_, err := f.rw.Write(out.Unwritten().AppendTo(nil))
	return err
}

// ReadFrame reads a frame of one segment with at most limit bytes, which the
// caller may keep. It returns io.EOF only if the stream ends between frames.
func (f *Framer) ReadFrame(limit int) (Tag, []byte, error) {
	d := &f.Decoder
	d.Configure(d.in.pool, limit, -1)
	for {
		step, err := d.Next()
		switch {
		case err != nil:
			return 0, nil, err
		case step == Complete:
			return d.Frame.Tag, bytes.Clone(d.Frame.Payload), nil
		case step == Aborted:
			return 0, nil, fmt.Errorf("%w: the peer withdrew a handshake frame", ErrMalformed)
		}
		part := d.in.pool.Alloc(d.Missing())
		if _, err := io.ReadFull(f.rw, part.Bytes()); err != nil {
			if errors.Is(err, io.EOF) && d.MidFrame() {
				err = io.ErrUnexpectedEOF
			}
			return 0, nil, err
		}
		d.in.pieces = append(d.in.pieces, part)
	}
}
