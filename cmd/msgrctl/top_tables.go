package main

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// unknown fills a cell that has no value yet, or none for this service.
const unknown = "-"

func topTables(services []*service) []table {
	var tables []table
	for _, build := range []func([]*service) table{
		ratesTable, stallsTable, peersTable, pathsTable, railsTable, routersTable, sourcesTable, latencyTable, poolsTable,
	} {
		tables = append(tables, build(services))
	}
	return tables
}

func (s *service) level(family, name string) string {
	if n, found := s.now.total(family, name); found {
		return shortCount(float64(n))
	}
	return unknown
}

func (s *service) rate(family, name string, format func(float64) string) string {
	before, hadIt := s.before.total(family, name)
	now, hasIt := s.now.total(family, name)
	if !hadIt || !hasIt || now < before { // after `perf reset` or a restart
		return unknown
	}
	return format(float64(now-before) / s.now.at.Sub(s.before.at).Seconds())
}

func ratesTable(services []*service) table {
	t := newTable("#", "<SOCKET", "<NAME", "CONNS", "RX/s", "TX/s", "RX B/s", "TX B/s", "FAULTS", "STALLS")
	for _, s := range services {
		stalls := unknown
		if s.now.diagnosed {
			stalls = strconv.Itoa(len(s.now.findings))
		}
		t.add(s.now.err != nil || len(s.now.findings) > 0,
			s.number, s.label, cmp.Or(s.now.dump.Name, unknown), s.level(workerSection, "msgr_active_connections"),
			s.rate(workerSection, "msgr_recv_messages", shortCount), s.rate(workerSection, "msgr_send_messages", shortCount),
			s.rate(workerSection, "msgr_recv_bytes", shortBytes), s.rate(workerSection, "msgr_send_bytes", shortBytes), s.level(workerSection, "msgr_faults"), stalls)
	}
	return t
}

func stallsTable(services []*service) table {
	t := newTable("#", "<STALL", "FOR", "<PEER (msgrctl why says more)")
	for _, s := range services {
		if s.now.err != nil {
			// The advice after the cause would not fit.
			cause, _, _ := strings.Cut(strings.TrimPrefix(s.now.err.Error(), "admin: "+s.client.Path+": "), "; ")
			t.add(true, s.number, "no answer", unknown, cause)
		}
		if injected := s.now.dump.FaultInjection; injected != "" {
			t.add(true, s.number, "fault injection", unknown, injected)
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
		if _, isMessenger := s.now.total(workerSection, "msgr_recv_messages"); !isMessenger {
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
		for _, device := range s.now.dump.RDMA.Devices {
			for _, p := range device.Pools {
				if p.Total == 0 { // never used
					continue
				}
				t.add(p.Free == 0 && p.Total == p.Limit, s.number, p.Name, device.Name, shortBytes(float64(p.ChunkSize)),
					strconv.Itoa(p.Posted), strconv.Itoa(p.InQueue), strconv.Itoa(p.Free), strconv.Itoa(p.Total), strconv.Itoa(p.Limit))
			}
		}
	}
	return t
}

func routersTable(services []*service) table {
	t := newTable("#", "<ROUTER", "STREAMS", "FWD B/s", "BACK B/s", "WAITING", "FREE", "MIN", "BUFFERS")
	for _, s := range services {
		if r := s.now.router; r != nil {
			t.add(r.Pool.Free == 0, s.number, r.Listen, s.level(routerSection, "streams"),
				s.rate(routerSection, "forward_bytes", shortBytes), s.rate(routerSection, "back_bytes", shortBytes),
				s.level(routerSection, "buffer_waiters"), strconv.Itoa(r.Pool.Free), strconv.Itoa(r.Pool.MinFree), strconv.Itoa(r.Pool.Total))
		}
	}
	return t
}

// sourcesTable puts those first that hold the most buffers.
func sourcesTable(services []*service) table {
	t := newTable("#", "<SOURCE", "STREAMS", "WAITS", "FREE", "MIN", "CREDITS")
	for _, s := range services {
		if s.now.router == nil {
			continue
		}
		for _, p := range s.now.router.Peers {
			if c := p.Credits; len(p.Streams) > 0 {
				t.add(c.Free == 0, s.number, p.Peer, strconv.Itoa(len(p.Streams)), shortCount(float64(p.Waits)),
					strconv.Itoa(c.Free), strconv.Itoa(c.MinFree), strconv.Itoa(c.Total))
				t.weighLast(float64(c.Total - c.Free))
			}
		}
	}
	return t.heaviestFirst()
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
