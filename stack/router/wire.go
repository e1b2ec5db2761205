package router

import (
	"encoding/binary"
	"fmt"
	"io"
	"strings"
	"unicode"
)

// The handshake is a few records each way; docs/router.md has the layout.
const (
	magic      = "msgr-rt"
	version    = 1
	headerSize = len(magic) + 1 + 1 + 4 + 2
	maxText    = 1024
)

type kind uint8

const (
	kindConnect    kind = iota + 1 // the text is the destination
	kindConnected                  // the text is the address that the router dialled
	kindNotAllowed                 // from here on, the text is the reason
	kindUnreachable
	kindFull
	kindBadRequest
	kindUntrusted
	kindWantsCertificate // TLS starts, and the request is sent again
	kindWantsKey         // the text is also the challenge
	kindProof            // the text is the proofs in hex, a space, and the entity
)

type record struct {
	kind  kind
	nonce uint32 // tells apart the sources on one host
	text  string
}

// A protocolError means that the peer does not speak this handshake.
type protocolError string

func (e protocolError) Error() string { return string(e) }

func (r record) write(w io.Writer) error {
	text := r.text[:min(len(r.text), maxText)]
	p := append([]byte(magic), version, byte(r.kind))
	p = binary.BigEndian.AppendUint32(p, r.nonce)
	p = binary.BigEndian.AppendUint16(p, uint16(len(text)))
	_, err := w.Write(append(p, text...))
	return err
}

// readRecord reads no byte past the record, and returns only printable text.
func readRecord(r io.Reader) (record, error) {
	header := make([]byte, headerSize)
	opening, fields := header[:len(magic)+1], header[len(magic)+1:]
	if _, err := io.ReadFull(r, opening); err != nil {
		return record{}, err
	}
	if string(opening[:len(magic)]) != magic {
		return record{}, protocolError(fmt.Sprintf("got %q in place of a router handshake", opening))
	}
	if got := opening[len(magic)]; got != version {
		return record{}, protocolError(fmt.Sprintf("got version %d of the router handshake, want %d", got, version))
	}
	if _, err := io.ReadFull(r, fields); err != nil {
		return record{}, err
	}
	size := binary.BigEndian.Uint16(fields[5:])
	if size > maxText {
		return record{}, protocolError(fmt.Sprintf("got a handshake text of %d bytes, want at most %d", size, maxText))
	}
	text := make([]byte, size)
	if _, err := io.ReadFull(r, text); err != nil {
		return record{}, err
	}
	return record{kind(fields[0]), binary.BigEndian.Uint32(fields[1:]), strings.Map(printable, string(text))}, nil
}

// readKind reads a record that must be of one kind.
func readKind(r io.Reader, want kind) (record, error) {
	got, err := readRecord(r)
	if err == nil && got.kind != want {
		return record{}, protocolError(fmt.Sprintf("got a record of kind %d in place of one of kind %d", got.kind, want))
	}
	return got, err
}

func printable(r rune) rune {
	if unicode.IsPrint(r) && r != unicode.ReplacementChar {
		return r
	}
	return '?'
}
