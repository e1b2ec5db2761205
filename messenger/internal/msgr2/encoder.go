package msgr2

import (
	"github.com/asyncmsgr/msgr/messenger/internal/crc32c"
	"github.com/asyncmsgr/msgr/stack"
)

// A Body is the payload of a message to send.
type Body struct {
	Front, Middle stack.Buffer
	Data          stack.Buffers

	sums   [3]uint32
	summed bool
}

// Len returns the bytes in all three parts.
func (b *Body) Len() int { return b.Front.Len() + b.Middle.Len() + b.Data.Len() }

// Sum computes the checksums ahead of encoding, so that a sender can do it
// outside its locks, and once for any number of replays.
func (b *Body) Sum() {
	if b.summed {
		return
	}
	data := emptySum
	for i := range b.Data {
		data = crc32c.Update(data, b.Data[i].Bytes())
	}
	b.sums, b.summed = [...]uint32{segmentCRC(b.Front.Bytes()), segmentCRC(b.Middle.Bytes()), data}, true
}

// Retain makes b a counted copy of src. It reuses the capacity of b.Data.
// Counted pieces of up to copyUpTo bytes are copied, as borrowed ones are.
func (b *Body) Retain(src *Body, pool *stack.Pool, copyUpTo int) {
	*b = Body{Data: b.Data[:0], sums: src.sums, summed: src.summed}
	if src.Front.Len() > 0 {
		b.Front = pool.Retain(src.Front)
	}
	if src.Middle.Len() > 0 {
		b.Middle = pool.Retain(src.Middle)
	}
	for _, piece := range src.Data {
		if piece.Len() <= copyUpTo {
			piece = stack.Borrow(piece.Bytes())
		}
		if piece.Len() > 0 {
			b.Data = append(b.Data, pool.Retain(piece))
		}
	}
}

// Release undoes Retain.
func (b *Body) Release() {
	b.Front.Release()
	b.Middle.Release()
	b.Data.Release()
	clear(b.Data)
	*b = Body{Data: b.Data[:0]}
}

// An Encoder frames one direction of a socket. Its frames must be written in
// the order they were made. It fails only when its nonces are used up.
type Encoder struct {
	format Format
	cipher *gcm // nil in checksum mode
}

// Secure reports whether frames are encrypted.
func (e *Encoder) Secure() bool { return e.cipher != nil }

// Control appends a frame of one segment.
func (e *Encoder) Control(out *Output, tag Tag, payload []byte) error {
	p := preamble{tag: tag, count: 1, lengths: [maxSegments]int{len(payload)}}
	p.encode()
	return e.frame(out, &p, payload, &Body{})
}

// Message appends a message. Until out.Own, out may borrow what body borrows.
func (e *Encoder) Message(out *Output, h *Header, body *Body) error {
	out.last.announceMessage(body.Front.Len(), body.Middle.Len(), body.Data.Len())
	var header [headerSize]byte
	h.put(header[:])
	return e.frame(out, &out.last, header[:], body)
}

func (e *Encoder) frame(out *Output, p *preamble, first []byte, body *Body) error {
	const mostOperations = 3
	switch {
	case e.cipher == nil:
		e.checksummed(out, p, first, body)
	case e.cipher.left < mostOperations:
		return errNoncesSpent
	case e.format.Revision1:
		e.sealed21(out, p, first, body)
	default:
		e.sealed20(out, p, first, body)
	}
	return nil
}

func (e *Encoder) checksummed(out *Output, p *preamble, first []byte, body *Body) {
	end := preambleSize + len(first)
	size := end
	if e.format.Revision1 && len(first) > 0 {
		size += crcSize
	}
	start := out.grow(size)
	p.put(start)
	copy(start[preambleSize:], first)
	firstSum := segmentCRC(start[preambleSize:end])
	if size > end {
		le.PutUint32(start[end:], firstSum)
	}
	if e.format.Revision1 && p.count == 1 {
		return
	}

	body.Sum()
	out.append(body.Front)
	out.append(body.Middle)
	for i := range body.Data {
		out.append(body.Data[i])
	}

	var sums []byte
	if e.format.Revision1 {
		epilogue := out.grow(epilogueSize21)
		epilogue[0], sums = statusComplete, epilogue[1:]
	} else {
		epilogue := out.grow(epilogueSize20)
		le.PutUint32(epilogue[1:], firstSum)
		epilogue[0], sums = 0, epilogue[1+crcSize:]
	}
	for i, sum := range body.sums {
		if i+1 >= p.count {
			sum = 0
		}
		le.PutUint32(sums[crcSize*i:], sum)
	}
}

func (e *Encoder) sealed21(out *Output, p *preamble, first []byte, body *Body) {
	start := out.grow(sealedStartSize)
	p.put(start)
	inline := start[preambleSize : preambleSize+inlineSize]
	n := copy(inline, first)
	clear(inline[n:])
	e.cipher.seal(start)

	if rest := first[n:]; len(rest) > 0 {
		dst := out.grow(padded(len(rest)) + gcmTagSize)
		putPadded(dst, rest)
		e.cipher.seal(dst)
	}
	if p.count > 1 {
		dst := out.grow(sealedBodySize(p))
		putBody(dst, body, statusComplete)
		e.cipher.seal(dst)
	}
}

func (e *Encoder) sealed20(out *Output, p *preamble, first []byte, body *Body) {
	dst := out.grow(preambleSize + padded(len(first)) + sealedBodySize(p))
	p.put(dst)
	putBody(putPadded(dst[preambleSize:], first), body, 0)
	e.cipher.seal(dst)
}

// sealedBodySize covers the segments after the first, the epilogue and the tag.
func sealedBodySize(p *preamble) int {
	return padded(p.lengths[segFront]) + padded(p.lengths[segMiddle]) + padded(p.lengths[segData]) + blockSize + gcmTagSize
}

// putPadded writes a segment, and returns the rest of dst.
func putPadded(dst, segment []byte) []byte { return pad(dst, copy(dst, segment)) }

func pad(dst []byte, n int) []byte {
	clear(dst[n:padded(n)])
	return dst[padded(n):]
}

func putBody(dst []byte, body *Body, status byte) {
	dst = putPadded(dst, body.Front.Bytes())
	dst = putPadded(dst, body.Middle.Bytes())
	dst = pad(dst, len(body.Data.AppendTo(dst[:0])))
	clear(dst[:blockSize])
	dst[0] = status
}
