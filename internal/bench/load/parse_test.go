package load

import (
	"encoding/json"
	"testing"

	"pgregory.net/rapid"
)

func TestParseSize(t *testing.T) {
	const refused = -1
	for text, want := range map[string]int{
		"0": 0, "64": 64, "010": 10, "64B": 64, "4K": 4096, "4k": 4096, " 4 KiB ": 4096, "4kb": 4096, "1M": 1 << 20, "1G": 1 << 30,
		"": refused, "K": refused, "-1": refused, "1.5K": refused, "8x": refused, "4i": refused, "1025M": refused, "99999999999999999999": refused,
	} {
		got, err := ParseSize(text)
		if err != nil {
			got = refused
		}
		if got != want {
			t.Errorf("ParseSize(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
}

func FuzzParseSize(f *testing.F) {
	f.Add("4KiB")
	f.Add("1024M")
	f.Fuzz(func(t *testing.T, text string) {
		n, err := ParseSize(text)
		if again, _ := ParseSize(FormatSize(n)); err == nil && (n < 0 || n > MaxSize || again != n) {
			t.Errorf("%q is %d, which prints as %s", text, n, FormatSize(n))
		}
	})
}

func FuzzPlan(f *testing.F) {
	valid, _ := json.Marshal(plan{Version: protocolVersion, Shape: counted(Call, 64, 8, 1).Shape})
	f.Add(valid)
	f.Add([]byte(`{"version":1,"mode":"call","alloc":"heap","depth":-1,"conns":1,"verify":true}`))
	s := NewServer(0, testMaxMessage)
	f.Fuzz(func(t *testing.T, text []byte) {
		p, err := s.parsePlan(text)
		if err == nil && (p.ReplySize > testMaxMessage || p.lanes() < 1 || p.lanes() > MaxDepth || s.receiptInterval(p.Shape) < 1) {
			t.Errorf("took %+v", p)
		}
	})
}

func TestCheckerAgreesWithASet(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := newChecker(Shape{Verify: true}, 0, 0, nil)
		first := rapid.SampledFrom([]uint32{0, 1<<32 - 10}).Draw(t, "first") // the second wraps
		c.next[0] = first
		var want tally
		seen, highest := map[uint32]bool{}, uint32(0)
		for _, n := range rapid.SliceOf(rapid.Uint32Range(0, 30)).Draw(t, "numbers") {
			c.check(stamp{seq: first + n}, nil)
			if seen[n] {
				want.Duplicated++
				continue
			}
			if want.Arrived++; n < highest {
				want.Reordered++
			}
			seen[n], highest = true, max(highest, n)
		}
		if c.tally != want {
			t.Errorf("got %+v, want %+v", c.tally, want)
		}
	})
}
