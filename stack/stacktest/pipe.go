package stacktest

import (
	"bytes"
	"time"
)

// A pipe holds the bytes on their way to one socket.
type pipe struct {
	unread  bytes.Buffer
	arrived int       // how many of them may be read
	flights []flight  // the rest, oldest first
	ends    time.Time // when word of the peer's Close arrives; zero while it is open
}

type flight struct {
	size  int
	lands time.Time
}

// push returns the pipe's copy of p, good until the next call.
func (p *pipe) push(data []byte, delay time.Duration) []byte {
	p.unread.Write(data)
	p.flights = append(p.flights, flight{len(data), time.Now().Add(delay)})
	return p.unread.Bytes()[p.unread.Len()-len(data):]
}

// land makes readable what is due. It returns when the next thing is, or zero.
func (p *pipe) land() time.Time {
	for ; len(p.flights) > 0; p.flights = p.flights[1:] {
		if !passed(p.flights[0].lands) {
			return p.flights[0].lands
		}
		p.arrived += p.flights[0].size
	}
	return p.ends
}

// pop takes up to limit bytes that have arrived, good until the next call.
func (p *pipe) pop(limit int) []byte {
	n := min(limit, p.arrived)
	p.arrived -= n
	return p.unread.Next(n)
}

func (p *pipe) discard() { *p = pipe{ends: p.ends} }
