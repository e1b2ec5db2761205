package report

import (
	"bytes"
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"
	"unicode"

	"github.com/asyncmsgr/msgr/internal/bench/load"
)

// rounds returns one result for each rate, and otherwise the same.
func rounds(stack string, size int, rates ...float64) (results []load.Result) {
	for _, rate := range rates {
		results = append(results, load.Result{
			Stack: stack, Provider: "tcp", Security: "crc", OpsPerSec: rate, P50: 1e6 / rate,
			Shape: load.Shape{Mode: load.Async, Size: size, ReplySize: size, Depth: 1, Conns: 1, Alloc: load.Registered},
		})
	}
	return results
}

func squeezed(s string) string { return strings.Join(strings.Fields(s), " ") }

func TestReadRefusesWithTheCause(t *testing.T) {
	for text, want := range map[string]string{
		``:                                    "not a saved result",
		`stack  provider`:                     "not a saved result",
		`[]`:                                  "not a saved result",
		`{"ops":1}`:                           "no format_version",
		`{"results":{},"format_version":2}`:   "use a newer one",
		`{"format_version":1,"results":[]}`:   "holds no result",
		`{"format_version":1,"results":[{}]}`: "result 1: names no workload",
		`{"format_version":1,"mode":"async","p50_us":-1}`:  "negative",
		`{"format_version":1,"mode":"async","ops":"many"}`: "ops",
		strings.Repeat(" ", maxFileSize+1):                 "too large",
	} {
		if _, err := read(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("read(%.60q) = %v, want %q in the error", text, err, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, name := range []string{"testdata/v1-series.json", "testdata/v1-single.json"} {
		text, err := os.ReadFile(name)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(text)
	}
	f.Add([]byte(`{"format_version":1,"mode":"\u001b[2J","stack":"a\rb","reason":"\u202e","platform":"\u0007","ops_per_sec":1e308}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		r, err := read(bytes.NewReader(text))
		if err != nil {
			return
		}
		if saved, err := json.Marshal(r); err == nil {
			if again, err := read(bytes.NewReader(saved)); err != nil || !reflect.DeepEqual(again.Results, r.Results) {
				t.Errorf("saved and read again: got %+v and %v, want %+v", again, err, r)
			}
		}
		changes, _ := Compare(r, Report{Results: r.Results})
		if shown := Summary(r.Results) + changes; strings.ContainsFunc(shown, func(c rune) bool { return c != '\n' && !unicode.IsGraphic(c) }) {
			t.Errorf("%q has a control character", shown)
		}
	})
}

func TestCompare(t *testing.T) {
	failed := rounds("posix", 64, 1)
	failed[0].Lost = 1
	base := rounds("posix", 64, 90, 100, 110)
	for name, tt := range map[string]struct {
		after []load.Result
		want  string
	}{
		"a higher rate is better":         {rounds("posix", 64, 190, 200, 210), "msg/s 100 ±10% 200 ±5% +100.0% better"},
		"a lower latency is better":       {rounds("posix", 64, 190, 200, 210), "p50 us 10000 ±10% 5000 ±5% -50.0% better"},
		"a lower rate is worse":           {rounds("posix", 64, 50, 50, 50), "-50.0% worse"},
		"overlapping ranges are noise":    {rounds("posix", 64, 109, 200, 210), "+100.0% noise"},
		"one round has no known noise":    {rounds("posix", 64, 200), "+100.0% needs 3 rounds"},
		"two stacks can be compared":      {rounds("rdma", 64, 100), "posix/tcp -> rdma/tcp 64 x 1"},
		"a failed run is no measurement":  {append(failed, base...), "left out of the second file: 1"},
		"an unmatched workload is named":  {append(rounds("posix", 4096, 1), base...), "Only in the second file: posix/tcp 4K x 1"},
		"an unmatched stack is named":     {append(rounds("rdma", 64, 1), base...), "Only in the second file: rdma/tcp 64 x 1"},
		"nothing in common is an error":   {rounds("posix", 4096, 1), "no workload in common"},
		"nothing but failures is one too": {failed, "no workload in common"},
	} {
		got, err := Compare(Report{Results: base}, Report{Results: tt.after})
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(squeezed(got), tt.want) {
			t.Errorf("%s: got\n%s\nwant %q in it", name, got, tt.want)
		}
	}
}

func TestSummaryHasMediansAndTheReasonForAFallback(t *testing.T) {
	results := rounds("rdma", 64, 400, 100, 250, 150)
	results[0].Reason = "no device"
	for _, want := range []string{"rdma tcp 64 x 1 200 ±75%", "fell back to TCP: no device"} {
		if got := Summary(results); !strings.Contains(squeezed(got), want) {
			t.Errorf("got\n%s\nwant %q in it", got, want)
		}
	}
}

func TestTableLayouts(t *testing.T) {
	table := NewTable("<name", "", "n")
	table.Add("a|b", "", "±10")
	table.Add("longer")
	if got, want := table.String(), "name      n\na|b     ±10\nlonger\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got, want := table.Markdown(), "| name |  | n |\n|---|--:|--:|\n| a\\|b |  | ±10 |\n| longer |  |  |\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
