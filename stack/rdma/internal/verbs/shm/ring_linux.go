package shm

import (
	"encoding/binary"
	"fmt"
	"sync/atomic"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

const (
	lineSize    = 64
	headerSize  = 6 * lineSize
	prefixSize  = 16 // of a record: its word, then its immediate data
	minSegment  = 32 << 10
	maxSend     = 8 << 20
	maxRingSize = 64 << 20
)

// A header is the start of a ring's mapping. Its groups of fields change at different
// rates, and are two cache lines apart because processors prefetch lines in pairs.
type header struct {
	// The peer reads these at every SEND. They do not change while both ends spin.
	armed  atomic.Uint64 // epoch<<epochShift | wantsData | wantsRoom; 0 while polling
	failed atomic.Uint64
	_      [2*lineSize - 16]byte

	// The peer reads these only when what it last saw is used up.
	posted   atomic.Uint64 // receives, since the start
	_        [2*lineSize - 8]byte
	finished atomic.Uint64 // segments of the peer's ring that were read to their end
}

// What an armed end wants its doorbell rung for, once an epoch.
const (
	wantsData  = 1 << 0
	wantsRoom  = 1 << 1
	epochShift = 2
)

// A record starts on a cache line, with one word: tag<<32 | kind<<24 | value. The
// reader polls that word instead of a shared index, so a small SEND touches only the
// lines that it fills.
type recordKind uint8

const (
	plainRecord recordKind = iota // value is the payload's length
	immRecord                     // the same, with immediate data
	jumpRecord                    // value is the line where the next segment starts
)

// tagOf marks the record with a sequence number. Fresh memory has no tag.
func tagOf(sequence uint32) uint64 { return uint64(sequence<<1 | 1) }

func recordSize(payload int) int { return (prefixSize + payload + lineSize - 1) &^ (lineSize - 1) }

// ringShape returns segments that hold depth SENDs, as far as maxRingSize allows.
func ringShape(depth, longest int) (segmentSize, segments int) {
	segmentSize = max(minSegment, 2*recordSize(longest)+lineSize)
	return segmentSize, min((depth+1)/2+2, (maxRingSize-headerSize)/segmentSize)
}

// A ringWriter fills segments with records. It reuses the segment that was
// freed last, so a ring whose reader keeps up touches only two of them.
type ringWriter struct {
	mem      []byte
	at, end  int // of the next record, and of its segment
	sequence uint32

	// The word of the first record since publish is held back, which hides that record
	// and all after it from the reader.
	hiddenAt    int // 0 if there is none
	hiddenWord  uint64
	hiddenBytes int

	segmentSize int
	free        []int // offsets of segments
	unread      []int // those that were left and are not yet finished, oldest first
	finished    uint64
}

func newRingWriter(mem []byte, segmentSize int) ringWriter {
	segments := (len(mem) - headerSize) / segmentSize
	w := ringWriter{
		mem: mem, at: headerSize, end: headerSize + segmentSize, segmentSize: segmentSize,
		free: verbs.Scratch[int](segments), unread: verbs.Scratch[int](segments),
	}
	for i := segments - 1; i > 0; i-- {
		w.free = append(w.free, headerSize+i*segmentSize)
	}
	return w
}

// fits reports whether the segment has room for a payload and a jump after it.
func (w *ringWriter) fits(n int) bool { return w.at+recordSize(n) < w.end }

// nextSegment moves on to a free segment, if there is one. finished is the reader's claim.
func (w *ringWriter) nextSegment(finished uint64) (ok bool, err error) {
	freed := finished - w.finished
	if freed > uint64(len(w.unread)) {
		return false, fmt.Errorf("the peer claims %d more segments read, of %d written", freed, len(w.unread))
	}
	w.finished = finished
	w.free = append(w.free, w.unread[:freed]...)
	w.unread = w.unread[:copy(w.unread, w.unread[freed:])]
	if len(w.free) == 0 {
		return false, nil
	}
	next := w.free[len(w.free)-1]
	w.free = w.free[:len(w.free)-1]
	w.unread = append(w.unread, w.end-w.segmentSize)
	w.commit(jumpRecord, next/lineSize, next)
	w.end = next + w.segmentSize
	return true, nil
}

// write adds a SEND that fits. The reader sees it after publish.
func (w *ringWriter) write(pieces [][]byte, n int, kind recordKind, imm uint32) {
	record := w.mem[w.at : w.at+prefixSize+n]
	rest := record[prefixSize:]
	for _, piece := range pieces {
		rest = rest[copyPieces(rest, piece):]
	}
	binary.NativeEndian.PutUint32(record[8:], imm)
	w.hiddenBytes += len(record)
	w.commit(kind, n, w.at+recordSize(n))
}

func (w *ringWriter) commit(kind recordKind, value, next int) {
	word := tagOf(w.sequence)<<32 | uint64(kind)<<24 | uint64(value)
	w.sequence++
	// Stale payload at the next position might look like the next tag. Clear it only
	// in that case, since a store would evict the line from the reader's cache.
	if ahead := wordAt(w.mem, next); ahead.Load()>>32 == tagOf(w.sequence) {
		ahead.Store(0)
	}
	if w.hiddenAt == 0 {
		w.hiddenAt, w.hiddenWord = w.at, word
	} else {
		binary.NativeEndian.PutUint64(w.mem[w.at:], word)
	}
	w.at = next
}

// publish shows the reader all that was written, and reports whether there was any.
func (w *ringWriter) publish() bool {
	if w.hiddenAt == 0 {
		return false
	}
	wordAt(w.mem, w.hiddenAt).Store(w.hiddenWord)
	w.hiddenAt, w.hiddenBytes = 0, 0
	return true
}

// A ringReader follows the records in memory that the peer may change at any time.
type ringReader struct {
	mem      []byte
	next     *atomic.Uint64 // the word at at
	at       int
	sequence uint32
	jumped   bool // the last record was a jump
}

// A record is a SEND in the peer's ring. Its payload may be copied, and no more.
type record struct {
	kind    recordKind
	imm     uint32
	payload []byte
}

func newRingReader(mem []byte) ringReader {
	return ringReader{mem: mem, at: headerSize, next: wordAt(mem, headerSize)}
}

// peek returns the next record's word, if it has been published.
func (r *ringReader) peek() (word uint64, ok bool) {
	word = r.next.Load()
	return word, word>>32 == tagOf(r.sequence)
}

// take checks the word that peek gave, and moves past its record.
func (r *ringReader) take(word uint64) (record, error) {
	kind, value := recordKind(word>>24), int(word&(1<<24-1))
	next := r.at + recordSize(value)
	switch {
	case kind > jumpRecord:
		return record{}, fmt.Errorf("the peer's ring has a record of unknown kind %d", kind)
	case kind == jumpRecord && r.jumped:
		return record{}, fmt.Errorf("the peer's ring has a jump to a jump at %d", r.at)
	case kind == jumpRecord:
		next = value * lineSize
	}
	if next < headerSize || next > len(r.mem)-lineSize {
		return record{}, fmt.Errorf("the peer's ring of %d bytes leads from %d to %d", len(r.mem), r.at, next)
	}
	taken := record{kind: kind}
	if kind != jumpRecord {
		taken.imm = binary.NativeEndian.Uint32(r.mem[r.at+8:])
		taken.payload = r.mem[r.at+prefixSize:][:value]
	}
	r.at, r.next, r.jumped = next, wordAt(r.mem, next), kind == jumpRecord
	r.sequence++
	return taken, nil
}

func kindOf(op verbs.Op) recordKind {
	if op == verbs.SendImm {
		return immRecord
	}
	return plainRecord
}

// copyPiece is the size of the parts of a long copy. From a megabyte or two, Go's copy
// bypasses the cache, where the reader wants the data.
const copyPiece = 64 << 10

func copyPieces(dst, src []byte) int {
	n := len(src)
	for len(src) > copyPiece {
		copy(dst, src[:copyPiece])
		dst, src = dst[copyPiece:], src[copyPiece:]
	}
	copy(dst, src)
	return n
}
