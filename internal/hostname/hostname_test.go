package hostname_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/asyncmsgr/msgr/cephmon"
	"github.com/asyncmsgr/msgr/internal/hostname"
	"github.com/asyncmsgr/msgr/internal/test/testca"
	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack/mtls"
	"github.com/asyncmsgr/msgr/stack/posix"
	"github.com/asyncmsgr/msgr/stack/router"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// zone has the addresses of each name, in lower case and with its final dot.
var zone sync.Map

func TestMain(m *testing.M) {
	testenv.RunAtOnce(8)
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		go answer(far)
		return near, nil
	}}
	m.Run()
}

var names atomic.Int32

// newName returns a name and two addresses. No other test uses them, so a port
// that is free on one is free on the other.
func newName() (name, first, second string) {
	n := names.Add(1)
	return fmt.Sprintf("pods%d.test", n), fmt.Sprintf("127.53.%d.1", n%256), fmt.Sprintf("127.53.%d.2", n%256)
}

func serveDNS(name string, ips ...string) { zone.Store(name+".", ips) }

func answer(c net.Conn) {
	defer c.Close()
	query := make([]byte, 2048)
	n, _ := c.Read(query) // one write is one read
	var m dnsmessage.Message
	if n < 2 || m.Unpack(query[2:n]) != nil {
		return
	}
	m.Response, m.Authoritative, m.Additionals = true, true, nil
	found, _ := zone.Load(strings.ToLower(m.Questions[0].Name.String()))
	ips, _ := found.([]string)
	for _, ip := range ips {
		if q := m.Questions[0]; q.Type == dnsmessage.TypeA {
			header := dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}
			m.Answers = append(m.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AResource{A: netip.MustParseAddr(ip).As4()}})
		}
	}
	reply := must(m.Pack())
	_, _ = c.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
}

// freeze listens on ip, never answers, and returns the port.
func freeze(t *testing.T, ip string) (port string) {
	l := must(net.Listen("tcp", ip+":0"))
	t.Cleanup(func() { l.Close() })
	return fmt.Sprint(":", l.Addr().(*net.TCPAddr).Port)
}

func start(t *testing.T, o messenger.Options) *messenger.Messenger {
	o.Logger = slog.New(slog.DiscardHandler)
	if o.Stack != nil {
		t.Cleanup(func() { o.Stack.Close() })
	}
	m := must(messenger.New(o))
	t.Cleanup(func() { m.Close() })
	return m
}

func delivery(d messenger.Delivery) func(messenger.Peer) messenger.Policy {
	return func(messenger.Peer) messenger.Policy { return messenger.Policy{Delivery: d} }
}

func tcp() *posix.Stack { return posix.New(posix.Options{}) }

func TestDialPassesAFrozenAddressAndChecksTheName(t *testing.T) {
	t.Parallel()
	name, first, second := newName()
	serveDNS(name, first, second)
	port, credentials := freeze(t, first), testca.New().Credentials(t.TempDir(), name)
	must(start(t, messenger.Options{Stack: mtls.New(tcp(), credentials, mtls.Options{})}).Listen(t.Context(), second+port))
	c := must(start(t, messenger.Options{Stack: mtls.New(tcp(), credentials, mtls.Options{})}).Dial(t.Context(), name+port))
	if got := c.RemoteAddr().String(); got != second+port || c.Peer().Identity != name {
		t.Errorf("reached %v at %s, want %s at %s", c.Peer(), got, name, second+port)
	}
}

func TestErrorHasEachAddress(t *testing.T) {
	t.Parallel()
	name, first, second := newName()
	serveDNS(name, first, second)
	port := freeze(t, first)
	_, err := start(t, messenger.Options{HandshakeTimeout: testenv.Patience}).Dial(t.Context(), name+port)
	for _, want := range []string{"at " + first + port + ": no answer in", "at " + second + port} {
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q in it", err, want)
		}
	}
}

func TestAddressesShareAShortDeadline(t *testing.T) {
	name, first, second := newName()
	serveDNS(name, first, second)
	must(hostname.Lookup(t.Context(), name+":1")) // the resolver sets itself up, which it must not do in a bubble
	synctest.Test(t, func(t *testing.T) {
		var tried []string
		start := time.Now()
		err := hostname.Each(within(t, time.Second), hostname.Search{Addr: name + ":1"}, func(ctx context.Context) error {
			tried = append(tried, fmt.Sprint(must(hostname.Pick(ctx, name+":1")), " at ", time.Since(start)))
			<-ctx.Done()
			return ctx.Err()
		})
		if want := []string{first + ":1 at 0s", second + ":1 at 500ms"}; !slices.Equal(tried, want) || !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("tried %q and got %v, want %q and the deadline", tried, err, want)
		}
	})
}

func TestRedialStaysWithItsPeer(t *testing.T) {
	t.Parallel()
	name, first, second := newName()
	serveDNS(name, first, second)
	lossless := messenger.Options{Policy: delivery(messenger.Lossless)}
	lossless.Handler = func(ctx context.Context, c *messenger.Conn, m *messenger.Message) { _ = c.Reply(ctx, m.TID, m) }
	port := fmt.Sprint(":", must(start(t, lossless).Listen(t.Context(), second+":0")).(*net.TCPAddr).Port)
	dialer := start(t, messenger.Options{Policy: lossless.Policy})
	c := must(dialer.Dial(t.Context(), name+port))
	must(start(t, lossless).Listen(t.Context(), first+port)) // it would reset the session

	must(0, dialer.SetFaults(messenger.Faults{SocketFailures: 20}))
	for c.Dump().Reconnects < 3 {
		must(c.Call(t.Context(), new(messenger.Message))).Release()
	}
}

func TestPeerIsTheSameByNameAndByAddress(t *testing.T) {
	t.Parallel()
	name, first, second := newName()
	serveDNS(name, second)
	port, peers := freeze(t, first), delivery(messenger.LosslessPeer)
	pod, other := start(t, messenger.Options{Policy: peers, Advertise: name + port}), start(t, messenger.Options{Policy: peers})
	must(pod.Listen(t.Context(), "127.0.0.1:0")) // not the one to advertise
	must(pod.Listen(t.Context(), name+port))
	must(pod.Dial(t.Context(), must(other.Listen(t.Context(), "127.0.0.1:0")).String()))
	byName, byAddress := must(other.Dial(t.Context(), name+port)), must(other.Dial(t.Context(), second+port))
	if byName != byAddress || byName.Peer().Dialed || len(pod.Dump().Conns) != 1 {
		t.Errorf("got %+v and %+v, want the one Conn that the pod opened", byName.Peer(), byAddress.Peer())
	}
}

func TestListenTakesTheAddressThatThisHostHas(t *testing.T) {
	t.Parallel()
	name, _, second := newName()
	serveDNS(name, "192.0.2.1", second)
	if got := must(start(t, messenger.Options{}).Listen(t.Context(), name+":0")).String(); !strings.HasPrefix(got, second) {
		t.Errorf("listening on %s, want %s", got, second)
	}
}

func TestRoutersAndTheirRulesByName(t *testing.T) {
	t.Parallel()
	name, first, second := newName()
	serveDNS(name, first, second)
	port, under := freeze(t, first), tcp()
	defer under.Close()
	r := must(router.Listen(t.Context(), second+port, router.Options{
		Stack: under, Allow: []router.Rule{must(router.ParseRule(strings.ToUpper(name)))}, Logger: slog.New(slog.DiscardHandler),
	}))
	defer r.Close()
	source := must(router.NewStack(under, []string{name + port}))
	if _, err := source.Dial(within(t, 10*time.Second), first+port); err != nil {
		t.Error(err)
	}
	_, err := must(router.NewStack(under, []string{second + port})).Dial(t.Context(), "127.0.0.1"+port)
	if !strings.Contains(fmt.Sprint(err), "allow-list") {
		t.Errorf("an address that the name does not have: got %v", err)
	}
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// The first completes the handshake, as a monitor out of quorum may, and sends no map.
func TestEachMonitorOfANameIsAsked(t *testing.T) {
	t.Parallel()
	name, first, second := newName()
	serveDNS(name, first, second)
	ctx, cancel := context.WithCancel(within(t, testenv.Patience))
	defer cancel()
	var asked sync.Once
	mute := must(start(t, messenger.Options{Name: "mon.a"}).Listen(ctx, first+":0"))
	port := fmt.Sprint(":", mute.(*net.TCPAddr).Port)
	reached := make(chan struct{})
	must(start(t, messenger.Options{Name: "mon.b", Handler: func(context.Context, *messenger.Conn, *messenger.Message) {
		asked.Do(func() { close(reached); cancel() })
	}}).Listen(ctx, second+port))
	_, err := cephmon.Dial(ctx, []string{name + port}, messenger.Options{Logger: slog.New(slog.DiscardHandler)})
	select {
	case <-reached:
	default:
		t.Errorf("the second was never asked: %v", err)
	}
}
