package rpc

import (
	"strings"
	"sync"
	"time"

	rpccode "google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/grpc/codes"

	"github.com/asyncmsgr/msgr/perfcounters"
)

const (
	// otherMethods stands for those with no section of their own: at a server, all that it does not have.
	otherMethods = "other"

	// A Client is told its methods' names by its callers, so it bounds them.
	mostClientMethods = 256
	longestMethodName = 256
)

// methodCounters count the calls of one method.
type methodCounters struct {
	calls   perfcounters.Counter
	ended   [codes.Unauthenticated + 1]perfcounters.Counter
	latency perfcounters.Histogram
}

func (m *methodCounters) end(code codes.Code, took time.Duration) {
	if code > codes.Unauthenticated {
		code = codes.Unknown
	}
	m.latency.Observe(took)
	m.ended[code].Inc()
}

func (m *methodCounters) open() int64 {
	var ended uint64
	for i := range m.ended {
		ended += m.ended[i].Load()
	}
	return int64(m.calls.Load() - ended) // read last, so that it is never the smaller
}

func (m *methodCounters) descs() []perfcounters.Desc {
	descs := []perfcounters.Desc{
		{Name: "calls", Description: "Calls begun", Priority: perfcounters.Useful, Value: &m.calls},
		{Name: "open_calls", Description: "Calls begun and not ended", Priority: perfcounters.Useful, Value: perfcounters.GaugeFunc(m.open)},
		{Name: "latency", Description: "Time from the beginning of a call to its status", Priority: perfcounters.Useful, Value: &m.latency},
	}
	for code := range m.ended {
		descs = append(descs, perfcounters.Desc{
			Name: "status_" + strings.ToLower(rpccode.Code(code).String()), Description: "Calls that ended with " + codes.Code(code).String(),
			Priority: perfcounters.Useful, Value: &m.ended[code],
		})
	}
	return descs
}

// A counterSet publishes one section for each method of a Server or a Client.
type counterSet struct {
	registry *perfcounters.Registry
	section  string
	byMethod sync.Map // of *methodCounters

	mu        sync.Mutex // guards the rest, and additions to byMethod
	published []*perfcounters.Registration
	closed    bool
}

// of returns a method's counters, and publishes them if they are new.
func (s *counterSet) of(method string) *methodCounters {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ofLocked(method)
}

func (s *counterSet) ofLocked(method string) *methodCounters {
	if known, ok := s.byMethod.Load(method); ok {
		return known.(*methodCounters)
	}
	m := new(methodCounters)
	s.byMethod.Store(method, m)
	registry := s.registry
	if s.closed {
		registry = nil
	}
	// Add fails only on a section that is malformed, or whose name is taken and cannot be numbered.
	published, _ := registry.Add(perfcounters.Section{
		Name: s.section, Instance: strings.TrimPrefix(method, "/"), Numbering: perfcounters.NumberedIfTaken, Counters: m.descs(),
	})
	s.published = append(s.published, published)
	return m
}

// ofBounded is of for names that may be without number.
func (s *counterSet) ofBounded(method string) *methodCounters {
	if known, ok := s.byMethod.Load(method); ok {
		return known.(*methodCounters)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.published) >= mostClientMethods || len(method) > longestMethodName {
		method = otherMethods
	}
	return s.ofLocked(method)
}

func (s *counterSet) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for _, published := range s.published {
		published.Remove()
	}
}
