package shm

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/verbstest"
)

// A testRing is both ends of a ring on the heap.
type testRing struct {
	w        ringWriter
	r        ringReader
	finished uint64
}

func newTestRing(segmentSize, segments int) *testRing {
	mem := make([]byte, headerSize+segments*segmentSize)
	return &testRing{w: newRingWriter(mem, segmentSize), r: newRingReader(mem)}
}

func (ring *testRing) write(t testing.TB, p []byte) bool {
	if !ring.w.fits(len(p)) {
		ok, err := ring.w.nextSegment(ring.finished)
		check(t, err)
		if !ok {
			return false
		}
	}
	ring.w.write([][]byte{p[:len(p)/3], p[len(p)/3:]}, len(p), immRecord, uint32(len(p)))
	return true
}

func (ring *testRing) read(t testing.TB) (p []byte, ok bool) {
	for {
		word, ok := ring.r.peek()
		if !ok {
			return nil, false
		}
		got, err := ring.r.take(word)
		check(t, err)
		if got.kind != jumpRecord {
			return got.payload, true
		}
		ring.finished++
	}
}

// Payloads are full of the tags that the reader is about to look for, and the sequence number wraps.
func TestRingGivesWhatWasPublishedAndNoMore(t *testing.T) {
	const longest = 400
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		ring := newTestRing(2*recordSize(longest)+lineSize, 2+int(seed%4))
		ring.w.sequence, ring.r.sequence = math.MaxUint32-500, math.MaxUint32-500
		var published, hidden [][]byte
		for range 5000 {
			switch random.IntN(5) {
			case 0, 1:
				p := make([]byte, longest)
				for i := 0; i < len(p); i += 8 {
					binary.NativeEndian.PutUint64(p[i:], tagOf(ring.w.sequence+uint32(random.IntN(20)))<<32)
				}
				if p = p[:random.IntN(longest+1)]; ring.write(t, p) {
					hidden = append(hidden, p)
				}
			case 2:
				ring.w.publish()
				published, hidden = append(published, hidden...), nil
			default:
				got, ok := ring.read(t)
				if ok != (len(published) > 0) || ok && !bytes.Equal(got, published[0]) {
					t.Fatalf("seed %d: read %t, %x with %d published", seed, ok, got, len(published))
				}
				if ok {
					published = published[1:]
				}
			}
		}
		if ring.finished < 100 {
			t.Fatalf("seed %d: only %d segments passed", seed, ring.finished)
		}
	}
}

func TestRingHoldsItsDepthFromAnyPosition(t *testing.T) {
	for _, longest := range []int{0, 48, 4096, 16 << 10, 128 << 10} {
		for depth := 1; depth <= 9; depth++ {
			ring, p := newTestRing(ringShape(depth, longest)), make([]byte, longest)
			for round := range 5 {
				for i := range depth {
					if !ring.write(t, p) {
						t.Fatalf("a ring for %d of %d bytes took %d in round %d", depth, longest, i, round)
					}
				}
				ring.w.publish()
				for range depth {
					ring.read(t)
				}
			}
		}
	}
	if size, segments := ringShape(maxDepth, maxSend); segments < 2 || headerSize+size*segments > maxRingSize {
		t.Errorf("the largest ring has %d segments of %d bytes", segments, size)
	}
}

func TestRingThatIsKeptUpWithTouchesTwoSegments(t *testing.T) {
	ring, p := newTestRing(minSegment, 20), verbstest.Pattern(1, 150)
	for range 10000 {
		ring.write(t, p)
		ring.w.publish()
		ring.read(t)
	}
	if rest := ring.w.mem[headerSize+2*minSegment:]; !bytes.Equal(rest, make([]byte, len(rest))) {
		t.Error("a third segment was written")
	}
}
