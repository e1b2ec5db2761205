package admin

import (
	"context"
	"strings"
	"syscall"

	"github.com/asyncmsgr/msgr/perfcounters"
)

// A view turns a sample into the fields that one family of commands shows.
type view func(perfcounters.Sample) []field

// An aspect is what a command shows of a field: its value or its schema.
type aspect func(field) any

func perfCommands(r *perfcounters.Registry) []Command {
	filters := []Arg{{Name: "logger", Optional: true}, {Name: "counter", Optional: true}}
	unlabelled := func(v view, a aspect) Func {
		return func(_ context.Context, args Args) (any, error) {
			return perfSections(r, v, a, args.String("logger"), args.String("counter")), nil
		}
	}
	labelled := func(a aspect) Func { return Snapshot(func() object { return counterSections(r, a) }) }
	dump, schema := unlabelled(flatFields, field.value), unlabelled(flatFields, field.schema)
	return []Command{
		{"perf dump", "show the counters that have no labels", filters, dump},
		{"perf schema", "describe the counters that have no labels", filters, schema},
		{"perf histogram dump", "show the latency histograms", filters, unlabelled(histogramFields, field.value)},
		{"perf histogram schema", "describe the latency histograms", filters, unlabelled(histogramFields, field.schema)},
		{"counter dump", "show all counters, with their labels", nil, labelled(field.value)},
		{"counter schema", "describe all counters, with their labels", nil, labelled(field.schema)},
		{"perf reset", "count from zero in one section, or in all; gauges stay", []Arg{{Name: "var"}},
			func(_ context.Context, args Args) (any, error) { return reset(r, args.String("var")) }},

		// The names that collectd and older clients use.
		{Prefix: "1", Run: dump},
		{Prefix: "2", Run: schema},
		{Prefix: "perfcounters_dump", Run: dump},
		{Prefix: "perfcounters_schema", Run: schema},
	}
}

func perfSections(r *perfcounters.Registry, v view, a aspect, section, counter string) object {
	var sections object
	for _, s := range r.Snapshot() {
		if len(s.Labels) == 0 && (section == "" || section == s.Name) {
			sections.add(s.Name, sectionFields(s, v, a, counter))
		}
	}
	return sections
}

func counterSections(r *perfcounters.Registry, a aspect) object {
	type labelledSet struct {
		Labels   map[string]string `json:"labels"`
		Counters object            `json:"counters"`
	}
	var names []string
	sets := make(map[string][]labelledSet)
	for _, s := range r.Snapshot() {
		if sets[s.Name] == nil {
			names = append(names, s.Name)
		}
		if s.Labels == nil {
			s.Labels = map[string]string{}
		}
		sets[s.Name] = append(sets[s.Name], labelledSet{s.Labels, sectionFields(s, flatFields, a, "")})
	}
	var sections object
	for _, name := range names {
		sections.add(name, sets[name])
	}
	return sections
}

func sectionFields(s perfcounters.Snapshot, v view, a aspect, only string) object {
	var fields object
	for _, sample := range s.Samples {
		for _, f := range v(sample) {
			if only == "" || only == f.Name {
				fields.add(f.Name, a(f))
			}
		}
	}
	return fields
}

func reset(r *perfcounters.Registry, section string) (any, error) {
	if section == "all" {
		r.ResetAll()
	} else if !r.Reset(section) {
		names := []string{"all"}
		for _, s := range r.Snapshot() {
			if s.Name != names[len(names)-1] {
				names = append(names, s.Name)
			}
		}
		return nil, errorf(syscall.ENOENT, "no section is named %.80q; give one of: %s", section, strings.Join(names, ", "))
	}
	return object{{"success", "perf reset " + section}}, nil
}
