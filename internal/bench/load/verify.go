package load

import (
	"bytes"
	"math/rand/v2"
	"slices"

	"github.com/asyncmsgr/msgr/stack"
)

// A pattern is the endless string that payloads are cut from. Its period is
// prime, so a chunk in the wrong place does not match.
type pattern []byte

const patternPeriod = 262139

func newPattern() pattern {
	p := make(pattern, patternPeriod)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p) // never fails
	return p
}

// offset is where the payload of one message starts.
func (s stamp) offset(seed uint64) int {
	const golden = 0x9e3779b97f4a7c15
	return int((seed ^ uint64(s.lane)<<32 ^ uint64(s.seq)) * golden % patternPeriod)
}

func (p pattern) fill(dst []byte, offset int) {
	for ; len(dst) > 0; offset = 0 {
		dst = dst[copy(dst, p[offset:]):]
	}
}

func (p pattern) matches(data stack.Buffers, offset int) bool {
	for _, piece := range data {
		for got := piece.Bytes(); len(got) > 0; {
			n := min(len(got), len(p)-offset)
			if !bytes.Equal(got[:n], p[offset:offset+n]) {
				return false
			}
			got, offset = got[n:], (offset+n)%len(p)
		}
	}
	return true
}

// A tally is what one end has received.
type tally struct {
	Arrived    int64 `json:"arrived"` // without the duplicates that were recognised
	Duplicated int64 `json:"duplicated"`
	Reordered  int64 `json:"reordered"`
	Corrupt    int64 `json:"corrupt"`
}

// A checker counts the messages that one Conn brings. It always checks their
// length, and with verify their numbers and bytes.
type checker struct {
	tally
	size    int
	verify  bool
	seed    uint64
	pattern pattern
	next    []uint32 // by lane
	gaps    []gap    // oldest first
}

// A gap is a run of numbers that were skipped, and may yet come late.
type gap struct {
	first  stamp
	length uint32
}

// maxGaps bounds a checker's memory. A late message from a forgotten gap counts as a duplicate.
const maxGaps = 256

func newChecker(s Shape, size int, seed uint64, p pattern) checker {
	c := checker{size: size, verify: s.Verify, seed: seed, pattern: p}
	if s.Verify {
		c.next = make([]uint32, s.lanes())
	}
	return c
}

// check counts one message, and reports false for a duplicate.
func (c *checker) check(s stamp, data stack.Buffers) bool {
	intact := data.Len() == c.size
	if c.verify {
		known := int(s.lane) < len(c.next)
		if known && !c.place(s) {
			c.Duplicated++
			return false
		}
		intact = intact && known && c.pattern.matches(data, s.offset(c.seed))
	}
	if !intact {
		c.Corrupt++
	}
	c.Arrived++
	return true
}

// place reports whether s is new.
func (c *checker) place(s stamp) bool {
	next := &c.next[s.lane]
	if ahead := s.seq - *next; int32(ahead) >= 0 {
		c.remember(gap{stamp{s.lane, *next}, ahead})
		*next = s.seq + 1
		return true
	}
	for i, g := range c.gaps {
		if before := s.seq - g.first.seq; g.first.lane == s.lane && before < g.length {
			c.gaps = slices.Delete(c.gaps, i, i+1)
			c.remember(gap{g.first, before})
			c.remember(gap{stamp{s.lane, s.seq + 1}, g.length - before - 1})
			c.Reordered++
			return true
		}
	}
	return false
}

func (c *checker) remember(g gap) {
	if g.length == 0 {
		return
	}
	if len(c.gaps) == maxGaps {
		c.gaps = slices.Delete(c.gaps, 0, 1)
	}
	c.gaps = append(c.gaps, g)
}
