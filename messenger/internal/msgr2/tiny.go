package msgr2

import "github.com/asyncmsgr/msgr/messenger/internal/crc32c"

// This file has the fast paths for the common case: small messages in revision 2.1 with
// checksums. They must produce exactly what the general code does.

const (
	// TinyBody is the largest body that is checksummed while it is framed, so that
	// Body.Sum saves nothing.
	TinyBody  = referenceCountedFrom - 1
	bodyStart = preambleSize + headerSize + crcSize
)

// tinyMessage frames a message with 1 to TinyBody bytes in one run.
func tinyMessage(out *Output, h *Header, body *Body, data int) {
	front, middle := body.Front.Bytes(), body.Middle.Bytes()
	frame := out.grow(bodyStart + len(front) + len(middle) + data + epilogueSize21)
	out.last.put(frame)
	header := frame[preambleSize : preambleSize+headerSize]
	h.put(header)
	le.PutUint32(frame[preambleSize+headerSize:], crc32c.Update(emptySum, header))

	// The sum of an empty segment is 0 if it is left out, as those at the end are.
	rest, sums := frame[bodyStart:], [3]uint32{emptySum, emptySum, 0}
	if len(front) > 0 {
		sums[0], rest = crc32c.Update(emptySum, front), rest[copy(rest, front):]
	}
	if len(middle) > 0 {
		sums[1], rest = crc32c.Update(emptySum, middle), rest[copy(rest, middle):]
	} else if data == 0 {
		sums[1] = 0
	}
	if data > 0 {
		sums[2] = emptySum
		for i := range body.Data {
			piece := body.Data[i].Bytes()
			sums[2], rest = crc32c.Update(sums[2], piece), rest[copy(rest, piece):]
		}
	}
	epilogue := (*[epilogueSize21]byte)(rest)
	epilogue[0] = statusComplete
	le.PutUint32(epilogue[1:], sums[0])
	le.PutUint32(epilogue[5:], sums[1])
	le.PutUint32(epilogue[9:], sums[2])
}

// nextLikeLast decodes a frame that lies in one piece, has the sizes of the
// last, and is sound. It leaves any other untouched, and reports false.
func (d *Decoder) nextLikeLast() bool {
	in, p := &d.in, &d.preamble
	if !in.hasRun(d.repeat) {
		return false
	}
	piece := &in.pieces[in.next]
	frame := piece.Bytes()[in.offset:][:d.repeat]
	header, epilogue := frame[preambleSize:preambleSize+headerSize], (*[epilogueSize21]byte)(frame[len(frame)-epilogueSize21:])
	if *(*[preambleSize]byte)(frame) != p.wire || epilogue[0] != statusComplete ||
		le.Uint32(frame[preambleSize+headerSize:]) != crc32c.Update(emptySum, header) {
		return false
	}
	middleStart := bodyStart + p.lengths[segFront]
	dataStart, dataEnd := middleStart+p.lengths[segMiddle], len(frame)-epilogueSize21
	if le.Uint32(epilogue[1:]) != segmentCRC(frame[bodyStart:middleStart]) ||
		p.count > segMiddle && le.Uint32(epilogue[5:]) != segmentCRC(frame[middleStart:dataStart]) ||
		p.count > segData && !d.format.NoDataSum && le.Uint32(epilogue[9:]) != crc32c.Update(emptySum, frame[dataStart:dataEnd]) {
		return false
	}
	f := &d.Frame
	f.Header.parse(header, d.format)
	if dataStart > bodyStart {
		f.Head = piece.Slice(in.offset+bodyStart, in.offset+dataStart).Retain()
		f.Front, f.Middle = frame[bodyStart:middleStart:middleStart], frame[middleStart:dataStart:dataStart]
	}
	if dataEnd > dataStart {
		f.Data = append(f.Data, piece.Slice(in.offset+dataStart, in.offset+dataEnd).Retain())
	}
	in.offset += len(frame)
	return true
}
