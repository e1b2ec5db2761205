package chart

import (
	"bytes"
	"encoding/xml"
	"image/png"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/asyncmsgr/msgr/internal/bench/load"
)

func result(size, depth int, rate float64) load.Result {
	return load.Result{
		Stack: "<b>&", Provider: "$x$", Shape: load.Shape{Size: size, Depth: depth},
		OpsPerSec: rate, BytesPerSec: rate * float64(size), P50: 10, P99: 20,
	}
}

// drawn returns the file that draw writes.
func drawn(t *testing.T, name string, draw func(path string) error) []byte {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := draw(path); err != nil {
		t.Fatal(err)
	}
	file, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func wantTexts(t *testing.T, svg []byte, want ...string) {
	t.Helper()
	var page struct {
		Texts []string `xml:"g>text"`
	}
	if err := xml.Unmarshal(svg, &page); err != nil {
		t.Fatal(err)
	}
	for _, text := range want {
		if !slices.Contains(page.Texts, text) {
			t.Errorf("got the texts %q, want %q among them", page.Texts, text)
		}
	}
}

func TestSweepNamesSizesAndDepthsAndKeepsTextAsText(t *testing.T) {
	results := []load.Result{result(4096, 1, 5), result(0, 1, 9), result(0, 1, 10), result(4096, 64, 0), result(1<<20, 64, 2)}
	wantTexts(t, drawn(t, "a.svg", func(path string) error { return Sweep(path, results) }),
		"Median round trip, <b>&/$x$", "Payload throughput, <b>&/$x$", "depth 1", "depth 64", "0", "4K", "1M")
}

func TestOnePointMakesAPNG(t *testing.T) {
	file := drawn(t, "a.PNG", func(path string) error { return Sweep(path, []load.Result{result(0, 1, 5)}) })
	if _, err := png.Decode(bytes.NewReader(file)); err != nil {
		t.Error(err)
	}
}

func TestBarsShowTheirFigures(t *testing.T) {
	rankings := []Ranking{{"empty", nil}, {"rate", []Bar{{"ours", 1234, true}, {"theirs", 0.5, false}}}}
	wantTexts(t, drawn(t, "a.svg", func(path string) error { return Bars(path, rankings) }), "rate", "ours", "1234", "theirs", "0.500")
}

func TestEveryTextHasAFontThatViewersHave(t *testing.T) {
	svg := drawn(t, "a.svg", func(path string) error { return Bars(path, []Ranking{{"rate", []Bar{{"ours", 1, true}}}}) })
	if got, want := bytes.Count(svg, []byte("sans-serif")), bytes.Count(svg, []byte("<text")); got != want || want == 0 {
		t.Errorf("%d of %d texts name a generic font", got, want)
	}
}
