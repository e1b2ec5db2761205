package perfcounters

import "maps"

// A Snapshot holds the values of one section. They are read one after another, not
// atomically, so they may be inconsistent with each other while they are being
// updated.
type Snapshot struct {
	Name    string // the published name, including any instance and number
	Family  string // the Section's Name, without instance or number
	Labels  map[string]string
	Samples []Sample // in the order of Section.Counters
}

// A Sample is one value's description and its reading, relative to the last [Registry.Reset].
type Sample struct {
	Desc
	Reading
}

// Snapshot reads every section, and returns them sorted by name, instance, number and labels.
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

// Read returns the reading of one counter, as [Registry.Snapshot] would report it.
// section is the published name. Sections with labels are not searched.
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
