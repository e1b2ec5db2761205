package main

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"strconv"
)

// A railUpdate sums up the connections over one pair of addresses.
type railUpdate struct {
	Local             string  `json:"local"`
	Remote            string  `json:"remote"`
	State             string  `json:"state"` // "up" only if all are
	Health            int     `json:"health"`
	Conns             int     `json:"connections"`
	ReceivedBytes     uint64  `json:"received_bytes"`
	SentBytes         uint64  `json:"sent_bytes"`
	ReceivedPerSecond float64 `json:"received_bytes_per_second"`
	SentPerSecond     float64 `json:"sent_bytes_per_second"`
	Failures          uint64  `json:"failures"`

	hasRates bool
}

func (p poll) rails() map[[2]string]railUpdate {
	rails := make(map[[2]string]railUpdate)
	for _, c := range p.dump.Conns {
		if c.Socket.Rails == nil {
			continue
		}
		for _, r := range c.Socket.Rails.Rails {
			remote, _, _ := net.SplitHostPort(r.Remote) // text that is no address shows as empty
			key := [2]string{r.Local, remote}
			sum, seen := rails[key]
			if !seen {
				sum = railUpdate{Local: r.Local, Remote: remote, State: r.State, Health: r.Health}
			} else if r.State != "up" && sum.State != "down" {
				sum.State = r.State
			}
			sum.Conns, sum.Health, sum.Failures = sum.Conns+1, min(sum.Health, r.Health), sum.Failures+r.Failures
			sum.ReceivedBytes, sum.SentBytes = sum.ReceivedBytes+r.ReceivedBytes, sum.SentBytes+r.SentBytes
			rails[key] = sum
		}
	}
	return rails
}

func (s *service) rails() []railUpdate {
	before, seconds := s.before.rails(), s.now.dumpedAt.Sub(s.before.dumpedAt).Seconds()
	rails := slices.SortedFunc(maps.Values(s.now.rails()), func(a, b railUpdate) int {
		return cmp.Or(cmp.Compare(a.Local, b.Local), cmp.Compare(a.Remote, b.Remote))
	})
	for i := range rails {
		r := &rails[i]
		old := before[[2]string{r.Local, r.Remote}]
		if r.hasRates = old.Conns == r.Conns && old.ReceivedBytes <= r.ReceivedBytes && old.SentBytes <= r.SentBytes; r.hasRates {
			r.ReceivedPerSecond, r.SentPerSecond = float64(r.ReceivedBytes-old.ReceivedBytes)/seconds, float64(r.SentBytes-old.SentBytes)/seconds
		}
	}
	return rails
}

// railsTable puts the least healthy rails first.
func railsTable(services []*service) table {
	t := newTable("#", "<RAIL", "<TO", "CONNS", "RX/s", "TX/s", "HEALTH", "FAILS", "<STATE")
	for _, s := range services {
		for _, r := range s.rails() {
			received, sent := unknown, unknown
			if r.hasRates {
				received, sent = shortBytes(r.ReceivedPerSecond), shortBytes(r.SentPerSecond)
			}
			troubled, weight := r.State == "down" || r.State == "avoided", -float64(r.Health)
			if troubled {
				weight = 1
			}
			t.add(troubled, s.number, r.Local, r.Remote, strconv.Itoa(r.Conns), received, sent, strconv.Itoa(r.Health), shortCount(float64(r.Failures)), r.State)
			t.weighLast(weight)
		}
	}
	return t.heaviestFirst()
}
