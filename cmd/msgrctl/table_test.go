package main

import (
	"math/rand/v2"
	"strings"
	"testing"

	"charm.land/lipgloss/v2"
)

func TestTablesFitAnyTerminal(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"x", "語", "\x1b[2J", "\n", "\u202e", "[fe80::1%eth0]:6800"}
	for range 200 {
		tables := make([]table, 5)
		for i := range tables {
			tables[i] = newTable("#", "<TEXT", "NUMBER", "<MORE")
			for range random.IntN(12) {
				text := func() string { return strings.Repeat(pieces[random.IntN(len(pieces))], random.IntN(8)) }
				tables[i].add(true, "1", text(), "42", text())
			}
		}
		width, height := 1+random.IntN(100), 1+random.IntN(50)
		got := layOut(tables, width, height, false)
		if w, h := lipgloss.Size(got); w > width || h > height || strings.ContainsAny(got, "\x1b\u202e") {
			t.Fatalf("for %dx%d, got %dx%d or a control character:\n%s", width, height, w, h, got)
		}
	}
}

func TestLongTableMakesRoomAndCountsTheRest(t *testing.T) {
	few, many := newTable("#", "<A"), newTable("#", "<PEER", "N")
	few.add(false, "1", "a")
	for range 100 {
		many.add(false, "1", "[2001:db8::1]:6800", "7")
	}
	const want = `#  A
1  a

# PEER             N
1 [2001…]:6800     7
1 [2001…]:6800     7
   and 98 more`
	if got := layOut([]table{few, newTable("empty"), many}, 20, 7, false); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestShortNumbers(t *testing.T) {
	for _, tt := range []struct{ got, want string }{
		{shortCount(0), "0"}, {shortCount(0.5), "0.5"}, {shortCount(999), "999"}, {shortCount(999.6), "1.0k"},
		{shortCount(9960), "10k"}, {shortCount(1.25e6 + 1), "1.3M"},
		{shortBytes(4096), "4Ki"}, {shortBytes(1000), "1.0Ki"}, {shortTime(1500), "1.5us"}, {shortTime(130e9), "130s"},
	} {
		if tt.got != tt.want {
			t.Errorf("got %q, want %q", tt.got, tt.want)
		}
	}
}
