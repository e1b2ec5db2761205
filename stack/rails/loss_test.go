package rails_test

import (
	"context"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/stack"
)

// A tcpRate is how many segments a rail's socket counts each second.
type tcpRate struct{ sent, retransmitted, needless uint32 }

// A meteredStack dials sockets that report TCP counters, at each rail's rate.
type meteredStack struct {
	stack.Stack
	rates map[string]tcpRate // by local address
	began time.Time
}

func (m meteredStack) Dial(ctx context.Context, addr string) (stack.Socket, error) {
	s, err := m.Stack.Dial(ctx, addr)
	if err != nil {
		return nil, err
	}
	return meteredSocket{s, m.rates[denc.AddrPortOf(s.LocalAddr()).Addr().String()], m.began}, nil
}

type meteredSocket struct {
	stack.Socket
	rate  tcpRate
	began time.Time
}

func (s meteredSocket) Status() stack.Status {
	status, seconds := s.Socket.Status(), uint32(time.Since(s.began)/time.Second)
	status.TCP = &stack.TCPInfo{
		SentSegments: seconds * s.rate.sent, RetransmittedSegments: seconds * s.rate.retransmitted, NeedlessSegments: seconds * s.rate.needless,
	}
	return status
}

func TestOnlyARailThatLosesFarMoreThanAnotherIsAvoided(t *testing.T) {
	clean := tcpRate{sent: 1000}
	for _, c := range []struct {
		name          string
		first, second tcpRate
		fault         string // of the second rail
	}{
		{"one is lossy", clean, tcpRate{1000, 50, 0}, "it loses 5.0% of its packets"},
		{"one is far lossier", tcpRate{1000, 20, 0}, tcpRate{1000, 100, 0}, "it loses 10.0% of its packets"},
		{"the other is idle", tcpRate{}, tcpRate{1000, 50, 0}, "it loses 5.0% of its packets"},
		{"a little loss", clean, tcpRate{1000, 10, 0}, ""},
		{"both are lossy", tcpRate{1000, 30, 0}, tcpRate{1000, 50, 0}, ""},
		{"reordering", clean, tcpRate{1000, 50, 50}, ""},
		{"too few segments to tell", clean, tcpRate{10, 1, 0}, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			inFabric(t, 2, func(t *testing.T, f *fabric) {
				ips := addresses(nearIP, 2)
				rates := map[string]tcpRate{ips[0]: c.first, ips[1]: c.second}
				f.dialer = over(t, meteredStack{newMachine(f.network, ips...), rates, time.Now()}, nil, ips...)
				near, far := f.connect()
				flow := startFlow(near, far, steady(50<<10, 100*time.Millisecond))
				time.Sleep(10 * time.Second)
				first, second := railOf(near, 0), railOf(near, 1)
				if first.Failures > 0 || (second.Failures > 0) != (c.fault != "") || c.fault != "" && second.State != "avoided" {
					t.Errorf("got %+v and %+v, want the fault %q on the second alone", first, second, c.fault)
				}
				wantText(t, second.Fault, c.fault)
				flow.stop(t, failover)
			})
		})
	}
}
