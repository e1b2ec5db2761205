package rdma

import (
	"errors"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/chunk"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/credit"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/setup"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/fake"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/wire"
)

const restReceives = credit.RestWindow + credit.ExtraReceives

// pool returns the node's pool of that name, on its one device.
func (n *node) pool(name string) PoolDump {
	n.t.Helper()
	for _, p := range n.Dump().Devices[0].Pools {
		if p.Name == name {
			return p
		}
	}
	n.t.Fatalf("no pool %s", name)
	return PoolDump{}
}

// reachFullWindow sends until a whole window of whole chunks can lie unread.
func reachFullWindow(t *testing.T, near, far stack.Socket) {
	t.Helper()
	const window, size = 32, 16 << 10
	p := pattern(size)
	testenv.Eventually(t, "the window to reach its full size", func() bool {
		sent := 0
		for full := false; !full; {
			n, err := near.TryWriteBuffers(stack.Buffers{stack.Borrow(p[sent%size:])})
			if err != nil {
				t.Fatal(err)
			}
			sent += int(n)
			full = n == 0 && near.Status().RDMA.SendCredits == 0
		}
		testenv.Eventually(t, "the records to arrive", func() bool { return far.Status().RDMA.UnreadBytes == int64(sent) })
		for left := sent; left > 0; left -= size {
			mustRead(t, far, p[:min(left, size)])
		}
		return sent == window*size
	})
}

func windowFollowsTheTraffic(t *testing.T, on fabric) {
	l := on.link(t, Options{})
	for range 2 {
		for range 100 {
			transfer(t, l.near, l.far, pattern(100))
			transfer(t, l.far, l.near, pattern(100))
		}
		l.b.want("rx_bufs_in_use", restReceives)
		if got := l.b.pool("receive").Total; got != 0 {
			t.Errorf("%d whole chunks are registered for small messages, want 0", got)
		}

		reachFullWindow(t, l.near, l.far)
		l.a.want("rx_bufs_in_use", restReceives) // each direction has its own window

		testenv.Eventually(t, "the idle window and pool to shrink", func() bool { return l.b.pool("receive").Total == 0 })
		l.b.await("rx_bufs_in_use", restReceives)
		l.b.wantPoolsBalance()
	}
	l.b.want("bad_reply_count", 0)
}

func TestWindowFollowsTheTraffic(t *testing.T) {
	t.Parallel()
	eachFabric(t, func(t *testing.T, on fabric) {
		t.Parallel()
		windowFollowsTheTraffic(t, on)
	})
}

func TestIdleStackGivesPinnedMemoryBack(t *testing.T) {
	t.Parallel()
	l := onFake(fake.Config{Pinnable: 8 << 20}).link(t, Options{})
	transferPieces(t, l.near, l.far, stack.Borrow(pattern(4<<20)))
	reachFullWindow(t, l.near, l.far)
	l.near.Close()
	l.far.Close()
	for _, n := range []*node{l.a, l.b} {
		testenv.Eventually(t, "only the send pool's first slab to be left", func() bool { return n.host.Pinned() == chunk.SmallestSlab })
	}
}

func TestHundredsOfConnectionsFitBesideBusyOnes(t *testing.T) {
	t.Parallel()
	a, b := onFake(fake.Config{Pinnable: 8 << 20})(t, Options{}, Options{})
	listener := b.listen()
	for i := range 200 {
		near, far := a.dial(listener)
		if i == 0 || i == 199 {
			transfer(t, near, far, pattern(100))
			continue
		}
		// Together these want far more than there is.
		for _, size := range []int{100, 30 << 10, 100 << 10} {
			transferPieces(t, near, far, stack.Borrow(pattern(size)))
		}
	}
	near, far := a.dial(listener)
	reachFullWindow(t, near, far)
}

// A firstRelease is an End as the first release has it, which knows only fixed windows.
type firstRelease struct{ *socket }

func (e firstRelease) Hello() wire.Hello {
	h := e.socket.Hello()
	h.Elastic, h.Proof, h.Endpoint.Reach = false, false, verbs.Reach{}
	return h
}

func (e firstRelease) Connect(peer wire.Hello, dialer bool) error {
	peer.Elastic, peer.Proof, peer.Endpoint.Reach = false, false, verbs.Reach{}
	return e.socket.Connect(peer, dialer)
}

func TestWindowIsFixedUnlessBothEndsAgree(t *testing.T) {
	for old := range 2 {
		a, b := onFake(fake.Config{})(t, Options{}, Options{})
		n := []*node{a, b}[old]
		n.setup.NewEnd = func(control stack.Socket, provider string, window int) (setup.End, error) {
			end, err := n.newSocket(control, provider, window)
			if err != nil {
				return nil, err
			}
			return firstRelease{end}, nil
		}
		near, far := a.dial(b.listen())
		for _, n := range []*node{a, b} {
			if got := n.pool("receive").Posted; got != 32+credit.ExtraReceives {
				t.Errorf("%d whole chunks are posted at the start, want them all", got)
			}
		}
		// A fixed window takes any sign of an elastic one for a breach.
		reachFullWindow(t, near, far)
		reachFullWindow(t, far, near)
	}
}

func TestSlowRegistrationStopsNoTraffic(t *testing.T) {
	l := onFake(fake.Config{}).link(t, Options{})
	release := l.a.host.HoldRegistration()
	defer release()
	registering := func(n int) {
		testenv.Eventually(t, "the device to be asked for memory", func() bool { return l.a.host.Registering() == n })
	}
	written := goWrite(l.near, pattern(1<<20)) // for an export to stage it in
	registering(1)
	transferPieces(t, l.far, l.near, stack.Borrow(pattern(30<<10))) // for a larger window
	registering(2)
	transferPieces(t, l.far, l.near, stack.Borrow(pattern(30<<10)))
	l.a.Dump()
	l.a.Diagnose()
	release()
	mustRead(t, l.far, pattern(1<<20))
	mustFinish(t, written)
}

func TestSlowHandshakeThatFailsGivesPinnedMemoryBack(t *testing.T) {
	simulate(t, fake.Config{}, func(t *testing.T, on fabric) {
		o := Options{HandshakeTimeout: testenv.Patience}
		a, b := on(t, o, o)
		b.setup.NewEnd = func(control stack.Socket, provider string, window int) (setup.End, error) {
			time.Sleep(trimEvery + 2*longestTick) // the dialer's watchdog finds nothing to trim, and sleeps
			return b.newSocket(control, provider, window)
		}
		a.host.FailCall(fake.Connect, 1)
		if _, err := a.Dial(t.Context(), b.listen().Addr().String()); !errors.Is(err, fake.ErrInjected) {
			t.Fatalf("got %v, want the injected fault", err)
		}
		testenv.Eventually(t, "only the send pool's first slab to be left", func() bool { return a.host.Pinned() == chunk.SmallestSlab })
	})
}
