package prom

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/asyncmsgr/msgr/perfcounters"
)

var (
	wordAfterAcronym = regexp.MustCompile(`([A-Z]+)([A-Z][a-z])`)
	wordAfterWord    = regexp.MustCompile(`([a-z0-9])([A-Z])`)
	separators       = regexp.MustCompile(`[^a-z0-9]+`)

	// Prometheus keeps these endings for counters, summaries and histograms.
	reservedEnding = regexp.MustCompile(`_(total|count|sum|bucket)$`)
)

// snakeCase turns RDMADispatcher into rdma_dispatcher.
func snakeCase(s string) string {
	s = wordAfterAcronym.ReplaceAllString(s, "${1}_$2")
	s = wordAfterWord.ReplaceAllString(s, "${1}_$2")
	return strings.Trim(separators.ReplaceAllString(strings.ToLower(s), "_"), "_")
}

// A source is a counter of a kind of section, whatever its number and labels.
type source struct {
	section, counter string
	kind             perfcounters.Kind
}

type family struct{ name, help string }

// families gives each source a metric name of its own, for one scrape.
// Prometheus would refuse the whole scrape if two shared one.
type families struct {
	known map[source]family
	taken map[string]bool
}

func newFamilies() families {
	return families{make(map[source]family), map[string]bool{stallsName: true, stallAgeName: true}}
}

func (fs families) of(section string, s perfcounters.Sample) (name, help string) {
	src := source{section, s.Name, s.Kind}
	f, ok := fs.known[src]
	if !ok {
		stem := snakeCase("msgr " + strings.TrimPrefix(section, "AsyncMessenger::") + " " + strings.TrimPrefix(s.Name, "msgr_"))
		f = family{withSuffix(stem, s), validText(cmp.Or(s.Description, s.Name))}
		for n := 2; fs.taken[f.name]; n++ {
			f.name = withSuffix(stem+"_"+strconv.Itoa(n), s)
		}
		fs.known[src], fs.taken[f.name] = f, true
	}
	return f.name, f.help
}

func withSuffix(name string, s perfcounters.Sample) string {
	withUnit := func(name, unit string) string {
		if strings.Contains(name+"_", unit+"_") {
			return name
		}
		return name + unit
	}
	if s.Kind == perfcounters.KindCounter || s.Kind == perfcounters.KindTime {
		name = strings.TrimSuffix(name, "_total")
	}
	if s.Unit == perfcounters.Bytes {
		name = withUnit(name, "_bytes")
	}
	switch s.Kind {
	case perfcounters.KindCounter:
		return name + "_total"
	case perfcounters.KindTime:
		return withUnit(name, "_seconds") + "_total"
	case perfcounters.KindAverage, perfcounters.KindHistogram:
		name = withUnit(name, "_seconds")
	}
	if reservedEnding.MatchString(name) {
		name += "_value"
	}
	return name
}

func labelsOf(s perfcounters.Snapshot) prometheus.Labels {
	labels := prometheus.Labels{"section": validText(s.Name)}
	for _, key := range slices.Sorted(maps.Keys(s.Labels)) {
		name := snakeCase(key)
		for {
			_, taken := labels[name]
			if !taken && name != "" && name[0] > '9' && name != "le" && name != "quantile" {
				break
			}
			name = "label_" + name
		}
		labels[name] = validText(s.Labels[key])
	}
	return labels
}

// validText quotes bytes that are not UTF-8, so that different ones stay different.
func validText(s string) string {
	if utf8.ValidString(s) {
		return s
	}
	return strconv.Quote(s)
}
