// Package history keeps a Messenger's record of the past in bounded memory: the latest
// [Incidents] of each kind, and the [Slowest] operations. Each type has its own lock,
// under which no other is taken.
package history

import (
	"slices"
	"sync"
	"time"
)

const (
	// keptOfAKind applies to each kind separately, so that a flood of one does not erase the others.
	keptOfAKind   = 128
	longestDetail = 2 << 10
)

// An Incident has the fields of messenger.Incident, which this package cannot import.
type Incident struct {
	Time                     time.Time
	Kind, Peer, Name, Detail string
}

// Incidents are the latest of each kind. The zero value is ready.
type Incidents struct {
	mu     sync.Mutex
	byKind map[string][]numbered
	count  uint64
}

type numbered struct {
	Incident
	number uint64 // the wall clock may go back
}

// Add notes something that has just happened.
func (h *Incidents) Add(kind, peer, name, detail string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.byKind == nil {
		h.byKind = make(map[string][]numbered)
	}
	if len(detail) > longestDetail {
		detail = detail[:longestDetail] + "..."
	}
	h.count++
	kept := h.byKind[kind]
	h.byKind[kind] = append(kept[max(len(kept)+1-keptOfAKind, 0):], numbered{Incident{time.Now(), kind, peer, name, detail}, h.count})
}

// Has reports whether there is an Incident of this kind for peer at or after since.
func (h *Incidents) Has(kind, peer string, since time.Time) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.ContainsFunc(h.byKind[kind], func(i numbered) bool { return i.Peer == peer && !i.Time.Before(since) })
}

// All returns the Incidents, oldest first.
func (h *Incidents) All() (all []Incident) {
	var kept []numbered
	h.mu.Lock()
	for _, ofAKind := range h.byKind {
		kept = append(kept, ofAKind...)
	}
	h.mu.Unlock()
	slices.SortFunc(kept, func(a, b numbered) int { return int(int64(a.number - b.number)) })
	for _, i := range kept {
		all = append(all, i.Incident)
	}
	return all
}
