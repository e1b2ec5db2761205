//go:build linux

package e2e

import (
	"image/png"
	"maps"
	"path/filepath"
	"strings"
	"testing"
)

func TestSweepIsSavedPlottedAndCompared(t *testing.T) {
	t.Parallel()
	dir := tempDir(t)
	in := func(name string) string { return filepath.Join(dir, name) }
	const sweep = "sweep --sizes 4K,64 --depths 1,4 --count 20"

	printed := bench(t, sweep, "--json --save", in("fast.json"), "--plot", in("fast.svg")).exits(0).stdout.String()
	if saved := readFile(t, in("fast.json")); saved != printed {
		t.Errorf("saved %q, want what was printed: %q", saved, printed)
	}
	report := decode[struct {
		Version int `json:"format_version"`
		Results []result
	}](t, printed)
	rounds := map[[2]int]int{}
	for _, r := range report.Results {
		r.wantSound(t, posix)
		rounds[[2]int{r.Size, r.Depth}]++
	}
	if want := map[[2]int]int{{64, 1}: 3, {64, 4}: 3, {4096, 1}: 3, {4096, 4}: 3}; !maps.Equal(rounds, want) || report.Version != 1 {
		t.Errorf("got version %d with rounds %v, want 1 with %v", report.Version, rounds, want)
	}
	wantText(t, readFile(t, in("fast.svg")), "<svg", "depth 4", "4K", "posix")

	server := serve(t, shm.flags)
	bench(t, sweep, shm.flags, "--connect", server.addr, "--save", in("shm.json"), "--plot", in("shm.png")).exits(0)
	if got := server.counter("msgr_recv_messages"); got < 12*20 {
		t.Errorf("the server of --connect received %d messages, want 12 runs of 20", got)
	}
	_, err := png.Decode(strings.NewReader(readFile(t, in("shm.png"))))
	check(t, err)

	wantText(t, bench(t, "compare", in("fast.json"), in("shm.json")).exits(0).stdout.String(), "-> rdma/shm", "4K x 4", "±")
	same := bench(t, "compare", in("fast.json"), in("fast.json")).exits(0).stdout.String()
	if got := strings.Count(same, "+0.0%  noise"); got != 4*4 {
		t.Errorf("a file beside itself has %d unchanged figures, want 4 for each of 4 workloads:\n%s", got, same)
	}

	bench(t, "run --count 20 --save", in("one.json")).exits(0)
	wantText(t, bench(t, "compare", in("one.json"), in("fast.json")).exits(0).stdout.String(), "needs 3 rounds", "Only in the second file")
}
