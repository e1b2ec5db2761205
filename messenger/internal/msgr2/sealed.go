package msgr2

import "github.com/asyncmsgr/msgr/stack"

// This file lays out encrypted frames, in both directions.

func (e *Encoder) sealed21(out *Output, p *preamble, first []byte, body *Body) {
	start := out.growSealed(sealedStartSize)
	p.put(start)
	inline := start[preambleSize : preambleSize+inlineSize]
	n := copy(inline, first)
	clear(inline[n:])

	if rest := first[n:]; len(rest) > 0 {
		dst := out.growSealed(padded(len(rest)) + gcmTagSize)
		putPadded(dst, rest)
	}
	if p.count > 1 {
		dst := e.growBody(out, sealedBodySize(p))
		putBody(dst, body, statusComplete)
	}
}

func (e *Encoder) sealed20(out *Output, p *preamble, first []byte, body *Body) {
	dst := e.growBody(out, preambleSize+padded(len(first))+sealedBodySize(p))
	p.put(dst)
	putBody(putPadded(dst[preambleSize:], first), body, 0)
}

// growBody returns where the plain text of a run of n bytes goes. That is never
// exported memory, which can be read from the fabric.
func (e *Encoder) growBody(out *Output, n int) []byte {
	const exportFrom = BorrowsFrom + 1<<10 // above any frame that is made under a lock
	if n >= exportFrom && e.Exporter != nil {
		if exported, ok := e.Exporter.Alloc(n); ok {
			return out.growSealedInto(exported)
		}
	}
	return out.growSealed(n)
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

func (d *Decoder) nextSealed() (Step, error) {
	p, f := &d.preamble, &d.Frame
	size, firstSize := d.need, p.lengths[segHeader]
	if !d.format.Revision1 {
		size += preambleSize
		if d.left == d.need { // the sealed preamble starts the operation
			d.in.startJoined(size, d.start[preambleSize:2*preambleSize])
			d.left = size
		}
	}
	var plain stack.Buffer
	if size > 0 {
		sealed, ok := d.in.take(size)
		if !ok {
			return NeedInput, nil
		}
		// A socket's memory is not ours to write; what we joined is.
		if sealed.Owner() == d.in.joined.Owner() {
			plain = sealed.Retain()
		} else {
			plain = d.in.pool.Alloc(size)
		}
		f.Head = plain
		if err := d.cipher.open(plain.Bytes(), sealed.Bytes()); err != nil {
			return NeedInput, err
		}
	}

	first, offset, status := d.start[preambleSize:][:min(firstSize, inlineSize)], 0, byte(statusComplete)
	if !d.format.Revision1 {
		first, offset = plain.Bytes()[preambleSize:][:firstSize], preambleSize+padded(firstSize)
	}
	if p.count > 1 || !d.format.Revision1 {
		status = plain.Bytes()[size-gcmTagSize-blockSize]
	}
	if p.tag != TagMessage {
		d.keepPayload(first, plain.Bytes()[:firstSize-len(first)])
		plain.Release()
		f.Head = stack.Buffer{}
		return d.finish(status)
	}
	f.Header.parse(first, d.format)
	segment := func(i int) stack.Buffer {
		start := offset
		offset += padded(p.lengths[i])
		return plain.Slice(start, start+p.lengths[i])
	}
	f.Front, f.Middle = nil, nil
	if p.count > 1 {
		f.Front, f.Middle = segment(segFront).Bytes(), segment(segMiddle).Bytes()
	}
	if p.count > segData {
		f.Data = append(f.Data, segment(segData).Retain())
	}
	return d.finish(status)
}
