// Package callcount holds the per-method call counters of package rpc, and publishes
// one section for each method. It is separate from rpc so that the list of all
// counters can be generated without importing gRPC.
package callcount

import (
	"strings"
	"sync"
	"time"

	"github.com/asyncmsgr/msgr/perfcounters"
)

// The kinds of section.
const (
	Server = "rpc::Server"
	Client = "rpc::Client"
)

const (
	// Other stands for the methods that have no section of their own.
	Other = "other"

	// The bounds of Set.OfAny.
	mostMethods = 256
	longestName = 256
)

// codeNames are gRPC's status codes, by number.
var codeNames = [...]string{
	"ok", "cancelled", "unknown", "invalid_argument", "deadline_exceeded", "not_found", "already_exists", "permission_denied",
	"resource_exhausted", "failed_precondition", "aborted", "out_of_range", "unimplemented", "internal", "unavailable", "data_loss",
	"unauthenticated",
}

const unknownCode = 2

// A Method holds the counters of one RPC method.
type Method struct {
	calls   perfcounters.Counter
	ended   [len(codeNames)]perfcounters.Counter
	latency perfcounters.Histogram
}

// Begin counts a call.
func (m *Method) Begin() { m.calls.Inc() }

// End counts the status of a call that has begun.
func (m *Method) End(code uint32, took time.Duration) {
	if code >= uint32(len(m.ended)) {
		code = unknownCode
	}
	m.latency.Observe(took)
	m.ended[code].Inc()
}

func (m *Method) open() int64 {
	var ended uint64
	for i := range m.ended {
		ended += m.ended[i].Load()
	}
	return int64(m.calls.Load() - ended) // read last, so that it is never the smaller
}

func (m *Method) descs() []perfcounters.Desc {
	useful := func(name string, value perfcounters.Value, description string) perfcounters.Desc {
		return perfcounters.Desc{Name: name, Value: value, Description: description, Priority: perfcounters.Useful}
	}
	descs := []perfcounters.Desc{
		useful("calls", &m.calls, "Calls begun"),
		useful("open_calls", perfcounters.GaugeFunc(m.open), "Calls begun and not ended"),
		useful("latency", &m.latency, "Time from the beginning of a call to its status"),
	}
	for code, name := range codeNames {
		descs = append(descs, useful("status_"+name, &m.ended[code], "Calls that ended with the status "+strings.ToUpper(name)))
	}
	return descs
}

// A Set publishes the methods of one server or client. It is safe for concurrent use.
type Set struct {
	Registry *perfcounters.Registry
	Kind     string

	byName sync.Map // of *Method

	mu        sync.Mutex // guards the rest, and additions to byName
	published []*perfcounters.Registration
	closed    bool
}

// Of returns the counters of a method, and publishes them if they are new.
func (s *Set) Of(name string) *Method {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ofLocked(name)
}

// OfAny is like Of, for names from an unbounded set. Past mostMethods names, or for an
// overlong one, it returns the counters of Other.
func (s *Set) OfAny(name string) *Method {
	if known, ok := s.byName.Load(name); ok {
		return known.(*Method)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.published) >= mostMethods || len(name) > longestName {
		name = Other
	}
	return s.ofLocked(name)
}

func (s *Set) ofLocked(name string) *Method {
	if known, ok := s.byName.Load(name); ok {
		return known.(*Method)
	}
	m, registry := new(Method), s.Registry
	if s.byName.Store(name, m); s.closed {
		registry = nil
	}
	// Add fails only on a section that is malformed, or whose name is taken and cannot be numbered.
	published, _ := registry.Add(perfcounters.Section{
		Name: s.Kind, Instance: strings.TrimPrefix(name, "/"), Numbering: perfcounters.NumberedIfTaken, Counters: m.descs(),
	})
	s.published = append(s.published, published)
	return m
}

// Close withdraws the sections.
func (s *Set) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for _, published := range s.published {
		published.Remove()
	}
}
