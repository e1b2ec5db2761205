package rails_test

import (
	"bytes"
	"errors"
	"io"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rails"
	"github.com/asyncmsgr/msgr/stack/rails/internal/wire"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

func wantPlain(t *testing.T, near, far stack.Socket) {
	t.Helper()
	if err := exchange(near, far, "ping"); err != nil || near.Status().Rails != nil || far.Status().Rails != nil {
		t.Errorf("got %v, %+v and %+v; want plain sockets", err, near.Status(), far.Status())
	}
}

func TestADialerWithoutRailsGetsAPlainSocket(t *testing.T) {
	for _, first := range []string{"ceph v2\n", wire.Magic[:5] + "but no more", ""} {
		inFabric(t, 2, func(t *testing.T, f *fabric) {
			f.listen()
			near := must(f.network.Host(nearIP(0)).Dial(t.Context(), firstEndpoint))
			defer near.Close()
			must(near.Write([]byte(first)))
			far, got := must(f.accepting.Accept()), make([]byte, len(first))
			if must(io.ReadFull(far, got)); string(got) != first {
				t.Errorf("got %q, want %q", got, first)
			}
			wantPlain(t, near, far)
		})
	}
}

func TestAListenerThatSpeaksFirstHearsNoHello(t *testing.T) {
	inFabric(t, 2, func(t *testing.T, f *fabric) {
		l := must(f.network.Host(farIP(0)).Listen(t.Context(), firstEndpoint))
		accepted := make(chan stack.Socket, 1)
		go func() {
			far := must(l.Accept())
			must(far.Write([]byte("banner")))
			accepted <- far
		}()
		near, got := must(f.dialer.Dial(t.Context(), firstEndpoint)), make([]byte, 6)
		if must(io.ReadFull(near, got)); string(got) != "banner" {
			t.Errorf("got %q, want the banner", got)
		}
		wantPlain(t, near, <-accepted)
	})
}

// A TLS server does this.
func TestAListenerThatHangsUpOnTheHelloIsDialledAgainWithout(t *testing.T) {
	inFabric(t, 2, func(t *testing.T, f *fabric) {
		l := must(f.network.Host(farIP(0)).Listen(t.Context(), firstEndpoint))
		go func() {
			far := must(l.Accept())
			must(far.Read(make([]byte, 5)))
			far.Close()
		}()
		for range 2 { // the second dial remembers
			near := must(f.dialer.Dial(t.Context(), firstEndpoint))
			wantPlain(t, near, must(l.Accept()))
		}
	})
}

func TestHostsWithOneLinkGetAPlainSocket(t *testing.T) {
	inFabric(t, 1, func(t *testing.T, f *fabric) {
		near, far := f.connect()
		wantPlain(t, near, far)
	})
}

func TestAnAddressThatIsNoRailOnlyStandsBy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := stacktest.NewNetwork(0)
		near, far := addresses(nearIP, 3), addresses(farIP, 3)
		f := fabric{t: t, network: n, dialer: over(t, newMachine(n, near...), nil, near[1:]...), listener: over(t, newMachine(n, far...), nil, far[1:]...)}
		for rail := range 3 {
			f.delay(rail, time.Millisecond)
		}
		a, b := f.connect()
		flow := startFlow(a, b, steady(500<<10, 100*time.Millisecond))
		time.Sleep(time.Second)
		if got := railOf(a, 0); got.State != "standby" || got.SentBytes > 0 {
			t.Errorf("got %+v, want it unused", got)
		}
		f.stall(1)
		f.stall(2)
		time.Sleep(200 * time.Millisecond)
		flow.stop(t, failover)
	})
}

func say(s stack.Socket, hello wire.Hello) { must(s.Write(hello.Append(nil))) }

func hear(s stack.Socket) wire.Hello {
	must(wire.ReadMagic(s))
	return must(wire.ReadHello(s))
}

func TestDialerFollowsOnlyAddressesInItsSubnets(t *testing.T) {
	inFabric(t, 2, func(t *testing.T, f *fabric) {
		const elsewhere = "192.0.2.9"
		l := must(f.network.Host(farIP(0)).Listen(t.Context(), firstEndpoint))
		go func() {
			far, welcome := must(l.Accept()), wire.Hello{Verb: wire.Welcome}
			hear(far)
			for _, ip := range []string{farIP(0), elsewhere, farIP(1)} {
				welcome.Endpoints = append(welcome.Endpoints, netip.MustParseAddrPort(ip+":6800"))
			}
			say(far, welcome)
		}()
		near := must(f.dialer.Dial(t.Context(), firstEndpoint))
		if got := near.Status().Rails.Rails; len(got) != 2 || got[1].Remote != farIP(1)+":6800" {
			t.Errorf("got %+v, want no rail to %s", got, elsewhere)
		}
	})
}

// byHand opens a striped socket without a rails stack at the dialer.
func (f *fabric) byHand() (near, far stack.Socket, token wire.Token) {
	f.listen()
	near = must(f.network.Host(nearIP(0)).Dial(f.t.Context(), firstEndpoint))
	say(near, wire.Hello{Verb: wire.Open, Rails: []netip.Prefix{netip.MustParsePrefix(nearIP(0) + "/24"), netip.MustParsePrefix(nearIP(1) + "/24")}})
	token = hear(near).Token
	return near, must(f.accepting.Accept()), token
}

func TestOnlyTheTokenJoinsASocket(t *testing.T) {
	inFabric(t, 2, func(t *testing.T, f *fabric) {
		_, far, token := f.byHand()
		join := func(token wire.Token) wire.Verb {
			s := must(f.network.Host(nearIP(1)).Dial(t.Context(), farIP(1)+":6800"))
			say(s, wire.Hello{Verb: wire.Join, Token: token, Rail: 1, Attempt: 1})
			return hear(s).Verb
		}
		guess := token
		guess[len(guess)-1]++
		for _, wrong := range []wire.Token{{}, guess} {
			if got := join(wrong); got != wire.Refused || len(far.Status().Rails.Rails) != 1 {
				t.Errorf("got the answer %d and %+v, want a refusal", got, far.Status().Rails)
			}
		}
		if got := join(token); got != wire.Welcome || len(far.Status().Rails.Rails) != 2 {
			t.Errorf("got the answer %d and %+v, want a second rail", got, far.Status().Rails)
		}
		if _, _, next := f.byHand(); next == token {
			t.Error("two sockets have one token")
		}
	})
}

func TestAPeerThatBreaksTheRulesLosesItsSocket(t *testing.T) {
	var flood []byte
	for number := range uint64(wire.FirstWindow / wire.Overhead) {
		flood = append((&wire.Header{Kind: wire.Data, Number: number + 1, Length: 1}).Append(flood), 0)
	}
	for want, frames := range map[string][]byte{
		"more than its window": flood,
		"acknowledged 7":       (&wire.Header{Kind: wire.Ack, Seen: 7}).Append(nil),
		"wrong checksum":       pattern()[:wire.HeaderSize],
		"a frame of kind":      (&wire.Header{Kind: wire.Data, Length: wire.MaxRange + 1}).Append(nil),
	} {
		inFabric(t, 2, func(t *testing.T, f *fabric) {
			near, far, _ := f.byHand()
			must(near.Write(frames))
			_, err := io.ReadAll(far)
			wantText(t, err, want)
		})
	}
}

func TestBadRailsAreExplained(t *testing.T) {
	for want, list := range map[string][]string{
		"list from 1 to 16": nil,
		"listed twice":      {"10.0.0.1/24", "10.0.0.1/16"},
		"own address":       {"0.0.0.0/0"},
		"link-local":        {"fe80::1/64"},
	} {
		var options rails.Options
		for _, text := range list {
			options.Rails = append(options.Rails, netip.MustParsePrefix(text))
		}
		_, err := rails.New(stacktest.NewNetwork(0).Host(nearIP(0)), options)
		wantText(t, err, want)
	}
	if got, err := rails.Subnet(netip.MustParseAddr("127.0.0.9")); got.String() != "127.0.0.9/8" {
		t.Errorf("got %v and %v, want loopback's subnet", got, err)
	}
	_, err := rails.Subnet(netip.MustParseAddr("203.0.113.77"))
	wantText(t, err, "not an address of this host")
}

// FuzzSocket gives a socket frames that have good checksums and any fields.
func FuzzSocket(f *testing.F) {
	f.Add([]byte{1, 0, 1, 5, 1, 0, 0, 5, 2, 0, 2, 0})
	f.Add([]byte{4, 0, 0, 0, 3, 1, 0, 0})
	f.Fuzz(func(t *testing.T, script []byte) {
		inFabric(t, 2, func(t *testing.T, f *fabric) {
			near, far, _ := f.byHand()
			must(far.Write([]byte("to be acknowledged")))
			var frames []byte
			for ; len(script) >= 4 && len(frames) < pipeSize/2; script = script[4:] {
				h := wire.Header{Kind: wire.Kind(script[0] & 7), Urgent: script[0] > 127, Seen: uint32(script[1] & 3), Limit: 1 << (script[1] >> 2), Number: uint64(script[2]), Length: int(script[3])}
				frames = append(h.Append(frames), bytesOfRange(h.Number, h.Length)...)
			}
			_, _ = near.Write(frames) // the listener may hang up first
			near.Close()
			got, err := io.ReadAll(far)
			if errors.Is(err, io.EOF) || len(got) > len(frames) || !slices.IsSorted(got) {
				t.Errorf("got %v and %v, want ranges in order", got, err)
			}
		})
	})
}

func bytesOfRange(number uint64, length int) []byte {
	return bytes.Repeat([]byte{byte(number)}, length)
}

func TestASilentDialerIsAcceptedWithinAShortHandshakeTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := stacktest.NewNetwork(0)
		st := must(rails.New(n.Host(farIP(0)), rails.Options{Rails: []netip.Prefix{netip.MustParsePrefix(farIP(0) + "/24")}, HandshakeTimeout: time.Second}))
		defer st.Close()
		l := must(st.Listen(t.Context(), firstEndpoint))
		near := must(n.Host(nearIP(0)).Dial(t.Context(), firstEndpoint))
		defer time.AfterFunc(time.Minute, func() { l.Close() }).Stop()
		far, err := l.Accept()
		if err != nil {
			t.Fatalf("got %v, want a plain socket", err)
		}
		wantPlain(t, near, far)
	})
}

func TestAListenerListsRailsInTheDialersOrder(t *testing.T) {
	inFabric(t, 3, func(t *testing.T, f *fabric) {
		f.delay(1, 20*time.Millisecond) // so it joins last
		_, far := f.connect()
		for rail := range 3 {
			if got := railOf(far, rail).Local; got != farIP(rail) {
				t.Errorf("rail %d is %s, want %s", rail, got, farIP(rail))
			}
		}
	})
}
