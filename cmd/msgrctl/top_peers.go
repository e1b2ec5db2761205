package main

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
)

// A peer sums up the connections to one address. A dump has nothing that tells
// them apart from one poll to the next.
type peer struct {
	name, provider, state string // the state is "open" only if all are

	conns          int
	received, sent uint64
	queued, inbox  int
	credits        []int // of the connections that have any
}

func (p poll) peers() map[string]peer {
	peers := make(map[string]peer)
	for _, c := range p.dump.Conns {
		sum := peers[c.Addr]
		sum.name, sum.provider = c.Name, cmp.Or(sum.provider, c.Socket.Provider)
		if sum.conns++; sum.conns == 1 || c.State != "open" {
			sum.state = c.State
		}
		sum.received, sum.sent = sum.received+c.Received, sum.sent+c.Sent
		sum.queued, sum.inbox = sum.queued+max(c.QueuedBytes, c.UnackedBytes), sum.inbox+c.InboxMessages
		if r := c.Socket.RDMA; r != nil && r.PeerCredits > 0 {
			sum.credits = append(sum.credits, r.SendCredits)
		}
		peers[c.Addr] = sum
	}
	for _, f := range p.findings {
		if sum := peers[f.Peer]; sum.state == "open" {
			sum.state = "stalled"
			peers[f.Peer] = sum
		}
	}
	return peers
}

// peersTable puts the peers in trouble first, then the busiest.
func peersTable(services []*service) table {
	t := newTable("#", "<PEER", "<NAME", "<VIA", "RX/s", "TX/s", "QUEUED", "INBOX", "CRED", "<STATE")
	for _, s := range services {
		before, now := s.before.peers(), s.now.peers()
		for _, addr := range slices.Sorted(maps.Keys(now)) {
			p, old := now[addr], before[addr]
			received, sent, credits, weight := unknown, unknown, unknown, 0.0
			if old.conns == p.conns && old.received <= p.received && old.sent <= p.sent {
				seconds := s.now.dumpedAt.Sub(s.before.dumpedAt).Seconds()
				rx, tx := float64(p.received-old.received)/seconds, float64(p.sent-old.sent)/seconds
				received, sent, weight = shortCount(rx), shortCount(tx), rx+tx
			}
			if p.credits != nil {
				credits = strconv.Itoa(slices.Min(p.credits))
			}
			if p.conns > 1 {
				addr += fmt.Sprintf(" x%d", p.conns)
			}
			if p.state != "open" {
				weight = math.Inf(1)
			}
			t.add(p.state != "open", s.number, addr, p.name, cmp.Or(p.provider, unknown), received, sent,
				shortBytes(float64(p.queued)), shortCount(float64(p.inbox)), credits, p.state)
			t.weighLast(weight)
		}
	}
	return t.heaviestFirst()
}
