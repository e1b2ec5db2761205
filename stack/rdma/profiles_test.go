package rdma

import (
	"flag"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/fake"
)

var everyCard = flag.Bool("every-card", false, "run the slow tests too on every profile and pair, as make cards does")

// quickSuite runs the stack's own tests that suit any fabric.
func quickSuite(t *testing.T, on fabric) {
	for name, test := range map[string]func(*testing.T, fabric){
		"each path":  eachPathIsCounted,
		"read into":  readIntoCopiesNothing,
		"bad record": badRecordFailsOnlyItsConnection,
		"credits":    creditsAddUp,
		"inqueue":    inqueueOnEveryWayBack,
		"workers":    workersTakeTurns,
		"both close": bothEndsCloseWithOffersPending,
		"any close":  func(t *testing.T, on fabric) { closeAtAnyMoment(t, on, 3) },
		"wake-ups":   func(t *testing.T, on fabric) { noWakeUpIsLost(t, on, 100) },
	} {
		t.Run(name, func(t *testing.T) { test(t, on) })
	}
}

func wholeSuite(t *testing.T, on fabric) {
	quickSuite(t, on)
	t.Run("boundaries", func(t *testing.T) { sizesAroundEachBoundary(t, on) })
	t.Run("conformance", func(t *testing.T) { conform(t, on, Options{}) })
}

func TestWholeSuiteOnEachProfile(t *testing.T) {
	profiles := fake.Profiles()
	pairs := [][2]string{{"mlx5", "mlx4"}, {"mlx4", "bnxt_re"}, {"irdma", "mlx5"}, {"hns", "irdma"}, {"hfi1", "mlx5 IB"}}
	for name := range profiles {
		pairs = append(pairs, [2]string{name, name})
	}
	for _, pair := range pairs {
		t.Run(pair[0]+" to "+pair[1], func(t *testing.T) {
			on := onFakes(profiles[pair[0]], profiles[pair[1]])
			if testing.Short() && pair != [2]string{"iWARP", "iWARP"} && pair != [2]string{"hfi1", "mlx5 IB"} {
				t.Skip("these two pairs reach most of what the others do")
			}
			if *everyCard || pair[1] == "iWARP" && !testing.Short() {
				wholeSuite(t, on)
			} else {
				quickSuite(t, on)
			}
		})
	}
}

func TestAnyTwoProfilesConnectOrSayWhyNot(t *testing.T) {
	for dialing, d := range fake.Profiles() {
		for listening, l := range fake.Profiles() {
			t.Run(dialing+" to "+listening, func(t *testing.T) {
				a, b := onFakes(d, l)(t, Options{}, Options{})
				listener := b.listen()
				if d.Transports&l.Transports == 0 {
					_, err := a.Dial(t.Context(), listener.Addr().String())
					wantErrorText(t, err, "the dialer's port has "+d.Transports.String(), "the listener's "+l.Transports.String())
					return
				}
				near, far := a.dial(listener)
				transfer(t, near, far, pattern(100<<10))
				transfer(t, far, near, pattern(100<<10))
				a.want("rx_pulled_bytes", 100<<10)
				b.want("rx_pulled_bytes", 100<<10)
			})
		}
	}
}

func TestEndsAgreeOnTheRoute(t *testing.T) {
	infiniBand := func(keys ...uint16) fake.Config { return fake.Config{Transports: verbs.InfiniBand, PKeys: keys} }
	both, v1 := fake.Config{Transports: verbs.RoCEv1 | verbs.RoCEv2}, fake.Config{Transports: verbs.RoCEv1}
	for name, tt := range map[string]struct {
		dialer, listener fake.Config
		reason, failure  string
	}{
		"the peer has only v1":     {both, v1, "as the peer has only RoCE v1", ""},
		"one end needs a GRH":      {infiniBand(), fake.Config{Transports: verbs.InfiniBand, NeedsGRH: true}, "the only port", ""},
		"limited members at first": {infiniBand(0x7fff, 0x8001), infiniBand(0x7fff, 0x0002, 0x0001), "in partition 0x0001", ""},
		"the dialer's order":       {infiniBand(0x8002, 0x8001), infiniBand(0x8001, 0x8002), "in partition 0x0002", ""},
		"only limited members":     {infiniBand(0x7fff), infiniBand(0x7fff), "", "one of them a full member"},
		"no partition in common":   {infiniBand(0x8001), infiniBand(0x8002), "", "the P_Keys [0x8001] and the listener [0x8002]"},
		"two subnets":              {infiniBand(), fake.Config{Transports: verbs.InfiniBand, Subnet: 1}, "", "different InfiniBand subnets"},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := onFakes(tt.dialer, tt.listener)(t, Options{}, Options{})
			s, err := a.Dial(t.Context(), b.listen().Addr().String())
			if tt.failure != "" {
				wantErrorText(t, err, tt.failure)
			} else if err != nil || !strings.Contains(s.Status().Reason, tt.reason) {
				t.Errorf("got %v, want a connection for the reason %q", err, tt.reason)
			}
		})
	}
}

func TestConnectionWithoutADomainUsesChunks(t *testing.T) {
	for _, profile := range []string{"bnxt_re", "iWARP"} {
		for name, deny := range map[string]func(*fake.Host){
			"the device refuses one": func(h *fake.Host) { h.FailCall(fake.NewDomain, 1) },
			"memlock allows two":     func(*fake.Host) {},
		} {
			t.Run(profile+", "+name, func(t *testing.T) {
				roomy, limited := fake.Profiles()[profile], fake.Profiles()[profile]
				limited.Pinnable = 2 * pinnedPerDomain
				a, b := onFakes(limited, roomy)(t, Options{}, Options{})
				listener := b.listen()
				deny(a.host)
				for range 3 {
					near, far := a.dial(listener)
					transferPieces(t, near, far, stack.Borrow(pattern(100<<10)))
					transferPieces(t, far, near, stack.Borrow(pattern(100<<10)))
				}
				b.want("rx_pulled_bytes", 200<<10)
				if profile == "iWARP" { // where pulling needs a domain too
					a.want("rx_pulled_bytes", 200<<10)
				} else {
					a.want("rx_pulled_bytes", 300<<10)
				}
			})
		}
	}
}

func TestOpenConnectionOutlastsTheLastPinnablePage(t *testing.T) {
	for _, profile := range []string{"mlx5", "hfi1", "iWARP"} {
		t.Run(profile, func(t *testing.T) {
			card := fake.Profiles()[profile]
			card.Pinnable = 8 << 20
			l := onFake(card).link(t, Options{})
			for _, s := range []stack.Socket{l.near, l.far} {
				for size := 4 << 20; size >= 4<<10; size /= 2 {
					if hoard, err := s.(*socket).device.verbs.Alloc(size); err == nil {
						t.Cleanup(func() { _ = hoard.Free() }) // the fabric reports a misuse
					}
				}
			}
			transferPieces(t, l.near, l.far, stack.Borrow(pattern(300<<10)))
			transferPieces(t, l.far, l.near, stack.Borrow(pattern(300<<10)))
			l.a.want("unstaged_call_count", 1)
		})
	}
}
