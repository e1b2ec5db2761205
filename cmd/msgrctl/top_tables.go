package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/asyncmsgr/msgr/messenger"
)

// unknown fills a cell that has no value yet, or none for this service.
const unknown = "-"

func topTables(services []*service) []table {
	return []table{ratesTable(services), stallsTable(services), latencyTable(services), poolsTable(services), peersTable(services)}
}

func ratesTable(services []*service) table {
	t := newTable("#", "<SOCKET", "<NAME", "CONNS", "RX/s", "TX/s", "RX B/s", "TX B/s", "FAULTS", "STALLS")
	for _, s := range services {
		level := func(name string) string {
			if n, found := s.now.total(name); found {
				return shortCount(float64(n))
			}
			return unknown
		}
		rate := func(name string, format func(float64) string) string {
			before, hadIt := s.before.total(name)
			now, hasIt := s.now.total(name)
			if !hadIt || !hasIt || now < before { // after `perf reset` or a restart
				return unknown
			}
			return format(float64(now-before) / s.now.at.Sub(s.before.at).Seconds())
		}
		stalls := unknown
		if s.now.diagnosed {
			stalls = strconv.Itoa(len(s.now.findings))
		}
		t.add(s.now.err != nil || len(s.now.findings) > 0,
			s.number, s.label, cmp.Or(s.now.dump.Messenger.Name, unknown), level("msgr_active_connections"),
			rate("msgr_recv_messages", shortCount), rate("msgr_send_messages", shortCount),
			rate("msgr_recv_bytes", shortBytes), rate("msgr_send_bytes", shortBytes), level("msgr_faults"), stalls)
	}
	return t
}

func stallsTable(services []*service) table {
	t := newTable("#", "<STALL", "FOR", "<PEER (msgrctl why says more)")
	for _, s := range services {
		if s.now.err != nil {
			t.add(true, s.number, "no answer", unknown, strings.TrimPrefix(s.now.err.Error(), "admin: "+s.client.Path+": "))
		}
		for _, f := range s.now.findings {
			t.add(true, s.number, string(f.Cause), stallAge(f), cmp.Or(f.Peer, unknown))
		}
	}
	return t
}

func latencyTable(services []*service) table {
	t := newTable("#", "SEND QUEUE p50/p99", "AWAITING ACK", "INBOX", "HANDLER")
	for _, s := range services {
		if _, isMessenger := s.now.total("msgr_recv_messages"); !isMessenger {
			continue
		}
		cells := []string{s.number}
		for _, name := range []string{"msgr_send_messages_queue_lat", "msgr_ack_wait_lat", "msgr_inbox_lat", "msgr_handler_lat"} {
			cell := unknown
			if d := s.now.latency(name).Since(s.before.latency(name)); d.Count() > 0 && !s.before.at.IsZero() {
				cell = shortTime(d.Quantile(0.5)) + "/" + shortTime(d.Quantile(0.99))
			}
			cells = append(cells, cell)
		}
		t.add(false, cells...)
	}
	return t
}

func poolsTable(services []*service) table {
	t := newTable("#", "<POOL", "<DEVICE", "CHUNK", "POSTED", "INQUEUE", "FREE", "TOTAL", "LIMIT")
	for _, s := range services {
		for _, device := range s.now.devices() {
			for _, p := range device.Pools {
				t.add(p.Free == 0 && p.Total == p.Limit, s.number, p.Name, device.Name, shortBytes(float64(p.ChunkSize)),
					strconv.Itoa(p.Posted), strconv.Itoa(p.InQueue), strconv.Itoa(p.Free), strconv.Itoa(p.Total), strconv.Itoa(p.Limit))
			}
		}
	}
	return t
}

// peersTable puts the peers in trouble first, then the busiest.
func peersTable(services []*service) table {
	t := newTable("#", "<PEER", "<NAME", "<VIA", "RX/s", "TX/s", "QUEUED", "INBOX", "CRED", "<STATE")
	for _, s := range services {
		before, stalled := make(map[string]messenger.ConnDump), make(map[string]bool)
		for _, c := range s.before.dump.Messenger.Conns {
			before[c.Addr] = c
		}
		for _, f := range s.now.findings {
			stalled[f.Peer] = true
		}
		for _, c := range s.now.dump.Messenger.Conns {
			received, sent, credits, weight := unknown, unknown, unknown, 0.0
			if old, ok := before[c.Addr]; ok && old.Received <= c.Received && old.Sent <= c.Sent {
				seconds := s.now.dumpedAt.Sub(s.before.dumpedAt).Seconds()
				rx, tx := float64(c.Received-old.Received)/seconds, float64(c.Sent-old.Sent)/seconds
				received, sent, weight = shortCount(rx), shortCount(tx), rx+tx
			}
			if r := c.Socket.RDMA; r != nil && r.Window > 0 {
				credits = strconv.Itoa(r.SendCredits)
			}
			if c.State == "open" && stalled[c.Addr] {
				c.State = "stalled"
			}
			if c.State != "open" {
				weight = math.Inf(1)
			}
			t.add(c.State != "open", s.number, c.Addr, c.Name, cmp.Or(c.Socket.Provider, unknown), received, sent,
				shortBytes(float64(max(c.QueuedBytes, c.UnackedBytes))), shortCount(float64(c.InboxMessages)), credits, c.State)
			t.rows[len(t.rows)-1].weight = weight
		}
	}
	slices.SortStableFunc(t.rows, func(a, b row) int { return cmp.Compare(b.weight, a.weight) })
	return t
}

func shortCount(n float64) string      { return short(n, 1000, "", "k", "M", "G", "T") }
func shortBytes(n float64) string      { return short(n, 1024, "", "Ki", "Mi", "Gi", "Ti") }
func shortTime(d time.Duration) string { return short(float64(d), 1000, "ns", "us", "ms", "s") }

// short gives at most three digits and a unit, so that columns keep their width.
func short(n, step float64, units ...string) string {
	for n >= 999.5 && len(units) > 1 {
		n, units = n/step, units[1:]
	}
	if n < 9.95 && n != math.Trunc(n) {
		return fmt.Sprintf("%.1f%s", n, units[0])
	}
	return fmt.Sprintf("%.0f%s", n, units[0])
}
