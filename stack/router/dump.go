package router

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// A Dump is a snapshot of a router's state. The admin command "router dump" returns it
// as JSON.
type Dump struct {
	Listen string   `json:"listen"`
	Allow  []string `json:"allow"`

	BufferSize        int        `json:"buffer_size"`
	Pool              Credits    `json:"pool"`
	HandshakesPending int        `json:"handshakes_pending"`
	Peers             []PeerDump `json:"peers"` // sorted by name; includes some recently disconnected sources
}

// Credits reports the use of a buffer allowance: the whole pool, or one source's share.
type Credits struct {
	Total   int `json:"total"`
	Free    int `json:"free"`
	MinFree int `json:"min_free"` // the low-water mark
}

// A PeerDump is the state of one source, that is, one dialing [Stack].
type PeerDump struct {
	Peer    string       `json:"peer"` // IP/NONCE; the nonce distinguishes sources on one host
	Credits Credits      `json:"credits"`
	Waits   uint64       `json:"waits"` // times that a stream had to wait for a buffer
	Streams []StreamDump `json:"streams"`
}

// A StreamDump is the state of one relayed stream.
type StreamDump struct {
	Source      string   `json:"source"`
	Destination string   `json:"destination"`
	In          string   `json:"in"`      // the provider toward the source
	Out         string   `json:"out"`     // the provider toward the destination
	Forward     FlowDump `json:"forward"` // from source to destination
	Back        FlowDump `json:"back"`    // from destination to source
}

// A FlowDump reports how long one direction of a stream has been holding a buffer, or
// waiting for one. Both are 0 while it is idle.
type FlowDump struct {
	HoldingSeconds float64 `json:"holding_seconds"`
	WaitingSeconds float64 `json:"waiting_seconds"`
}

// Dump returns a snapshot of the router's state. It does not block on stalled streams.
func (s *Server) Dump() Dump {
	dump := Dump{Listen: s.Addr().String(), BufferSize: s.options.BufferSize, Pool: s.pool.dump(), Peers: []PeerDump{}}
	for _, rule := range s.options.Allow {
		dump.Allow = append(dump.Allow, rule.String())
	}
	s.mu.Lock()
	dump.HandshakesPending = s.handshakes.Len()
	s.mu.Unlock()

	clock := s.clock(time.Now())
	for _, src := range s.census() {
		peer := PeerDump{Peer: src.name, Credits: src.credits.dump(), Waits: src.waits.Load(), Streams: []StreamDump{}}
		for _, st := range src.open {
			peer.Streams = append(peer.Streams, st.dump(clock))
		}
		slices.SortFunc(peer.Streams, func(a, b StreamDump) int { return cmp.Compare(a.Source, b.Source) })
		dump.Peers = append(dump.Peers, peer)
	}
	return dump
}

// A listed is a source with a copy of its list of streams, for use without the lock.
type listed struct {
	*source
	open []*stream
}

func (s *Server) census() []listed {
	s.mu.Lock()
	all := make([]listed, 0, len(s.sources))
	for _, src := range s.sources {
		all = append(all, listed{src, slices.Collect(maps.Keys(src.streams))})
	}
	s.mu.Unlock()
	slices.SortFunc(all, func(a, b listed) int { return cmp.Compare(a.name, b.name) })
	return all
}

func (c *credits) dump() Credits {
	free := c.free()
	return Credits{Total: cap(c.taken), Free: int(free), MinFree: int(min(free, c.minFree.Load()))}
}

func (st *stream) dump(clock int64) StreamDump {
	in, out := st.forward.from, st.forward.to
	return StreamDump{
		Source: in.RemoteAddr().String(), Destination: out.RemoteAddr().String(),
		In: in.Status().Provider, Out: out.Status().Provider,
		Forward: st.forward.dump(clock), Back: st.back.dump(clock),
	}
}

func (f *flow) dump(clock int64) FlowDump {
	return FlowDump{HoldingSeconds: f.holdingSince.age(clock).Seconds(), WaitingSeconds: f.waitingSince.age(clock).Seconds()}
}
