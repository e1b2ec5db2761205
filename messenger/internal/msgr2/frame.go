// Package msgr2 encodes and decodes Ceph's msgr2 frames and their payloads, with this
// library's extensions. It opens no socket and keeps no session.
//
// A frame is a preamble, up to four segments, and an epilogue. A message's segments are
// its header, front, middle and data. There are four layouts: revision 2.0 or 2.1, each
// checksummed or encrypted ("sealed"). An [Encoder] appends frames to an [Output],
// referring to large buffers without copying them. A [Decoder] is a state machine that
// consumes input as it arrives, and stops wherever its caller must choose or reserve
// memory. A [Framer] wraps both for the handshake.
package msgr2

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/asyncmsgr/msgr/messenger/internal/crc32c"
)

// A Tag is the kind of a frame.
type Tag uint8

// Ceph's tags, and our own.
const (
	TagHello Tag = iota + 1
	TagAuthRequest
	TagAuthBadMethod
	TagAuthReplyMore
	TagAuthRequestMore
	TagAuthDone
	TagAuthSignature
	TagClientIdent
	TagServerIdent
	TagIdentMissingFeatures
	TagSessionReconnect
	TagSessionReset
	TagSessionRetry
	TagSessionRetryGlobal
	TagSessionReconnectOK
	TagWait
	TagMessage
	TagKeepalive
	TagKeepaliveAck
	TagAck

	// TagGoodbye ends a session for good; its payload is that of an ack, then
	// a byte that says why. Only a peer whose banner has our extension bit gets it.
	TagGoodbye Tag = 0xc0

	// These go only to a peer that has agreed on windows.
	TagUpdate   Tag = 0xc1 // see Update
	TagRefusal  Tag = 0xc2 // see Refusal
	TagStory    Tag = 0xc3 // see Story
	TagKeyProof Tag = 0xc4 // see handshake.Credential
)

// MaxControlFrame limits the payload of every frame but a message, once the peer has authenticated.
const MaxControlFrame = 4096

// A Format is what the two banners agreed on.
type Format struct {
	Revision1 bool // msgr2.1, not 2.0
	Windows   bool // both ends keep to windows, and send large messages in fragments

	// These follow from ms_crc_data = false.
	NoDataSum bool // both ends asked: a message's data is neither summed nor checked
	Unchecked bool // the peer is Ceph, which may then leave out the sum of every segment
}

// Every decoding error wraps one of these.
var (
	ErrChecksum  = errors.New("msgr2: frame damaged in transit")
	ErrMalformed = errors.New("msgr2: malformed frame")
	ErrTooLarge  = errors.New("msgr2: frame too large")
)

const (
	maxSegments  = 4
	preambleSize = 32
	headerSize   = 41
	crcSize      = 4

	epilogueSize21 = 1 + 3*crcSize
	epilogueSize20 = 1 + maxSegments*crcSize

	// The first byte of an epilogue.
	statusComplete = 0xe
	statusAborted  = 0x1

	segmentAlign = 8
	dataAlign    = 4096
)

// The segments of a message frame. Other frames have only the first.
const (
	segHeader = iota
	segFront
	segMiddle
	segData
)

var le = binary.LittleEndian

// emptySum is the checksum of an empty segment, and where that of any other starts.
const emptySum = ^uint32(0)

func segmentCRC(p []byte) uint32 {
	if len(p) == 0 {
		return emptySum
	}
	return crc32c.Update(emptySum, p)
}

// A preamble announces a frame. Messages of one size often come in runs, so it
// keeps its wire form, and is encoded or parsed only when that changes.
type preamble struct {
	tag     Tag
	count   int
	lengths [maxSegments]int
	wire    [preambleSize]byte
}

func (p *preamble) announceMessage(front, middle, data int) {
	if p.tag != TagMessage || p.lengths[segFront] != front || p.lengths[segMiddle] != middle || p.lengths[segData] != data {
		p.announceAnew(front, middle, data)
	}
}

func (p *preamble) announceAnew(front, middle, data int) {
	*p = preamble{tag: TagMessage, count: maxSegments, lengths: [...]int{headerSize, front, middle, data}}
	for p.lengths[p.count-1] == 0 {
		p.count--
	}
	p.encode()
}

// bodySize is the bytes after the first segment.
func (p *preamble) bodySize() int {
	return p.lengths[segFront] + p.lengths[segMiddle] + p.lengths[segData]
}

func (p *preamble) put(dst []byte) { *(*[preambleSize]byte)(dst) = p.wire }

func (p *preamble) encode() {
	dst := p.wire[:]
	dst[0], dst[1] = byte(p.tag), byte(p.count)
	for i := range p.count {
		align := uint16(segmentAlign)
		if i == segData {
			align = dataAlign
		}
		le.PutUint32(dst[2+6*i:], uint32(p.lengths[i]))
		le.PutUint16(dst[6+6*i:], align)
	}
	le.PutUint32(dst[28:], crc32c.Update(0, dst[:28]))
}

func (p *preamble) parse(src []byte) error {
	wire := (*[preambleSize]byte)(src)
	if p.count != 0 && *wire == p.wire {
		return nil
	}
	if crc32c.Update(0, src[:28]) != le.Uint32(src[28:]) {
		return fmt.Errorf("%w: wrong preamble checksum", ErrChecksum)
	}
	*p = preamble{tag: Tag(src[0]), count: int(src[1])}
	if p.count < 1 || p.count > maxSegments || p.count > 1 && p.tag != TagMessage {
		return fmt.Errorf("%w: tag %d with %d segments", ErrMalformed, p.tag, p.count)
	}
	var total uint64
	for i := range p.count {
		length := le.Uint32(src[2+6*i:])
		p.lengths[i], total = int(length), total+uint64(length)
	}
	switch {
	case total > math.MaxInt/2: // where int has 32 bits, a negative size would pass every limit
		return fmt.Errorf("%w: %d bytes, more than this machine can address", ErrTooLarge, total)
	case src[26] != 0:
		return fmt.Errorf("%w: flags %#x, though compression was not agreed", ErrMalformed, src[26])
	case p.count > 1 && p.lengths[p.count-1] == 0:
		return fmt.Errorf("%w: the last of %d segments is empty", ErrMalformed, p.count)
	case p.tag == TagMessage && p.lengths[segHeader] != headerSize:
		return fmt.Errorf("%w: message header of %d bytes, want %d", ErrMalformed, p.lengths[segHeader], headerSize)
	}
	p.wire = *wire
	return nil
}

// A Header is the first segment of a message.
type Header struct {
	Seq, TID, AckSeq                       uint64
	Type, Priority, Version, CompatVersion uint16

	// These are zero unless windows were agreed. They lie in bytes that Ceph leaves unused.
	Remaining uint32 // bytes of the message that follow in later frames
	Flags     Flags
}

// Flags say what a message frame is, besides the whole or the start of a message.
type Flags uint16

const (
	// Continues marks each fragment of a message but the first.
	Continues Flags = 1 << iota
	// WantsAck asks for an ack at once, on a lossy session too.
	WantsAck
	// ReplyTooLarge marks an empty message that stands for a reply over the caller's limit.
	ReplyTooLarge
)

// MaxFragment is the largest body of one frame where windows were agreed.
// It has room for a header of the application's beside 1 MiB of data.
const MaxFragment = 1<<20 + 64<<10

func (h *Header) put(dst []byte) {
	const completeAndUnsigned = 3 // the flags that Ceph sends
	dst = dst[:headerSize]
	le.PutUint64(dst[0:], h.Seq)
	le.PutUint64(dst[8:], h.TID)
	le.PutUint16(dst[16:], h.Type)
	le.PutUint16(dst[18:], h.Priority)
	le.PutUint16(dst[20:], h.Version)
	le.PutUint32(dst[22:], h.Remaining)
	le.PutUint16(dst[26:], 0)
	le.PutUint64(dst[28:], h.AckSeq)
	dst[36] = completeAndUnsigned
	le.PutUint16(dst[37:], h.CompatVersion)
	le.PutUint16(dst[39:], uint16(h.Flags))
}

func (h *Header) parse(src []byte, format Format) {
	src = src[:headerSize]
	h.Seq = le.Uint64(src[0:])
	h.TID = le.Uint64(src[8:])
	h.Type = le.Uint16(src[16:])
	h.Priority = le.Uint16(src[18:])
	h.Version = le.Uint16(src[20:])
	h.AckSeq = le.Uint64(src[28:])
	h.CompatVersion = le.Uint16(src[37:])
	if format.Windows {
		h.Remaining, h.Flags = le.Uint32(src[22:]), Flags(le.Uint16(src[39:]))
	}
}
