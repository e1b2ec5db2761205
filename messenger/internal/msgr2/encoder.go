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
// outside its locks.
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

// Slice makes b a view of n bytes of src from offset on, with the three parts
// taken as one run. It reuses the capacity of b.Data.
func (b *Body) Slice(src *Body, offset, n int) {
	summed := src.summed && n == src.Len()
	next := func(piece stack.Buffer) stack.Buffer {
		start := min(offset, piece.Len())
		end := min(start+n, piece.Len())
		offset, n = offset-start, n-(end-start)
		return piece.Slice(start, end)
	}
	*b = Body{Front: next(src.Front), Middle: next(src.Middle), Data: b.Data[:0], sums: src.sums, summed: summed}
	for i := 0; i < len(src.Data) && n > 0; i++ {
		if part := next(src.Data[i]); part.Len() > 0 {
			b.Data = append(b.Data, part)
		}
	}
}

// An Encoder frames one direction of a socket. Framing changes only the Output,
// so several goroutines may frame at once. Seal is for one at a time, in the
// order of writing.
type Encoder struct {
	format Format
	cipher *gcm // nil in checksum mode

	// Exporter, if set, has memory that the socket sends with no copy. Large frames are sealed into it.
	Exporter interface {
		Alloc(n int) (stack.Buffer, bool)
	}
}

// SumsData reports whether Body.Sum saves the Encoder any work.
func (e *Encoder) SumsData() bool { return e.cipher == nil && !e.format.NoDataSum }

// Secure reports whether frames are encrypted.
func (e *Encoder) Secure() bool { return e.cipher != nil }

// Control appends a frame of one segment.
func (e *Encoder) Control(out *Output, tag Tag, payload []byte) {
	p := preamble{tag: tag, count: 1, lengths: [maxSegments]int{len(payload)}}
	p.encode()
	e.frame(out, &p, payload, &Body{})
}

// Message appends a message. Until out.Own, out may borrow what body borrows.
func (e *Encoder) Message(out *Output, h *Header, body *Body) {
	data := body.Data.Len()
	out.last.announceMessage(body.Front.Len(), body.Middle.Len(), data)
	if size := out.last.bodySize(); size > 0 && size <= TinyBody && e.cipher == nil && e.format.Revision1 {
		tinyMessage(out, h, body, data)
		return
	}
	var header [headerSize]byte
	h.put(header[:])
	e.frame(out, &out.last, header[:], body)
}

// Seal encrypts the frames in out, and must come before they are written.
// It fails only when the socket's nonces are used up.
func (e *Encoder) Seal(out *Output) error {
	if len(out.unsealed) == 0 {
		return nil
	}
	if e.cipher.left < uint64(len(out.unsealed)) {
		return errNoncesSpent
	}
	for i := range out.unsealed {
		run := &out.unsealed[i]
		e.cipher.seal(run.to, run.plain.Bytes())
		run.plain.Release()
	}
	clear(out.unsealed)
	out.unsealed = out.unsealed[:0]
	return nil
}

func (e *Encoder) frame(out *Output, p *preamble, first []byte, body *Body) {
	switch {
	case e.cipher == nil:
		e.checksummed(out, p, first, body)
	case e.format.Revision1:
		e.sealed21(out, p, first, body)
	default:
		e.sealed20(out, p, first, body)
	}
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

	if e.format.NoDataSum {
		body.sums = [...]uint32{segmentCRC(body.Front.Bytes()), segmentCRC(body.Middle.Bytes()), body.sums[2]}
	} else {
		body.Sum()
	}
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
