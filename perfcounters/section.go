package perfcounters

import (
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/asyncmsgr/msgr/internal/percentile"
)

// A Unit says what a count or a level is of.
type Unit uint8

// The units that Ceph's schema knows.
const (
	None Unit = iota
	Bytes
)

// A Priority says how much an operator wants to see a counter.
// `ceph daemonperf` shows those from Interesting up.
type Priority uint8

// Ceph's priorities.
const (
	Debug         Priority = 0
	Uninteresting Priority = 2
	Useful        Priority = 5
	Interesting   Priority = 8
	Critical      Priority = 10
)

const longestNick = 4

// A Desc describes one published value.
type Desc struct {
	Name        string
	Description string
	Nick        string // the column's title in `ceph daemonperf`; at most 4 characters
	Unit        Unit
	Priority    Priority
	Value       Value
}

// A Numbering says how a Section shares its name with others.
type Numbering uint8

const (
	// Unnumbered refuses a name that is taken, unless the labels differ.
	Unnumbered Numbering = iota
	// Numbered takes the first free one of Name-0, Name-1, ...
	Numbered
	// NumberedIfTaken takes the first free one of Name, Name-1, ...
	NumberedIfTaken
)

// A Section is a named set of values.
type Section struct {
	Name      string // such as "AsyncMessenger::Worker"
	Numbering Numbering

	// Instance tells apart a fixed set of sections of one kind, such as one for
	// each method of a service. The section is shown as Name-Instance, in
	// `perf dump` too. In Prometheus they share their metrics' names.
	Instance string

	// Labels tell apart sections of one name, such as one for each peer.
	// A section with labels appears in `counter dump` and Prometheus, and not
	// in `perf dump`, whose readers cannot cope with sets that come and go.
	Labels map[string]string

	Counters []Desc

	// Dynamic, if set, gives further counters each time the section is read.
	// One that is not valid, or whose name is taken, is left out. collectd
	// must be restarted when a new one appears.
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
	if _, ok := d.Value.(*Histogram); ok {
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
