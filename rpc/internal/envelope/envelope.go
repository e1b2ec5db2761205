// Package envelope encodes the header that package rpc puts on each message: which call it
// belongs to, and that call's method, metadata, status and stream credit.
//
// An envelope travels in the message's Middle, in protobuf's wire format, so unknown
// fields are skipped. docs/wire.md lists the fields.
package envelope

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protowire"
)

const (
	// MessageType is the Type of every message that has an envelope.
	MessageType = 0x7270

	// Largest is the most that an envelope may weigh: its bytes, and entryWeight for each value of its metadata.
	Largest = 1 << 20

	// As in HTTP/2. It bounds the memory that many tiny entries take once they are parsed.
	entryWeight = 32
)

// Flags say what an envelope does. One can do several things, in the order of this list.
type Flags uint64

const (
	Hello   Flags = 1 << iota // a client's first Call
	Welcome                   // the answer to it
	GoAway                    // the server wants no new calls on this Conn
	Open                      // begins a call
	Header                    // the server's header, which may be empty
	Message                   // Data holds a message, and then its bulk
	End                       // the sender has no more messages; from a server, with the status
	Cancel                    // the client has given up
)

// Has reports whether f has any of flags.
func (f Flags) Has(flags Flags) bool { return f&flags != 0 }

// An Envelope is the header of one message. Zero fields are not encoded.
type Envelope struct {
	Call  uint64 // chosen by the client, and never used again on its Conn
	Flags Flags

	// With Open.
	Method, Codec, Compressor string
	Timeout                   time.Duration

	Metadata metadata.MD // with Open or Header
	Trailer  metadata.MD // with End

	// With Message. Withheld is the size of a message that was left out for being over Limit.
	Size, Withheld int

	// With End or Cancel. Details is a google.rpc.Status that has only its details.
	Code    codes.Code
	Text    string
	Details []byte

	// Credit for a stream: the total cost read so far, and how much may be sent beyond that.
	Read, Window int64

	Limit int // with Welcome: the largest message that the server takes
}

const (
	callField protowire.Number = iota + 1
	flagsField
	methodField
	timeoutField
	metadataField
	sizeField
	codeField
	textField
	detailsField
	trailerField
	codecField
	compressorField
	readField
	windowField
	withheldField
	limitField
)

// ErrTooHeavy means an envelope over Largest.
var ErrTooHeavy = errors.New("the metadata and status of a call take more than 1 MiB; put large values in its message")

// Append encodes e.
func (e *Envelope) Append(b []byte) ([]byte, error) {
	start := len(b)
	b = appendNumber(b, callField, e.Call)
	b = appendNumber(b, flagsField, e.Flags)
	b = appendText(b, methodField, e.Method)
	b = appendNumber(b, timeoutField, e.Timeout)
	b, entries := appendMetadata(b, metadataField, e.Metadata)
	b = appendNumber(b, sizeField, e.Size)
	b = appendNumber(b, codeField, e.Code)
	b = appendText(b, textField, e.Text)
	b = appendText(b, detailsField, e.Details)
	b, trailers := appendMetadata(b, trailerField, e.Trailer)
	b = appendText(b, codecField, e.Codec)
	b = appendText(b, compressorField, e.Compressor)
	b = appendNumber(b, readField, e.Read)
	b = appendNumber(b, windowField, e.Window)
	b = appendNumber(b, withheldField, e.Withheld)
	b = appendNumber(b, limitField, e.Limit)
	if len(b)-start+(entries+trailers)*entryWeight > Largest {
		return b[:start], ErrTooHeavy
	}
	return b, nil
}

func appendNumber[N ~int | ~int64 | ~uint32 | ~uint64](b []byte, field protowire.Number, n N) []byte {
	if n == 0 {
		return b
	}
	return binary.AppendUvarint(appendTag(b, field, protowire.VarintType), uint64(n))
}

func appendTag(b []byte, field protowire.Number, kind protowire.Type) []byte {
	return binary.AppendUvarint(b, protowire.EncodeTag(field, kind))
}

func appendText[T string | []byte](b []byte, field protowire.Number, text T) []byte {
	if len(text) == 0 {
		return b
	}
	return append(binary.AppendUvarint(appendTag(b, field, protowire.BytesType), uint64(len(text))), text...)
}

// Parse fills a zero Envelope, and returns its weight. Only Details points into
// b. It skips fields that it does not know. After an error, e has the fields that came before it.
func (e *Envelope) Parse(b []byte) (weight int, err error) {
	for weight = len(b); len(b) > 0; {
		field, kind, n := protowire.ConsumeTag(b)
		if n < 0 {
			return 0, errBroken
		}
		switch b = b[n:]; kind {
		case protowire.VarintType:
			var number uint64
			number, n = protowire.ConsumeVarint(b)
			e.setNumber(field, number)
		case protowire.BytesType:
			var text []byte
			if text, n = protowire.ConsumeBytes(b); field == metadataField || field == trailerField {
				weight += entryWeight
			}
			if weight > Largest {
				return 0, ErrTooHeavy
			}
			if err := e.setText(field, text); err != nil {
				return 0, err
			}
		case protowire.Fixed32Type, protowire.Fixed64Type:
			n = protowire.ConsumeFieldValue(field, kind, b)
		default:
			return 0, fmt.Errorf("field %d has the wire type %d", field, kind)
		}
		if n < 0 {
			return 0, errBroken
		}
		if b = b[n:]; weight > Largest {
			return 0, ErrTooHeavy
		}
	}
	return weight, nil
}

var errBroken = errors.New("a field is malformed or cut short")

// setNumber holds each number to a range in which sums of them cannot overflow.
func (e *Envelope) setNumber(field protowire.Number, n uint64) {
	size, long := int(min(n, math.MaxInt32)), int64(min(n, math.MaxInt64/4))
	switch field {
	case callField:
		e.Call = n
	case flagsField:
		e.Flags = Flags(n)
	case timeoutField:
		e.Timeout = time.Duration(long)
	case sizeField:
		e.Size = size
	case codeField:
		e.Code = codes.Code(min(n, math.MaxUint32))
	case readField:
		e.Read = long
	case windowField:
		e.Window = long
	case withheldField:
		e.Withheld = size
	case limitField:
		e.Limit = size
	}
}

func (e *Envelope) setText(field protowire.Number, text []byte) error {
	switch field {
	case methodField:
		e.Method = string(text)
	case metadataField:
		return addEntry(&e.Metadata, text)
	case textField:
		e.Text = string(text)
	case detailsField:
		e.Details = text
	case trailerField:
		return addEntry(&e.Trailer, text)
	case codecField:
		e.Codec = string(text)
	case compressorField:
		e.Compressor = string(text)
	}
	return nil
}
