package report

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/asyncmsgr/msgr/internal/bench/load"
)

// leastRounds is how many each side needs for a verdict. Two sets of three lie
// apart by chance one time in ten, and two of five one time in 126.
const leastRounds = 3

// Compare returns a table of the changes from one report to the next, with the noise of both.
func Compare(before, after Report) (string, error) {
	var notes strings.Builder
	old, current := Groups(soundRuns(before, "first", &notes)), Groups(soundRuns(after, "second", &notes))
	// With one transport on each side, it is the transports that are being compared.
	across := oneTransport(old) && oneTransport(current)
	key := func(c Case) Case {
		if across {
			return Case{Shape: c.Shape}
		}
		return c
	}
	unmatched := make(map[Case]Group, len(current))
	for _, g := range current {
		unmatched[key(g.Case)] = g
	}

	table := NewTable("<stack", "<size x depth", "<metric", "before", "", "after", "", "change", "<verdict")
	for _, was := range old {
		is, found := unmatched[key(was.Case)]
		if !found {
			fmt.Fprintf(&notes, "Only in the first file: %s\n", Printable(was.Transport()+" "+was.Workload()))
			continue
		}
		delete(unmatched, key(was.Case))
		addChanges(table, was, is)
	}
	if len(unmatched) == len(current) {
		return "", errors.New("the two files have no workload in common that ran without errors; take both with the same flags")
	}
	for _, g := range current {
		if _, left := unmatched[key(g.Case)]; left {
			fmt.Fprintf(&notes, "Only in the second file: %s\n", Printable(g.Transport()+" "+g.Workload()))
		}
	}
	if before.CPUs != after.CPUs || before.Platform != after.Platform {
		fmt.Fprintf(&notes, "The machines differ: %s with %d CPUs, then %s with %d.\n",
			Printable(before.Platform), before.CPUs, Printable(after.Platform), after.CPUs)
	}
	return table.String() + "\nMedians, ± half the range of the rounds. A change is noise if the two ranges overlap.\n" + notes.String(), nil
}

func soundRuns(r Report, which string, notes *strings.Builder) []load.Result {
	sound := slices.DeleteFunc(slices.Clone(r.Results), func(r load.Result) bool { return r.Err() != nil })
	if failed := len(r.Results) - len(sound); failed > 0 {
		fmt.Fprintf(notes, "Runs that failed, left out of the %s file: %d\n", which, failed)
	}
	return sound
}

func oneTransport(groups []Group) bool {
	return !slices.ContainsFunc(groups, func(g Group) bool {
		return g.Transport() != groups[0].Transport() || g.Security != groups[0].Security
	})
}

func addChanges(table *Table, was, is Group) {
	transport, workload := transition(was.Transport(), is.Transport()), transition(was.Workload(), is.Workload())
	for _, m := range []Metric{Rate, P50, P99, CPU} {
		a, b := m.Sample(was.Rounds), m.Sample(is.Rounds)
		change := ""
		if a.Median() > 0 {
			change = fmt.Sprintf("%+.1f%%", 100*(b.Median()/a.Median()-1))
		}
		table.Add(transport, workload, m.Name, Number(a.Median()), a.Spread(), Number(b.Median()), b.Spread(), change, verdict(m, a, b))
		transport, workload = "", ""
	}
}

func transition(from, to string) string {
	if from == to {
		return from
	}
	return from + " -> " + to
}

func verdict(m Metric, before, after Sample) string {
	rose, fell := slices.Min(after) > slices.Max(before), slices.Max(after) < slices.Min(before)
	switch {
	case min(len(before), len(after)) < leastRounds:
		return fmt.Sprintf("needs %d rounds", leastRounds)
	case !rose && !fell:
		return "noise"
	case fell == m.LowerIsBetter:
		return "better"
	}
	return "worse"
}
