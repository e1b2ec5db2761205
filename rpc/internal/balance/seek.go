package balance

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"time"
)

const (
	// A name is resolved again after this long, and whenever one of its addresses fails.
	resolveEvery = 30 * time.Second

	lookupTimeout = 10 * time.Second
)

// dial keeps a connection to addr until ctx ends. name is the seeker that gave the address, or nil.
func (p *Pool[C]) dial(ctx context.Context, s *seeker[C], addr string, name *seeker[C]) {
	pauses := p.newBackoff()
	for ctx.Err() == nil {
		round, began := p.begin(s), time.Now()
		conn, err := p.options.Dial(ctx, addr)
		if err == nil {
			p.report(s, round, &conn, nil)
			select {
			case <-conn.Retired():
			case <-ctx.Done():
				conn.Retire()
			}
			pauses, err = p.newBackoff(), fmt.Errorf("the connection to %s has ended", addr)
		}
		p.report(s, round, nil, err)
		name.wake()
		// However often it is woken, a seeker leaves InitialBackoff between two attempts.
		pause(ctx, pauses.next(), s.hurry)
		pause(ctx, p.options.InitialBackoff-time.Since(began), nil)
	}
}

// resolve keeps one seeker running for each address of host. If a lookup fails, the
// previous addresses stay in use.
func (p *Pool[C]) resolve(s *seeker[C], host, port string) {
	pauses, stops := p.newBackoff(), map[string]context.CancelFunc{}
	for p.life.Err() == nil {
		round, began := p.begin(s), time.Now()
		ips, err := p.lookup(host)
		next := resolveEvery
		if err == nil {
			stops, pauses = p.follow(s, ips, port, stops), p.newBackoff()
		} else {
			next = pauses.next()
		}
		p.report(s, round, nil, err)
		pause(p.life, next, s.hurry)
		pause(p.life, p.options.InitialBackoff-time.Since(began), nil)
	}
}

func (p *Pool[C]) lookup(host string) ([]string, error) {
	ctx, cancel := context.WithTimeout(p.life, lookupTimeout)
	defer cancel()
	ips, err := p.options.LookupHost(ctx, host)
	if err == nil && len(ips) == 0 {
		err = errors.New("it has no address")
	}
	if err != nil {
		return nil, fmt.Errorf("resolve %s: %w", host, err)
	}
	return ips, nil
}

// follow starts a seeker for each new address, and stops those of the old ones that are gone.
func (p *Pool[C]) follow(name *seeker[C], ips []string, port string, old map[string]context.CancelFunc) map[string]context.CancelFunc {
	p.mu.Lock()
	defer p.mu.Unlock()
	stops := make(map[string]context.CancelFunc, len(ips))
	for _, ip := range ips {
		if stop := old[ip]; stop != nil {
			stops[ip] = stop
			delete(old, ip)
		} else if stops[ip] == nil {
			ctx, stop := context.WithCancel(p.life)
			stops[ip] = stop
			p.goLocked(func(s *seeker[C]) { p.dial(ctx, s, net.JoinHostPort(ip, port), name) })
		}
	}
	for _, stop := range old {
		stop()
	}
	return stops
}

// A backoff gives pauses that double, each made up to a fifth shorter at random.
type backoff struct{ now, most time.Duration }

func (p *Pool[C]) newBackoff() backoff {
	return backoff{min(p.options.InitialBackoff, p.options.MaxBackoff), p.options.MaxBackoff}
}

func (b *backoff) next() time.Duration {
	d := b.now
	b.now = d + min(d, b.most-d)
	return d - rand.N(d/5+1)
}

func pause(ctx context.Context, d time.Duration, hurry <-chan struct{}) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-hurry:
	case <-ctx.Done():
	}
}
