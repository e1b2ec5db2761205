package perfcounters

import (
	"errors"
	"fmt"
	"unicode/utf8"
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

	// Labels tell apart sections of one name, such as one for each peer.
	// A section with labels appears in `counter dump` and Prometheus, and not
	// in `perf dump`, whose readers cannot cope with sets that come and go.
	Labels map[string]string

	Counters []Desc
}

func (s Section) check() error {
	if s.Name == "" {
		return errors.New("it has no name")
	}
	names := make(map[string]bool, len(s.Counters))
	for _, d := range s.Counters {
		switch {
		case d.Name == "":
			return errors.New("a counter has no name")
		case d.Value == nil:
			return fmt.Errorf("counter %q has no Value", d.Name)
		case names[d.Name]:
			return fmt.Errorf("two counters are named %q", d.Name)
		case utf8.RuneCountInString(d.Nick) > longestNick:
			return fmt.Errorf("the nick %q of %q is longer than %d characters", d.Nick, d.Name, longestNick)
		}
		names[d.Name] = true
	}
	return nil
}
