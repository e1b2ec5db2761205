package perfcounters

import (
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/asyncmsgr/msgr/internal/percentile"
)

// A Unit is the unit of a counter or gauge.
type Unit uint8

// The units, which are those of Ceph's "perf schema".
const (
	None Unit = iota
	Bytes
)

// A Priority ranks a counter's importance to an operator. "ceph daemonperf" shows
// counters of priority [Interesting] and above.
type Priority uint8

// The priorities, with Ceph's values.
const (
	Debug         Priority = 0
	Uninteresting Priority = 2
	Useful        Priority = 5
	Interesting   Priority = 8
	Critical      Priority = 10
)

const longestNick = 4

// A Desc names and describes one published value.
type Desc struct {
	Name        string // required, and unique within its Section
	Description string
	Nick        string // the column heading in "ceph daemonperf"; at most 4 characters
	Unit        Unit
	Priority    Priority
	Value       Value // required
}

// A Numbering says what [Registry.Add] does when several sections have the same name
// and labels.
type Numbering uint8

const (
	// Unnumbered makes a duplicate an error. It is the default.
	Unnumbered Numbering = iota
	// Numbered uses the first free name among Name-0, Name-1, and so on.
	Numbered
	// NumberedIfTaken uses the first free name among Name, Name-1, Name-2, and so on.
	NumberedIfTaken
)

// A Section is a named group of values, which Ceph calls a logger.
type Section struct {
	// Name is required. An example is "AsyncMessenger::Worker".
	Name string

	// Numbering says how to handle other sections with the same name.
	Numbering Numbering

	// Instance distinguishes a fixed set of sections of the same kind, such as one for
	// each method of a service. The section is published as Name-Instance and, unlike
	// one with Labels, appears in "perf dump". In Prometheus all instances share the
	// same metric names.
	Instance string

	// Labels distinguish sections of the same name that come and go, such as one for
	// each peer. A section with labels appears in "counter dump" and Prometheus, but
	// not in "perf dump", whose consumers expect a fixed set.
	Labels map[string]string

	// Counters lists the section's values, in the order in which they are shown.
	Counters []Desc

	// Dynamic, if set, is called each time the section is read, from any goroutine,
	// and returns additional counters. Invalid counters and duplicate names are
	// skipped. collectd sees a new counter only after it is restarted.
	Dynamic func() []Desc
}

func (s Section) check() error {
	if s.Name == "" {
		return errors.New("it has no name")
	}
	taken := make(nameSet)
	for _, d := range s.Counters {
		if err := taken.claim(d); err != nil {
			return err
		}
	}
	return nil
}

// counters returns what the section holds now.
func (s Section) counters() []Desc {
	if s.Dynamic == nil {
		return s.Counters
	}
	taken := make(nameSet)
	return slices.DeleteFunc(slices.Concat(s.Counters, s.Dynamic()), func(d Desc) bool { return taken.claim(d) != nil })
}

type nameSet map[string]bool

// claim checks d, and takes every name that it is published under.
func (taken nameSet) claim(d Desc) error {
	switch {
	case d.Name == "":
		return errors.New("a counter has no name")
	case d.Value == nil:
		return fmt.Errorf("counter %q has no Value", d.Name)
	case utf8.RuneCountInString(d.Nick) > longestNick:
		return fmt.Errorf("the nick %q of %q is longer than %d characters", d.Nick, d.Name, longestNick)
	}
	names := []string{d.Name}
	if isHistogram(d.Value) {
		for _, p := range percentile.Published() {
			names = append(names, d.Name+p.Suffix)
		}
	}
	for _, name := range names {
		if taken[name] {
			return fmt.Errorf("two counters are named %q", name)
		}
		taken[name] = true
	}
	return nil
}

// isHistogram does not read v, since that could call its owner's code.
func isHistogram(v Value) bool {
	if parts, ok := v.(sum); ok {
		return isHistogram(parts[0])
	}
	_, ok := v.(*Histogram)
	return ok
}
