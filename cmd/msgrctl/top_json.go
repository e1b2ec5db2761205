package main

import (
	"maps"
	"slices"

	"github.com/asyncmsgr/msgr/stack"
)

// An update is one line of `top --json`. Rates and latencies cover the last interval.
type update struct {
	Services []serviceUpdate `json:"services"`
}

type serviceUpdate struct {
	Socket         string          `json:"socket"`
	Name           string          `json:"name"`
	Error          string          `json:"error"` // why it gave no answer
	FaultInjection string          `json:"fault_injection"`
	Findings       []stack.Finding `json:"findings"`
	Peers          []peerUpdate    `json:"peers"`
	Rails          []railUpdate    `json:"rails,omitempty"`
}

type peerUpdate struct {
	Addr              string  `json:"addr"`
	Name              string  `json:"name"`
	Provider          string  `json:"provider"`
	State             string  `json:"state"`
	Conns             int     `json:"connections"`
	ReceivedPerSecond float64 `json:"received_per_second"`
	SentPerSecond     float64 `json:"sent_per_second"`
	QueuedBytes       int     `json:"queued_bytes"`
	InboxMessages     int     `json:"inbox_messages"`
	RTTSeconds        float64 `json:"rtt_seconds"`
	Retransmitted     uint64  `json:"retransmitted_segments"`
	Calls             int     `json:"calls"`
	OldestCallSeconds float64 `json:"oldest_call_seconds"`
	CallSeconds       float64 `json:"call_latency_seconds"`
	CallTimeouts      uint64  `json:"call_timeouts"`
	RequestsHeld      int     `json:"requests_held"`
}

func newUpdate(services []*service) (u update) {
	for _, s := range services {
		one := serviceUpdate{
			Socket: s.client.Path, Name: s.now.dump.Name, FaultInjection: s.now.dump.FaultInjection,
			Findings: append([]stack.Finding{}, s.now.findings...), Peers: []peerUpdate{}, Rails: s.rails(),
		}
		if s.now.err != nil {
			one.Error = s.now.err.Error()
		}
		before, now := s.before.peers(), s.now.peers()
		for _, addr := range slices.Sorted(maps.Keys(now)) {
			p, old := now[addr], before[addr]
			received, sent, _ := s.peerRates(p, old)
			one.Peers = append(one.Peers, peerUpdate{
				addr, p.name, p.provider, p.state, p.conns, received, sent, p.queued, p.inbox, p.rtt.Seconds(), p.resent,
				p.calls, p.oldestCall.Seconds(), p.callLatency(old).Seconds(), p.timeouts, p.held,
			})
		}
		u.Services = append(u.Services, one)
	}
	return u
}
