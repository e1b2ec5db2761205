package msgr2

import (
	"fmt"

	"github.com/asyncmsgr/msgr/messenger/internal/crc32c"
	"github.com/asyncmsgr/msgr/stack"
)

// SmallMessage is the largest body that a Decoder takes without announcing it.
const SmallMessage = 64 << 10

// readSize is the least that a Decoder asks of its socket.
const readSize = 64 << 10

// A Frame is what a Decoder has read and checked.
type Frame struct {
	Tag      Tag
	WireSize int

	// Payload belongs to any frame but a message. It is good until the next call of Next.
	Payload []byte

	// The rest belongs to a message. Whoever takes Head and Data releases
	// them, and leaves Head zero and Data empty for the next frame.
	Header        Header
	Front, Middle []byte
	Head          stack.Buffer // the memory under Front and Middle
	Data          stack.Buffers
	Placed        int // bytes of data that came before Data, and went where Decoder.Place said
}

func (f *Frame) release() {
	f.Head.Release()
	f.Data.Release()
	clear(f.Data)
	*f = Frame{Tag: f.Tag, WireSize: f.WireSize, Data: f.Data[:0]}
}

// A Step says where Next stopped.
type Step int

const (
	// NeedInput means that every byte so far is used: call Fill.
	NeedInput Step = iota
	// Announced means that a message above SmallMessage has begun, and that
	// nothing is allocated for it yet. BodySize gives its size, and the
	// Frame's header has its number and TID, which nothing has checked so far.
	Announced
	// DataNext follows Announced, if the data could be placed: see Place. The Frame's header is checked now.
	DataNext
	// Complete means that Frame is whole and checked.
	Complete
	// Aborted means that the sender withdrew the frame.
	Aborted
)

type phase uint8

const (
	inPreamble phase = iota
	inTID            // the start of the header of a frame to announce
	inHead           // all segments but data; everything, if sealed
	inData
	inEpilogue
)

// A Decoder reads one direction of a socket. After an error it is good only for Release.
type Decoder struct {
	Frame    Frame
	Received uint64 // bytes, by Fill

	// Sparing limits Fill's read-ahead, so that a message's data stays in the socket until
	// Place has chosen its destination.
	Sparing bool

	format     Format
	cipher     *gcm // nil in checksum mode
	in         input
	maxControl int
	maxMessage int

	phase    phase
	preamble preamble
	need     int // bytes that the phase takes, less the data already passed to Frame
	left     int // bytes of the frame not yet passed to Frame
	repeat   int // the size of the last frame, if nextLikeLast can take another like it; else 0
	sums     [maxSegments]uint32
	start    [sealedStartSize]byte // the decrypted preamble, and what came with it
	place    placement
}

// Configure sets where memory comes from, the largest payload of a control
// frame, and the largest message body. A negative maxMessage refuses messages.
func (d *Decoder) Configure(pool *stack.Pool, maxControl, maxMessage int) {
	d.in.pool, d.maxControl, d.maxMessage = pool, maxControl, maxMessage
}

// A Source is the reading half of a stack.Socket.
type Source interface {
	ReadBuffers(dst stack.Buffers, limit int) (stack.Buffers, error)
}

// Fill waits for more input. Call it only after NeedInput.
func (d *Decoder) Fill(src Source) (err error) {
	const nextStart = 128 // lets the read that ends a large frame announce the next
	limit := max(readSize, d.Missing()+nextStart)
	switch {
	case !d.Sparing || d.phase == inData:
	case d.phase != inHead:
		limit = nextStart
	case d.BodySize() > SmallMessage:
		limit = d.need - d.in.partial() + nextStart
	}
	d.in.pieces, err = src.ReadBuffers(d.in.pieces, limit)
	d.Received += uint64(d.in.pieces.Len())
	return err
}

// More reports whether input is left over after the current frame.
func (d *Decoder) More() bool { return d.in.more() }

// MidFrame reports whether part of a frame has arrived.
func (d *Decoder) MidFrame() bool { return d.phase != inPreamble || d.in.partial() > 0 }

// Missing returns how many more bytes the current frame is known to need.
func (d *Decoder) Missing() int {
	if d.phase == inPreamble {
		return d.startSize() - d.in.partial()
	}
	return d.left - d.in.partial()
}

// BodySize returns the size of the current message's front, middle and data.
func (d *Decoder) BodySize() int { return d.preamble.bodySize() }

// Release frees all memory that the Decoder holds.
func (d *Decoder) Release() {
	d.in.release()
	d.Unplace()
	d.Frame.release()
}

func (d *Decoder) startSize() int {
	if d.cipher != nil && d.format.Revision1 {
		return sealedStartSize
	}
	return preambleSize
}

// Next decodes as far as the input reaches.
func (d *Decoder) Next() (Step, error) {
	if d.phase == inPreamble {
		if d.repeat > 0 && d.nextLikeLast() {
			return Complete, nil
		}
		start, ok := d.in.take(d.startSize())
		if !ok {
			return NeedInput, nil
		}
		if err := d.begin(start.Bytes()); err != nil {
			return NeedInput, err
		}
		if d.preamble.bodySize() > SmallMessage {
			d.phase = inTID
		}
	}
	if d.phase == inTID {
		return d.announce(), nil
	}
	if d.cipher != nil {
		return d.nextSealed()
	}
	return d.nextChecksummed()
}

// announce reads as far as the TID, so that the caller knows whose memory the message needs.
func (d *Decoder) announce() Step {
	const tidEnd = 16
	header := d.start[preambleSize:]
	if d.cipher == nil || !d.format.Revision1 {
		part, ok := d.in.take(tidEnd)
		if !ok {
			return NeedInput
		}
		if d.cipher == nil {
			copy(header, part.Bytes())
			d.in.startJoined(d.need, header[:tidEnd])
		} else {
			sealed := append(header[:preambleSize], part.Bytes()...)
			d.left += preambleSize
			d.in.startJoined(d.left, sealed)
			plain := make([]byte, len(sealed))
			d.cipher.peek(plain, sealed)
			header = plain[preambleSize:]
		}
	}
	d.phase, d.Frame.Header.Seq, d.Frame.Header.TID = inHead, le.Uint64(header), le.Uint64(header[8:])
	return Announced
}

// begin checks a preamble, and works out the size of what follows.
func (d *Decoder) begin(start []byte) error {
	p, plain := &d.preamble, start
	if d.cipher != nil {
		plain = d.start[:]
		if !d.format.Revision1 {
			d.cipher.peek(plain, start)
			copy(d.start[preambleSize:], start)
		} else if err := d.cipher.open(plain, start); err != nil {
			return err
		}
	}
	if err := p.parse(plain); err != nil {
		return err
	}
	switch first := p.lengths[segHeader]; {
	case p.tag != TagMessage && first > d.maxControl:
		return fmt.Errorf("%w: %d bytes with tag %d, over the limit of %d", ErrMalformed, first, p.tag, d.maxControl)
	case p.tag == TagMessage && d.maxMessage < 0:
		return fmt.Errorf("%w: a message before the end of the handshake", ErrMalformed)
	case d.format.Windows && p.bodySize() > MaxFragment:
		return fmt.Errorf("%w: a fragment of %d bytes, over the limit of %d", ErrMalformed, p.bodySize(), MaxFragment)
	case p.tag == TagMessage && p.bodySize() > d.maxMessage:
		return fmt.Errorf("%w: a message of %d bytes, over the limit of %d", ErrTooLarge, p.bodySize(), d.maxMessage)
	}

	d.need = d.headSize()
	d.left = d.need
	if d.cipher == nil {
		d.left += p.lengths[segData] + d.epilogueSize()
	}
	d.phase = inHead
	d.Frame.Tag, d.Frame.WireSize = p.tag, len(start)+d.left
	if d.repeat = 0; d.cipher == nil && d.format.Revision1 && p.count > 1 && p.bodySize() <= SmallMessage {
		d.repeat = d.Frame.WireSize
	}
	return nil
}

func (d *Decoder) headSize() int {
	p := &d.preamble
	first := p.lengths[segHeader]
	switch {
	case d.cipher == nil && d.format.Revision1 && first > 0:
		return first + crcSize + p.lengths[segFront] + p.lengths[segMiddle]
	case d.cipher == nil:
		return first + p.lengths[segFront] + p.lengths[segMiddle]
	case !d.format.Revision1:
		return padded(first) + sealedBodySize(p)
	case p.count > 1:
		return sealedBodySize(p)
	case first > inlineSize:
		return padded(first-inlineSize) + gcmTagSize
	}
	return 0
}

func (d *Decoder) epilogueSize() int {
	switch {
	case !d.format.Revision1:
		return epilogueSize20
	case d.preamble.count > 1:
		return epilogueSize21
	}
	return 0
}

func (d *Decoder) nextChecksummed() (Step, error) {
	if d.phase == inHead && d.in.hasRun(d.left) {
		return d.cutWhole(d.in.cut(d.left))
	}
	if d.phase == inHead {
		head, ok := d.in.take(d.need)
		if !ok {
			return NeedInput, nil
		}
		if err := d.splitHead(head); err != nil {
			return NeedInput, err
		}
		d.phase, d.left, d.need = inData, d.left-d.need, d.preamble.lengths[segData]
		if d.need > 0 && d.BodySize() > SmallMessage && d.format.Windows && d.format.Revision1 {
			return DataNext, nil
		}
	}
	if !d.placeInput() {
		return NeedInput, nil
	}
	for d.phase == inData && d.need > 0 {
		piece, ok := d.in.takeSome(d.need)
		if !ok {
			return NeedInput, nil
		}
		d.addData(piece)
		d.need -= piece.Len()
		d.left -= piece.Len()
	}
	d.phase = inEpilogue
	epilogue, ok := d.in.take(d.left)
	if !ok {
		return NeedInput, nil
	}
	return d.checkEpilogue(epilogue.Bytes())
}

// cutWhole is the short way for a frame that lies in one piece, as most small ones do.
func (d *Decoder) cutWhole(rest stack.Buffer) (Step, error) {
	if err := d.splitHead(rest.Slice(0, d.need)); err != nil {
		return NeedInput, err
	}
	end := d.need + d.preamble.lengths[segData]
	if end > d.need {
		d.addData(rest.Slice(d.need, end))
	}
	return d.checkEpilogue(rest.Bytes()[end:])
}

func (d *Decoder) addData(piece stack.Buffer) {
	d.sumData(piece.Bytes())
	d.Frame.Data = append(d.Frame.Data, piece.Retain())
}

// sumData sums each piece as it arrives, which finds it still in the cache.
func (d *Decoder) sumData(piece []byte) {
	if !d.format.NoDataSum && !d.format.Unchecked {
		d.sums[segData] = crc32c.Update(d.sums[segData], piece)
	}
}

// checkSum compares the sum that came with a segment to our own.
func (d *Decoder) checkSum(segment int, theirs uint32) error {
	switch {
	case theirs == d.sums[segment], d.format.Unchecked, d.format.NoDataSum && segment == segData:
		return nil
	case theirs == 0:
		return fmt.Errorf("%w: no checksum on segment %d; if the peer is Ceph with ms_crc_data = false, set that here too", ErrChecksum, segment+1)
	}
	return fmt.Errorf("%w: wrong checksum on segment %d", ErrChecksum, segment+1)
}

func (d *Decoder) checkEpilogue(epilogue []byte) (Step, error) {
	if len(epilogue) == 0 {
		return d.finish(statusComplete)
	}
	step, err := d.finish(epilogue[0])
	if step != Complete {
		return step, err
	}
	sums := epilogue[1:]
	for i := maxSegments - len(sums)/crcSize; i < d.preamble.count; i, sums = i+1, sums[crcSize:] {
		if err := d.checkSum(i, le.Uint32(sums)); err != nil {
			return NeedInput, err
		}
	}
	return Complete, nil
}

func (d *Decoder) splitHead(head stack.Buffer) error {
	p, f := &d.preamble, &d.Frame
	first, rest := head.Bytes()[:p.lengths[segHeader]], head.Bytes()[p.lengths[segHeader]:]
	d.sums[segHeader] = segmentCRC(first)
	if d.format.Revision1 && len(first) > 0 {
		if err := d.checkSum(segHeader, le.Uint32(rest)); err != nil {
			return err
		}
		rest = rest[crcSize:]
	}
	if p.tag != TagMessage {
		d.keepPayload(first, nil)
		return nil
	}
	f.Header.parse(first, d.format)
	f.Front, f.Middle = nil, nil
	if len(rest) > 0 {
		n := p.lengths[segFront]
		f.Head, f.Front, f.Middle = head.Retain(), rest[:n:n], rest[n:]
	}
	d.sums[segFront], d.sums[segMiddle], d.sums[segData] = segmentCRC(f.Front), segmentCRC(f.Middle), emptySum
	return nil
}

// keepPayload copies a control frame's payload. Those of an open session fit
// in the Decoder, and cost no allocation.
func (d *Decoder) keepPayload(first, rest []byte) {
	d.Frame.Payload = append(append(d.start[:0], first...), rest...)
}

// finish ends a frame by the first byte of its epilogue.
func (d *Decoder) finish(status byte) (Step, error) {
	d.phase = inPreamble
	aborted := status&statusAborted != 0
	if d.format.Revision1 {
		aborted = status&0xf == statusAborted
		if !aborted && status&0xf != statusComplete {
			return NeedInput, fmt.Errorf("%w: frame status %#x", ErrChecksum, status)
		}
	}
	if aborted {
		d.Frame.release()
		return Aborted, nil
	}
	return Complete, nil
}
