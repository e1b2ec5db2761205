package main

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"
)

// A peer sums the connections to one address, since a dump has no ID by which to match
// them between polls.
type peer struct {
	name, provider, state string // the state is "open" only if all are

	conns          int
	received, sent uint64
	queued, inbox  int
	credits        []int // of the connections that have any

	calls, held                int
	replies, timeouts, resent  uint64
	replyTime, oldestCall, rtt time.Duration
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
		sum.calls, sum.held, sum.replies, sum.timeouts = sum.calls+c.Calls, sum.held+c.RequestsHeld, sum.replies+c.Replies, sum.timeouts+c.CallTimeouts
		sum.replyTime, sum.oldestCall = sum.replyTime+duration(c.ReplySeconds), max(sum.oldestCall, duration(c.OldestCallSeconds))
		if tcp := c.Socket.TCP; tcp != nil {
			sum.rtt, sum.resent = max(sum.rtt, time.Duration(tcp.RTTMicros)*time.Microsecond), sum.resent+uint64(tcp.RetransmittedSegments)
		}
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

func (s *service) peerRates(p, old peer) (received, sent float64, ok bool) {
	if old.conns != p.conns || old.received > p.received || old.sent > p.sent {
		return 0, 0, false
	}
	seconds := s.now.dumpedAt.Sub(s.before.dumpedAt).Seconds()
	return float64(p.received-old.received) / seconds, float64(p.sent-old.sent) / seconds, true
}

// peersTable puts the peers in trouble first, then the busiest.
func peersTable(services []*service) table {
	t := newTable("#", "<PEER", "<NAME", "<VIA", "RX/s", "TX/s", "QUEUED", "INBOX", "CRED", "<STATE")
	for _, s := range services {
		before, now := s.before.peers(), s.now.peers()
		for _, addr := range slices.Sorted(maps.Keys(now)) {
			p, old := now[addr], before[addr]
			received, sent, credits, weight := unknown, unknown, unknown, 0.0
			if rx, tx, ok := s.peerRates(p, old); ok {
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

func duration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }

// callLatency returns the mean since old, or 0 if no call has returned.
func (p peer) callLatency(old peer) time.Duration {
	if p.conns != old.conns || p.replies <= old.replies || p.replyTime < old.replyTime {
		return 0
	}
	return (p.replyTime - old.replyTime) / time.Duration(p.replies-old.replies)
}

// pathsTable puts the slowest peers first.
func pathsTable(services []*service) table {
	t := newTable("#", "<SLOWEST PEERS", "RTT", "RETRANS", "CALLS", "OLDEST", "LATENCY", "TIMEOUTS", "HELD")
	known := func(d time.Duration) string {
		if d == 0 {
			return unknown
		}
		return shortTime(d)
	}
	for _, s := range services {
		before, now := s.before.peers(), s.now.peers()
		for _, addr := range slices.Sorted(maps.Keys(now)) {
			p, old := now[addr], before[addr]
			if p.rtt == 0 && p.replies+uint64(p.calls+p.held) == 0 {
				continue
			}
			resent, latency := unknown, p.callLatency(old)
			if p.rtt != 0 {
				resent = shortCount(float64(p.resent))
			}
			t.add(old.conns > 0 && (p.resent > old.resent || p.timeouts > old.timeouts), s.number, addr, known(p.rtt), resent,
				shortCount(float64(p.calls)), known(p.oldestCall), known(latency), shortCount(float64(p.timeouts)), shortCount(float64(p.held)))
			t.weighLast(float64(max(p.rtt, p.oldestCall, latency)))
		}
	}
	return t.heaviestFirst()
}
