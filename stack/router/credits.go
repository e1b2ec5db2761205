package router

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/asyncmsgr/msgr/perfcounters"
)

// keptDeparted is how many sources without streams are remembered, so that their
// low-water marks survive a reconnect and can be read after an incident.
const keptDeparted = 64

// credits is a number of buffers that may be held. Waiters are served in order.
type credits struct {
	taken   chan struct{} // send to take one, receive to give it back
	minFree perfcounters.LowWater
}

func newCredits(n int) *credits {
	c := &credits{taken: make(chan struct{}, n)}
	c.minFree.Observe(int64(n))
	return c
}

func (c *credits) free() int64 { return int64(cap(c.taken) - len(c.taken)) }

func giveBack(levels []*credits) {
	for _, level := range slices.Backward(levels) {
		<-level.taken
	}
}

// A host groups the sources at one IP address. A source chooses its own nonce, so
// without a limit per host, one machine could pose as many sources and take every
// buffer and stream.
type host struct {
	name    string
	credits *credits
	sources int

	admitted int
}

// A source is a source peer: one dialing Stack.
type source struct {
	name    string // IP/nonce
	host    *host
	credits *credits
	levels  [3]*credits // what a buffer takes, in order: its own credits, its host's, the pool's

	waits        perfcounters.Counter
	registration *perfcounters.Registration

	admitted int
	streams  map[*stream]struct{}
	paths    map[netip.AddrPort]*path
}

// A path is the streams of one source to one destination.
type path struct {
	streams int
	buffers atomic.Int32 // that they hold
}

// enter lists a stream that has reached its destination.
func (s *Server) enter(src *source, st *stream) *path {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := cmp.Or(src.paths[st.destination], new(path))
	src.streams[st], src.paths[st.destination] = struct{}{}, p
	p.streams++
	return p
}

func (s *Server) leave(src *source, st *stream) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(src.streams, st)
	if src.paths[st.destination].streams--; src.paths[st.destination].streams == 0 {
		delete(src.paths, st.destination)
	}
}

// admit counts a new stream against its source, unless it is one too many.
func (s *Server) admit(remote net.Addr, nonce uint32) (*source, *refusal) {
	hostName, _, err := net.SplitHostPort(remote.String())
	if err != nil {
		hostName = remote.String()
	}
	name := fmt.Sprintf("%s/%d", hostName, nonce)

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.admitted >= s.options.MaxStreams {
		return nil, &refusal{kindFull, fmt.Sprintf("the router is at its limit of %d streams", s.options.MaxStreams)}
	}
	if h := s.hosts[hostName]; h != nil && h.admitted >= (s.options.MaxStreams+1)/2 {
		return nil, &refusal{kindFull, fmt.Sprintf("%s has %d streams, and one host may have only half of the router's %d",
			hostName, h.admitted, s.options.MaxStreams)}
	}
	src := s.sources[name]
	if src == nil {
		src = s.newSourceLocked(name, hostName)
	} else if src.admitted == 0 {
		s.departed = slices.DeleteFunc(s.departed, func(other *source) bool { return other == src })
	}
	s.admitted++
	src.host.admitted++
	src.admitted++
	return src, nil
}

func (s *Server) newSourceLocked(name, hostName string) *source {
	h := s.hosts[hostName]
	if h == nil {
		h = &host{name: hostName, credits: newCredits(max(s.options.Buffers/2, s.options.PeerBufferCredits))}
		s.hosts[hostName] = h
	}
	h.sources++
	src := &source{name: name, host: h, credits: newCredits(s.options.PeerBufferCredits), streams: map[*stream]struct{}{}, paths: map[netip.AddrPort]*path{}}
	src.levels = [...]*credits{src.credits, h.credits, s.pool}
	// Add fails only if the program took the name, and Dump has the numbers even so.
	src.registration, _ = s.options.Counters.Add(src.section(s.registration.Name()))
	s.sources[name] = src
	return src
}

func (s *Server) depart(src *source) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.admitted--
	src.host.admitted--
	if src.admitted--; src.admitted == 0 {
		s.departed = append(s.departed, src)
		s.forgetDepartedLocked(keptDeparted)
	}
}

func (s *Server) forgetDepartedLocked(keep int) {
	for len(s.departed) > keep {
		src := s.departed[0]
		s.departed = slices.Delete(s.departed, 0, 1)
		src.registration.Remove()
		delete(s.sources, src.name)
		if src.host.sources--; src.host.sources == 0 {
			delete(s.hosts, src.host.name)
		}
	}
}
