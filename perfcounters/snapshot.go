package perfcounters

import "maps"

// A Snapshot is one section at one moment. Its values are read one after
// another, so they agree with each other only at rest.
type Snapshot struct {
	Name    string // with its instance and number, if it has them
	Family  string // the name without them
	Labels  map[string]string
	Samples []Sample // in the order of Section.Counters
}

// A Sample is one value, as it has moved since the last reset.
type Sample struct {
	Desc
	Reading
}

// Snapshot reads every section, in order of name and number.
func (r *Registry) Snapshot() []Snapshot {
	var all []Snapshot
	for _, g := range r.registrations() {
		all = append(all, g.snapshot())
	}
	return all
}

func (g *Registration) snapshot() Snapshot {
	s := Snapshot{Name: g.Name(), Family: g.section.Name, Labels: maps.Clone(g.section.Labels)}
	for _, d := range g.section.counters() {
		s.Samples = append(s.Samples, g.sample(d))
	}
	return s
}

func (g *Registration) sample(d Desc) Sample {
	// The baseline is loaded first, so that it is never the newer of the two.
	atReset := g.atReset.Load()
	now := d.Value.read()
	if atReset != nil {
		now = now.since((*atReset)[d.Name])
	}
	return Sample{d, now}
}

// Read returns one value of a section without labels, as Snapshot would.
func (r *Registry) Read(section, counter string) (reading Reading, found bool) {
	if r == nil {
		return Reading{}, false
	}
	r.mu.Lock()
	g := r.sections[sectionKey{section, labelsKey(nil)}]
	r.mu.Unlock()
	if g == nil {
		return Reading{}, false
	}
	for _, d := range g.section.counters() {
		if d.Name == counter {
			return g.sample(d).Reading, true
		}
	}
	return Reading{}, false
}
