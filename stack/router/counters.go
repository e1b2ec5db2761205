package router

import "github.com/asyncmsgr/msgr/perfcounters"

type counters struct {
	_            perfcounters.Pad
	forwardBytes perfcounters.Counter
	_            perfcounters.Pad
	backBytes    perfcounters.Counter
	_            perfcounters.Pad

	waits            perfcounters.Counter
	waiting          perfcounters.Gauge
	streamsOpened    perfcounters.Counter
	handshakesFailed perfcounters.Counter
	refused          [kindUntrusted + 1]perfcounters.Counter
	_                perfcounters.Pad
}

func (s *Server) section() perfcounters.Section {
	const main, useful = perfcounters.Interesting, perfcounters.Useful
	locked := func(read func() int) perfcounters.GaugeFunc {
		return func() int64 {
			s.mu.Lock()
			defer s.mu.Unlock()
			return int64(read())
		}
	}
	c, free := &s.counters, perfcounters.GaugeFunc(s.pool.free)
	return perfcounters.Section{Name: "Router", Numbering: perfcounters.NumberedIfTaken, Counters: []perfcounters.Desc{
		{Name: "streams", Description: "Streams open or being dialled", Nick: "strm", Priority: main,
			Value: locked(func() int { return s.admitted })},
		{Name: "streams_opened", Description: "Streams that reached their destination", Priority: useful, Value: &c.streamsOpened},
		{Name: "forward_bytes", Description: "Bytes relayed to destinations", Nick: "fwd", Unit: perfcounters.Bytes, Priority: main, Value: &c.forwardBytes},
		{Name: "back_bytes", Description: "Bytes relayed back to sources", Nick: "back", Unit: perfcounters.Bytes, Priority: main, Value: &c.backBytes},
		{Name: "buffers", Description: "Buffers in the pool", Priority: useful,
			Value: perfcounters.GaugeFunc(func() int64 { return int64(s.options.Buffers) })},
		{Name: "buffers_free", Description: "Buffers that no stream holds", Nick: "free", Priority: main, Value: free},
		{Name: "buffers_free_min", Description: "Fewest buffers that were free", Priority: useful, Value: s.pool.minFree.Of(free)},
		{Name: "buffer_waiters", Description: "Directions of streams that wait for a buffer", Nick: "wait", Priority: main, Value: &c.waiting},
		{Name: "buffer_waits", Description: "Times that a stream had to wait for a buffer", Priority: useful, Value: &c.waits},
		{Name: "handshakes_pending", Description: "Sockets that have yet to name a destination", Priority: useful, Value: locked(s.handshakes.Len)},
		{Name: "handshakes_failed", Description: "Sockets that ended or were closed before they named a destination", Priority: useful, Value: &c.handshakesFailed},
		{Name: "refused_not_allowed", Description: "Streams to a destination that is not on the allow-list", Priority: useful, Value: &c.refused[kindNotAllowed]},
		{Name: "refused_unreachable", Description: "Streams to a destination that could not be reached", Priority: useful, Value: &c.refused[kindUnreachable]},
		{Name: "refused_full", Description: "Streams past the router's limit", Priority: useful, Value: &c.refused[kindFull]},
		{Name: "refused_bad_request", Description: "Sockets that sent something other than a valid request", Priority: useful, Value: &c.refused[kindBadRequest]},
		{Name: "refused_untrusted", Description: "Sources without the key or certificate that the router requires", Priority: useful, Value: &c.refused[kindUntrusted]},
	}}
}

func (src *source) section(router string) perfcounters.Section {
	const useful = perfcounters.Useful
	free := perfcounters.GaugeFunc(src.credits.free)
	return perfcounters.Section{Name: "Router::Peer", Labels: map[string]string{"router": router, "peer": src.name}, Counters: []perfcounters.Desc{
		{Name: "credits_free", Description: "Buffer credits that the source peer has left", Priority: useful, Value: free},
		{Name: "credits_free_min", Description: "Fewest buffer credits that it had left", Priority: useful, Value: src.credits.minFree.Of(free)},
		{Name: "buffer_waits", Description: "Times that one of its streams had to wait for a buffer", Priority: useful, Value: &src.waits},
	}}
}
