package router_test

import (
	"net"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/router"
)

func TestFrozenDestinationLeavesTheOthersInReach(t *testing.T) {
	for name, options := range map[string]router.Options{"its credits": {PeerBufferCredits: 3}, "the pool": {Buffers: 3}} {
		t.Run(name, func(t *testing.T) {
			inSite(t, options, func(s *site) {
				source := s.source(clientIP)
				frozen := s.flood(source, 10)
				host := s.net.Host(serverIP)
				defer host.Close()
				var err error
				s.server, err = host.Listen(s.Context(), serverIP+":6801")
				must(s, err)
				began := time.Now()
				if s.wantProgress(source); time.Since(began) > 200*time.Millisecond {
					s.Errorf("2 MiB took %v, want one short wait each way", time.Since(began))
				}
				s.thaw(frozen)
			})
		})
	}
}

func TestRouterThatRelaysNothingIsPassedOver(t *testing.T) {
	inSite(t, router.Options{}, func(s *site) {
		defer startRouter(s, spareAddr, router.Options{Stack: s.net.Host(spareIP), Allow: rules(s, serverIP)}).Close()
		source := through(s, s.net.Host(clientIP), routerAddr, spareAddr)
		s.wantProgress(source)
		for _, want := range []string{routerAddr, spareAddr} {
			near, _ := s.connect(source)
			if got := near.Status().Router; got != want {
				s.Errorf("went through %s, want %s", got, want)
			}
			near.Close()
		}
	})
}

// This takes a real kernel, in which the end of a stream waits behind its unsent bytes.
func TestBuffersOfASourceThatGoesAreFreed(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for a real jam of several seconds")
	}
	frozen, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer frozen.Close()
	r := startRouter(t, "127.0.0.1:0", router.Options{Stack: tcp(t), Allow: rules(t, "127.0.0.1")})
	jam := func(source *router.Stack) stack.Socket {
		near, err := source.Dial(t.Context(), frozen.Addr().String())
		must(t, err)
		push(near, 32<<20)
		testenv.Eventually(t, "a jam", func() bool { return near.Status().TCP.UnsentBytes > 0 && near.Status().TCP.LastSendMillis > 100 })
		return near
	}
	held := func() int { pool := r.Dump().Pool; return pool.Total - pool.Free }

	under := tcp(t)
	jam(through(t, under, r.Addr().String()))
	jam(through(t, tcp(t), r.Addr().String())) // this one stays
	closes := jam(through(t, tcp(t), r.Addr().String()))
	testenv.Eventually(t, "three buffers to be held", func() bool { return held() == 3 })
	under.Close() // as the death of its process would
	testenv.Eventually(t, "a long jam", func() bool { return closes.Status().TCP.LastSendMillis > 3100 })
	closes.Close()
	testenv.Eventually(t, "two buffers to be freed", func() bool { return held() == 1 })
}
