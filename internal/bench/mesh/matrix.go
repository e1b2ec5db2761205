package mesh

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/asyncmsgr/msgr/internal/bench/report"
)

// String lays r out for a terminal: a matrix for each figure, and then the findings.
func (r *Report) String() string {
	var out strings.Builder
	for _, part := range append([]*Report{r}, r.Rails...) {
		trip, rate, loss := part.Metrics()
		metrics := []Metric{trip, rate}
		if slices.ContainsFunc(part.Pairs, loss.Bad) {
			metrics = append(metrics, loss)
		}
		for _, m := range metrics {
			fmt.Fprintf(&out, "%s\n%s\n", m.Title, part.matrix(m))
		}
	}
	fmt.Fprintln(&out, report.Printable(r.summary()))
	for _, f := range r.Findings {
		fmt.Fprintln(&out, report.Printable(f.String()))
	}
	if slices.ContainsFunc(r.Pairs, func(p Pair) bool { return p.Provider == "shm" }) {
		fmt.Fprintln(&out, report.SharedMemoryNote)
	}
	return out.String()
}

func (r *Report) matrix(m Metric) *report.Table {
	titles := []string{"", `<from \ to`}
	for i := range r.Hosts {
		titles = append(titles, strconv.Itoa(i+1))
	}
	table := report.NewTable(titles...)
	for from, host := range r.Hosts {
		row := []string{strconv.Itoa(from + 1), host}
		for to := range r.Hosts {
			if from == to {
				row = append(row, "-")
			} else if p := *r.Pair(from, to); m.Bad(p) {
				row = append(row, "*"+m.Cell(p))
			} else {
				row = append(row, m.Cell(p))
			}
		}
		table.Add(row...)
	}
	return table
}

// Cell returns p's figure in a few characters.
func (m Metric) Cell(p Pair) string {
	switch figure := m.Of(p); {
	case !p.OK:
		return "FAIL"
	case figure > 0 && figure < 10:
		return strconv.FormatFloat(figure, 'f', 1, 64)
	default:
		return strconv.FormatFloat(figure, 'f', 0, 64)
	}
}

func (r *Report) summary() string {
	working := filter(r.Pairs, Pair.works)
	text := fmt.Sprintf("%d of %d pairs work", len(working), len(r.Pairs))
	var transports []string
	for _, p := range working {
		transports = append(transports, p.Stack+"/"+p.Provider)
	}
	if slices.Sort(transports); len(transports) > 0 {
		text += ", over " + strings.Join(slices.Compact(transports), " and ")
	}
	if len(r.Findings) == 0 {
		return text + ". Nothing stands out."
	}
	return text + "."
}

// String returns f as one line.
func (f Finding) String() string {
	cause := string(f.Cause) + onRail(f.Rail)
	switch len(f.Hosts) {
	case 0:
		return fmt.Sprintf("No one host or link (%s): %s", cause, f.Detail)
	case 1:
		return fmt.Sprintf("Host %s (%s): %s", f.Hosts[0], cause, f.Detail)
	}
	return fmt.Sprintf("Link from %s to %s (%s): %s", f.Hosts[0], f.Hosts[1], cause, f.Detail)
}

// onRail returns the end of a phrase. A rail's name comes from a host.
func onRail(rail string) string {
	if rail == "" {
		return ""
	}
	return " on rail " + report.Printable(rail)
}
