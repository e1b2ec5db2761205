package msgr2

import (
	"strings"
	"time"
	"unicode"

	"github.com/asyncmsgr/msgr/internal/denc"
)

// A Story tells a peer why its requests wait. The first Hop is the sender's,
// and each later one is what the Hop before waits for.
type Story []Hop

// A Hop is one process in a chain of waits.
type Hop struct {
	ID      uint64 // random, of the Conn whose requests wait there; 0 if the Hop did not speak for itself
	Age     time.Duration
	Blocked bool // nothing on that Conn can go on before the next Hop does

	Name, Addr   string // as the Hop before knows it
	Cause, Doing string
}

// These limits keep a Story within a control frame.
const (
	MostHops     = 12
	longestName  = 48
	longestAddr  = 64
	longestCause = 32
	longestDoing = 140
)

// Encode returns the payload. Of a long Story it leaves out the middle, and it cuts long texts short.
func (s Story) Encode() []byte {
	if len(s) > MostHops {
		s = append(s[:MostHops/2:MostHops/2], s[len(s)-MostHops/2:]...)
	}
	b := AppendNumbers(nil, uint64(len(s)))
	for _, h := range s {
		var flags byte
		if h.Blocked {
			flags = 1
		}
		b = append(AppendNumbers(b, h.ID, uint64(h.Age)), flags)
		b = appendText(appendText(b, h.Name, longestName), h.Addr, longestAddr)
		b = appendText(appendText(b, h.Cause, longestCause), h.Doing, longestDoing)
	}
	return b
}

// ParseStory is the inverse of Encode. It ignores further hops and bytes. The texts are printable.
func ParseStory(payload []byte) (s Story, err error) {
	d := denc.NewDecoder(payload)
	for range min(d.U64(), MostHops) {
		s = append(s, Hop{
			ID: d.U64(), Age: max(time.Duration(d.U64()), 0), Blocked: d.U8()&1 != 0,
			Name: readText(d, longestName), Addr: readText(d, longestAddr), Cause: readText(d, longestCause), Doing: readText(d, longestDoing),
		})
	}
	return s, malformed(TagStory, d)
}

func appendText(b []byte, text string, longest int) []byte {
	return denc.AppendBlob(b, []byte(text[:min(len(text), longest)]))
}

func readText(d *denc.Decoder, longest int) string {
	text := d.Blob()
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) || r == unicode.ReplacementChar {
			return '?'
		}
		return r
	}, string(text[:min(len(text), longest)]))
}
