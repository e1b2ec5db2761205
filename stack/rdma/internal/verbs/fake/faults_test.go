package fake_test

import (
	"errors"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/fake"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/verbstest"
)

const (
	sendID    = 1
	receiveID = 2
)

// A link is a connection between two hosts, with one receive posted at its far end.
type link struct {
	nearHost, farHost *fake.Host
	near, far         *verbstest.End
}

func newLink(t *testing.T, config fake.Config) link {
	l := link{nearHost: fake.NewWith(config)}
	l.farHost = l.nearHost.Peer(fake.Config{})
	l.near, l.far = verbstest.Pair(
		verbstest.Open(t, verbstest.Port{Provider: l.nearHost}), verbstest.Open(t, verbstest.Port{Provider: l.farHost}), 2, 64)
	l.far.Receive(receiveID, 1, 64)
	return l
}

func TestFailCallFailsTheNthCallOnly(t *testing.T) {
	for _, step := range fake.Steps() {
		l := newLink(t, fake.Config{})
		host, d := l.nearHost, l.near.Device
		host.FailCall(step, 2)
		for nth := 1; nth <= 3; nth++ {
			var err error
			switch step {
			case fake.Choose:
				_, err = host.Choose(netip.Addr{})
			case fake.Open:
				_, err = host.Open("")
			case fake.Alloc:
				_, err = d.Alloc(1)
			case fake.NewQueuePair:
				var q verbs.QueuePair
				if q, err = d.NewQueuePair(verbs.QueuePairConfig{SendDepth: 1, RecvDepth: 1}); err == nil {
					err = q.Close()
				}
			case fake.Connect:
				err = d.NewEnd(1, 1).Connect(verbs.Endpoint{}, verbs.Link{})
			case fake.Established:
				e := d.NewEnd(1, 1)
				err = errors.Join(e.Connect(verbs.Endpoint{}, verbs.Link{}), e.Established(t.Context()))
			case fake.PostSend:
				err = l.near.PostSend(nil)
			case fake.PostRecv:
				err = l.near.PostRecv(nil)
			case fake.Export:
				_, err = l.near.Export(1)
			case fake.NewDomain:
				_, err = d.NewDomain(d.Path)
			case fake.Resolve:
				_, err = host.Resolve(t.Context(), netip.Addr{}, netip.AddrPort{})
			}
			if errors.Is(err, fake.ErrInjected) != (nth == 2) || nth != 2 && err != nil {
				t.Errorf("call %d of %v gave %v", nth, step, err)
			}
		}
	}
}

func TestHoldsKeepBackWhatTheySay(t *testing.T) {
	for name, tt := range map[string]struct {
		hold               func(link) func()
		completed, arrived int
	}{
		"sends":           {func(l link) func() { return l.nearHost.HoldSends() }, 0, 0},
		"completions":     {func(l link) func() { return l.nearHost.HoldCompletions() }, 0, 1},
		"frozen sender":   {func(l link) func() { return l.nearHost.Freeze() }, 0, 0},
		"frozen receiver": {func(l link) func() { return l.farHost.Freeze() }, 1, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			l := newLink(t, fake.Config{})
			release := tt.hold(l)
			l.near.Send(sendID, nil)
			completed, arrived := len(l.near.Device.Drain()), len(l.far.Device.Drain())
			if completed != tt.completed || arrived != tt.arrived {
				t.Errorf("%s: %d completed and %d arrived, want %d and %d", name, completed, arrived, tt.completed, tt.arrived)
			}
			go func() {
				synctest.Wait() // until the test is in Wait, or over
				release()
			}()
			if completed == 0 {
				l.near.Device.Expect(sendID, verbs.Success)
			}
			if arrived == 0 {
				l.far.Device.Expect(receiveID, verbs.Success)
			}
		})
	}
}

func TestFaultsEndASend(t *testing.T) {
	for name, tt := range map[string]struct {
		fault func(link)
		want  verbs.Status
	}{
		"forced status":  {func(l link) { l.nearHost.FailRequest(1, verbs.DeviceError) }, verbs.DeviceError},
		"own port down":  {func(l link) { l.nearHost.Inject(verbs.Event{Kind: verbs.PortDown}) }, verbs.RetryExceeded},
		"peer's is gone": {func(l link) { l.farHost.Inject(verbs.Event{Kind: verbs.DeviceFatal}) }, verbs.RetryExceeded},
		"port up again": {func(l link) {
			l.farHost.Inject(verbs.Event{Kind: verbs.PortDown})
			l.farHost.Inject(verbs.Event{Kind: verbs.PortUp})
		}, verbs.Success},
		"queue pair fatal": {func(l link) {
			l.nearHost.Inject(verbs.Event{Kind: verbs.QueuePairFatal, QPN: l.nearHost.QPNs()[0]})
		}, verbs.Flushed},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLink(t, fake.Config{})
			tt.fault(l)
			l.near.Send(sendID, nil)
			l.near.Device.Expect(sendID, tt.want)
		})
	}
}

func TestDeadDeviceFailsPollAndTellsWhy(t *testing.T) {
	l := newLink(t, fake.Config{})
	want := verbs.Event{Kind: verbs.DeviceFatal, Text: "unplugged"}
	l.nearHost.Inject(want)
	if got := <-l.near.Device.Events(); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if _, err := l.near.Device.Poll(nil); err == nil {
		t.Error("Poll succeeded")
	}
}

func TestReusedNumberIsAnotherQueuePair(t *testing.T) {
	l := newLink(t, fake.Config{})
	l.far.Close()
	successor := l.far.Device.NewEnd(2, 64)
	successor.Receive(3, 1, 64)
	if err := successor.Connect(l.near.Endpoint(), verbstest.LinkOf(l.near.Endpoint(), successor.Endpoint(), false)); err != nil {
		t.Fatal(err)
	}
	if got, want := successor.Endpoint().QPN, l.far.Endpoint().QPN; got != want || l.farHost.Stats().ReusedQPNs != 1 {
		t.Errorf("got number %d, want %d again", got, want)
	}
	l.near.Send(sendID, nil)
	l.near.Device.Expect(sendID, verbs.RetryExceeded)
	l.far.Device.Expect(receiveID, verbs.Flushed) // the closed pair's, after its successor was made
}

func TestStatsCountExactly(t *testing.T) {
	l := newLink(t, fake.Config{})
	l.near.Post(verbs.Request{}, verbs.Request{})
	l.near.Device.Drain()
	if err := l.near.PostSend([]verbs.Request{{}}); !errors.Is(err, verbs.ErrQueueFull) {
		t.Errorf("a third SEND on a queue of two gave %v", err)
	}
	want := fake.Stats{Devices: 2, QueuePairs: 2, Regions: 1, NotReady: 1, Overruns: 1, Sends: 1}
	if got := l.nearHost.Stats(); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestSmallDeviceRefuses(t *testing.T) {
	l := newLink(t, fake.Config{MaxCompletions: 5, Pinnable: 100, NoExport: true})
	if _, err := l.near.Device.NewQueuePair(verbs.QueuePairConfig{SendDepth: 1, RecvDepth: 1}); err == nil {
		t.Error("got 6 of 5 completion slots")
	}
	if _, err := l.near.Device.Alloc(101); err == nil {
		t.Error("pinned 101 of 100 bytes")
	}
	if _, err := l.near.Export(1); !errors.Is(err, verbs.ErrNoExport) {
		t.Errorf("Export gave %v, want ErrNoExport", err)
	}
}

func TestCheckReportsMisuse(t *testing.T) {
	for want, misuse := range map[string]func(link){
		"leaked 2 devices, 2 queue pairs, 1 regions": func(link) {},
		"changed while it was posted": func(l link) {
			region := l.near.Memory(8)
			l.near.Post(verbs.Request{Region: region, Len: 8})
			region.Mem[0]++
			l.near.Device.Drain()
		},
		"Free of a region that 1 requests use": func(l link) {
			region, _ := l.near.Device.Alloc(8)
			_ = errors.Join(l.near.PostRecv([]verbs.Receive{{Region: region, Len: 8}}), region.Free())
		},
		"not from its domain's Alloc": func(l link) { _ = l.near.PostSend([]verbs.Request{{Region: l.far.Memory(8)}}) },
		"MaxSend of 64":               func(l link) { _ = l.near.PostSend([]verbs.Request{{Region: l.near.Memory(65), Len: 65}}) },
		"PostSend out of turn":        func(l link) { _ = l.near.Device.NewEnd(1, 1).PostSend(nil) },
		"second Close":                func(l link) { _ = errors.Join(l.near.Close(), l.near.QueuePair.Close()) },
	} {
		l := newLink(t, fake.Config{})
		misuse(l)
		if err := l.nearHost.Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
