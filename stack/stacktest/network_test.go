package stacktest

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asyncmsgr/msgr/stack"
)

const alice, bob = "10.0.0.1", "10.0.0.2"

func link(t *testing.T, n *Network) (atAlice, atBob stack.Socket) {
	t.Helper()
	f := &fixture{subject: subject{n.Host(alice), n.Host(bob), bob + ":0"}}
	t.Cleanup(f.close)
	atAlice, atBob, err := f.pair()
	must(t, err)
	return atAlice, atBob
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestCutAfterDeliversExactlyThatMany(t *testing.T) {
	const text = "0123456789"
	for count := range len(text) + 1 {
		n := NewNetwork(3)
		n.CutAfter(alice, bob, int64(count))
		near, far := link(t, n)
		must(t, send(far, []byte("ab"))) // the other direction does not count
		wrote := start(func() error { return send(near, []byte(text)) })
		got, err := io.ReadAll(far)
		if string(got) != text[:count] || !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("cut after %d: read %q, %v, want %q and a reset", count, got, err, text[:count])
		}
		if err := <-wrote; (err == nil) != (count == len(text)) {
			t.Errorf("cut after %d: the write gave %v", count, err)
		}
		if got := n.Sent(alice, bob); got != int64(count) {
			t.Errorf("Sent = %d, want %d", got, count)
		}
		must(t, exchange(link(t, n)))
	}
}

func TestCutResetsOnlyLinksBetweenTheTwoHosts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := NewNetwork(0)
		near, far := link(t, n)
		must(t, send(near, []byte("lost")))
		reading := start(func() error { return expect(near, []byte{0}) })
		n.Cut(bob, "10.0.0.3")
		must(t, expect(far, []byte("l")))
		n.Cut(bob, alice)
		for _, err := range []error{<-reading, expect(far, []byte("o")), send(near, []byte{0}), send(far, []byte{0})} {
			must(t, wantError("after Cut", err, syscall.ECONNRESET))
		}
	})
}

func TestCorruptAfterInvertsOneByte(t *testing.T) {
	n := NewNetwork(0)
	near, far := link(t, n)
	must(t, exchange(near, far))
	n.CorruptAfter(alice, bob, 3)
	zeros := make([]byte, 2)
	for range 3 {
		must(t, send(near, zeros))
	}
	must(t, expect(far, []byte{0, 0, 0, 0xff, 0, 0}))
}

func TestStallIsSilentAndLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := NewNetwork(4)
		near, far := link(t, n)
		l, err := n.Host(bob).Listen(t.Context(), ":7")
		must(t, err)
		defer l.Close()
		n.Stall(alice, bob)

		if got, err := near.TryWriteBuffers(stack.Buffers{stack.Borrow([]byte("abcdef"))}); got != 4 || err != nil {
			t.Errorf("TryWriteBuffers = %d, %v, want the pipe's 4 bytes", got, err)
		}
		must(t, near.Close())
		must(t, send(far, []byte("x"))) // no word of the Close yet
		must(t, far.SetReadDeadline(time.Now().Add(time.Hour)))
		must(t, wantError("Read", expect(far, []byte("a")), os.ErrDeadlineExceeded))
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		_, err = n.Host(alice).Dial(ctx, bob+":7")
		must(t, wantError("Dial", err, context.DeadlineExceeded))

		must(t, far.SetReadDeadline(time.Time{}))
		time.AfterFunc(time.Hour, func() { n.Resume(alice, bob) })
		must(t, together(
			func() error { _, err := n.Host(alice).Dial(t.Context(), bob+":7"); return err },
			func() error { return expect(far, []byte("abcd")) }))
		must(t, wantError("Read", expect(far, []byte{0}), io.EOF))
	})
}

func TestDelayKeepsOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := NewNetwork(0)
		n.Delay(alice, bob, time.Second)
		began := time.Now()
		near, far := link(t, n)
		must(t, send(near, []byte("slow")))
		n.Delay(alice, bob, 0)
		must(t, send(near, []byte("fast")))
		must(t, near.Close())
		got, err := io.ReadAll(far)
		if took := time.Since(began); string(got) != "slowfast" || err != nil || took != 2*time.Second {
			t.Errorf("read %q, %v after %v, want slowfast after 2s", got, err, took)
		}
	})
}

func TestBinding(t *testing.T) {
	n := NewNetwork(0)
	server, client := n.Host(bob), n.Host(alice)
	_, err := client.Dial(t.Context(), bob+":7")
	must(t, wantError("Dial with no listener", err, syscall.ECONNREFUSED))
	_, err = server.Listen(t.Context(), alice+":7")
	must(t, wantError("Listen on another host", err, syscall.EADDRNOTAVAIL))

	l, err := server.Listen(t.Context(), "0.0.0.0:7")
	must(t, err)
	_, err = server.Listen(t.Context(), bob+":7")
	must(t, wantError("Listen twice", err, syscall.EADDRINUSE))
	_, err = client.Dial(t.Context(), bob+":7")
	must(t, err)
	s, err := l.Accept()
	must(t, err)
	got := [3]string{l.Addr().String(), s.LocalAddr().String(), s.RemoteAddr().(*net.TCPAddr).IP.String()}
	if want := [3]string{"0.0.0.0:7", bob + ":7", alice}; got != want {
		t.Errorf("got addresses %v, want %v", got, want)
	}

	must(t, server.Close())
	_, err = n.Host(bob).Listen(t.Context(), ":7")
	must(t, err)
}
