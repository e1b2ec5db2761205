package rails

import (
	"net/netip"

	"github.com/asyncmsgr/msgr/perfcounters"
)

// A tally counts the traffic of one rail of one socket. Ticks add it to the stack's
// counters, so that sockets share no cache line on the data path.
type tally struct{ sent, received, resent, failures uint64 }

// counters are the totals of one of this host's addresses.
type counters struct {
	sent, received, resent, failures perfcounters.Counter
	registration                     *perfcounters.Registration
}

func (s *socket) publishLocked() {
	for _, r := range s.rails {
		if c := s.stack.counters[r.local]; c != nil && r.tally != r.published {
			c.sent.Add(r.tally.sent - r.published.sent)
			c.received.Add(r.tally.received - r.published.received)
			c.resent.Add(r.tally.resent - r.published.resent)
			c.failures.Add(r.tally.failures - r.published.failures)
			r.published = r.tally
		}
	}
}

func (st *Stack) publish() (err error) {
	for _, rail := range st.options.Rails {
		c := new(counters)
		st.counters[rail.Addr()] = c
		if c.registration, err = st.options.Counters.Add(st.section(rail.Addr(), c)); err != nil {
			return err
		}
	}
	return nil
}

func (st *Stack) unpublish() {
	for _, c := range st.counters {
		c.registration.Remove()
	}
}

func (st *Stack) section(ip netip.Addr, c *counters) perfcounters.Section {
	const useful, bytes = perfcounters.Useful, perfcounters.Bytes
	reports := func() []report { return st.reports(func(r *rail) bool { return r.local == ip }) }
	count := func(state string) perfcounters.GaugeFunc {
		return func() (n int64) {
			for _, r := range reports() {
				if r.state == state {
					n++
				}
			}
			return n
		}
	}
	worst := perfcounters.GaugeFunc(func() int64 {
		health := fullHealth
		for _, r := range reports() {
			health = min(health, r.health)
		}
		return int64(health)
	})
	return perfcounters.Section{
		Name: "AsyncMessenger::Rail", Numbering: perfcounters.NumberedIfTaken, Labels: map[string]string{"rail": ip.String()},
		Counters: []perfcounters.Desc{
			{Name: "sent_bytes", Description: "Bytes of striped sockets sent from this address", Unit: bytes, Priority: useful, Value: &c.sent},
			{Name: "received_bytes", Description: "Bytes of striped sockets received at this address", Unit: bytes, Priority: useful, Value: &c.received},
			{Name: "resent_bytes", Description: "Bytes sent from this address in place of a rail that failed", Unit: bytes, Priority: useful, Value: &c.resent},
			{Name: "failures", Description: "Times that a socket lost this rail, or found it losing packets", Priority: useful, Value: &c.failures},
			{Name: "sockets_up", Description: "Sockets that use this rail", Priority: useful, Value: count(stateUp)},
			{Name: "sockets_avoiding", Description: "Sockets that avoid this rail after a fault", Priority: useful, Value: count(stateAvoided)},
			{Name: "sockets_down", Description: "Sockets for which this rail is down", Priority: useful, Value: count(stateDown)},
			{Name: "health", Description: "Lowest health that a socket gives this rail, from 0 to 1000", Priority: useful, Value: worst},
		},
	}
}
