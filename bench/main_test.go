package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/internal/bench/load"
	"github.com/asyncmsgr/msgr/internal/test/release"
	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

// runBench builds the program, which starts copies of itself.
func runBench(t *testing.T, args ...string) string {
	t.Helper()
	if testing.Short() {
		t.Skip("builds and runs programs")
	}
	self := filepath.Join(t.TempDir(), "bench")
	if _, err := output(exec.Command("go", "build", "-o", self, ".")); err != nil {
		t.Fatal(err)
	}
	out, err := output(exec.Command(self, args...))
	if err != nil {
		t.Fatal(err)
	}
	return string(out)
}

func TestEveryContenderGivesAFigure(t *testing.T) {
	testenv.Need(t, "ucx_perftest")
	plot := filepath.Join(t.TempDir(), "speed.svg")
	out := runBench(t, "--workload=64x1", "--rounds=1", "--duration=300ms", "--plot="+plot)
	drawn, err := os.ReadFile(plot)
	if err != nil {
		t.Fatal(err)
	}
	for _, trial := range speedSuite().trials {
		if !strings.Contains(out, "64x1      "+trial.title+" ") || !strings.Contains(string(drawn), trial.title) {
			t.Fatalf("the table or the plot lacks %s:\n%s", trial.title, out)
		}
	}
}

func TestFootprintCoversBothStacks(t *testing.T) {
	out := runBench(t, "footprint", "--conns=10", "--queue-pairs=11", "--connects=20", "--idle-time=10ms")
	for _, want := range []string{"KiB for each of 10 idle", "KiB for each of 11 idle", "after 20 connects"} {
		if !strings.Contains(out, want) {
			t.Errorf("the table lacks %q:\n%s", want, out)
		}
	}
}

// wantRatios requires a row of the table, with a figure above 0, for each ratio of s.
func wantRatios(t *testing.T, out string, s suite) {
	t.Helper()
	for _, r := range s.ratios {
		cells := []string{r.goal, r.ours.title, r.ours.workload.String(), r.ours.metric.Name, r.against()}
		for i := range cells {
			cells[i] = regexp.QuoteMeta(cells[i])
		}
		if !regexp.MustCompile(`(?m)^` + strings.Join(cells, " +") + ` +[0.]*[1-9][0-9.]* +at (most|least) `).MatchString(out) {
			t.Errorf("the table has no ratio for %q:\n%s", cells, out)
		}
	}
}

func TestAgainstGivesARatioForEveryGoal(t *testing.T) {
	commit := release.Commits()[0]
	if err := release.Find(t.Context(), testenv.Root(), commit); err != nil {
		testenv.Missing(t, err.Error())
	}
	s := earlier{commit: commit}.suite()
	if err := s.narrow(&options{workloads: []string{"64x64"}}); err != nil {
		t.Fatal(err)
	}
	wantRatios(t, runBench(t, "against", commit, "--workload=64x64", "--rounds=1", "--duration=300ms"), s)
}

func TestAgainstRunsTheProgramOfTheCommit(t *testing.T) {
	e := earlier{commit: "old", binary: filepath.Join(t.TempDir(), "old-msgr-bench")}
	r := &rig{options: &options{}, binary: filepath.Join(t.TempDir(), "new-msgr-bench")}
	for c, want := range map[*contender]string{e.contender(msgrPosix): e.binary, msgrPosix: r.binary} {
		if _, err := c.run(t.Context(), r, shape(64, 1)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error for lack of %s", c.title, err, want)
		}
	}
}

func TestPriorityGivesARatioForEveryGoal(t *testing.T) {
	wantRatios(t, runBench(t, "priority", "--rounds=1", "--duration=500ms"), prioritySuite())
}

func TestVerdictPairsTheRounds(t *testing.T) {
	for name, tt := range map[string]struct {
		ours, theirs []float64 // p50, against a bound of at most 0.7
		want         string
	}{
		"a drift of both cancels": {[]float64{5, 10, 20}, []float64{10, 20, 40}, "met"},
		"slower is a miss":        {[]float64{8, 8, 8}, []float64{10, 10, 10}, "MISSED"},
		"one round disagrees":     {[]float64{5, 5, 9}, []float64{10, 10, 10}, "met, within noise"},
	} {
		s := speedSuite()
		if err := s.narrow(&options{goals: []string{"posix-net"}, workloads: []string{"64x1"}}); err != nil {
			t.Fatal(err)
		}
		r, got := s.ratios[0], measurements{}
		for i := range tt.ours {
			got[r.ours.trial] = append(got[r.ours.trial], load.Result{P50: tt.ours[i]})
			got[r.theirs.trial] = append(got[r.theirs.trial], load.Result{P50: tt.theirs[i]})
		}
		if table := strings.TrimSpace(s.ratioTable(got).String()); !strings.HasSuffix(table, "  "+tt.want) {
			t.Errorf("%s: got\n%s\nwant the verdict %q", name, table, tt.want)
		}
	}
}

func TestUnknownGoalIsRefusedWithTheKnownOnes(t *testing.T) {
	s := speedSuite()
	if err := s.narrow(&options{goals: []string{"posix"}}); err == nil || !strings.Contains(err.Error(), "posix-net, posix-crc") {
		t.Errorf("got %v, want an error that lists the goals", err)
	}
}
