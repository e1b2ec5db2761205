package perfcounters

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
)

// A Registry holds the sections that a process publishes. It is safe for concurrent
// use. The zero Registry is ready to use. A nil *Registry is valid: it checks the
// sections added to it, and publishes nothing.
type Registry struct {
	mu       sync.Mutex // guards sections; never held while a Value is read
	sections map[sectionKey]*Registration
}

type sectionKey struct{ name, labels string }

func labelsKey(labels map[string]string) string { return fmt.Sprintf("%q", labels) }

// A Registration is the handle to a [Section] that has been added to a [Registry].
type Registration struct {
	registry *Registry
	key      sectionKey
	number   int
	section  Section

	// atReset holds the readings at the last reset, by name. A reset moves
	// this baseline and not the values, so it never disturbs their owner.
	atReset atomic.Pointer[map[string]Reading]
}

// Add publishes s until [Registration.Remove] is called. It fails if s has no name, if
// one of its counters is invalid or repeats a name, or if s is [Unnumbered] and a
// section with the same name and labels exists.
func (r *Registry) Add(s Section) (*Registration, error) {
	if err := s.check(); err != nil {
		return nil, fmt.Errorf("perfcounters: add section %q: %w", s.Name, err)
	}
	s.Labels, s.Counters = maps.Clone(s.Labels), slices.Clone(s.Counters)
	if r == nil {
		r = new(Registry)
	}
	g := &Registration{registry: r, section: s, key: sectionKey{labels: labelsKey(s.Labels)}}

	r.mu.Lock()
	defer r.mu.Unlock()
	for ; ; g.number++ {
		if g.key.name = s.Name; s.Instance != "" {
			g.key.name += "-" + s.Instance
		}
		if s.Numbering == Numbered || g.number > 0 {
			g.key.name += "-" + strconv.Itoa(g.number)
		}
		if r.sections[g.key] == nil {
			break
		}
		if s.Numbering == Unnumbered {
			return nil, fmt.Errorf("perfcounters: add section %q: the name is taken; set Numbering or other Labels", s.Name)
		}
	}
	if r.sections == nil {
		r.sections = make(map[sectionKey]*Registration)
	}
	r.sections[g.key] = g
	return g, nil
}

// Name returns the name that the section is published under, including any instance
// and number.
func (g *Registration) Name() string { return g.key.name }

// Remove unpublishes the section and frees its name. It may be called more than once,
// and on a nil Registration. A snapshot already in progress may still read the
// section's values.
func (g *Registration) Remove() {
	if g == nil {
		return
	}
	g.registry.mu.Lock()
	defer g.registry.mu.Unlock()
	if g.registry.sections[g.key] == g {
		delete(g.registry.sections, g.key)
	}
}

// registrations returns the sections, ordered by name, instance, number and labels.
func (r *Registry) registrations() []*Registration {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	all := slices.Collect(maps.Values(r.sections))
	r.mu.Unlock()
	slices.SortFunc(all, func(a, b *Registration) int {
		return cmp.Or(cmp.Compare(a.section.Name, b.section.Name), cmp.Compare(a.section.Instance, b.section.Instance),
			cmp.Compare(a.number, b.number), cmp.Compare(a.key.labels, b.key.labels))
	})
	return all
}

// Reset makes the named section's counters, times, averages and histograms read as
// zero from now on, and restarts its high- and low-water marks. Gauges are not
// affected. It reports whether the section exists.
//
// Except for the marks, the values themselves do not change: the Registry records a
// baseline, and subtracts it from later readings.
func (r *Registry) Reset(section string) (found bool) {
	for _, g := range r.registrations() {
		if g.Name() == section {
			g.reset()
			found = true
		}
	}
	return found
}

// ResetAll is like [Registry.Reset] for every section.
func (r *Registry) ResetAll() {
	for _, g := range r.registrations() {
		g.reset()
	}
}

func (g *Registration) reset() {
	readings := make(map[string]Reading)
	for _, d := range g.section.counters() {
		if m, ok := d.Value.(mark); ok {
			m.restart()
		}
		readings[d.Name] = d.Value.read()
	}
	g.atReset.Store(&readings)
}
