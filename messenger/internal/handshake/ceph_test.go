package handshake

import (
	"errors"
	"net"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/internal/test/cephtest"
	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack"
)

func TestCephMonitor(t *testing.T) {
	cluster := cephtest.Start(t, cephtest.Options{})
	keys, err := cephx.LoadKeyring(cluster.Keyring)
	if err != nil {
		t.Fatal(err)
	}
	dial := func(e *end) (*Result, error) {
		conn, err := net.Dial("tcp", cluster.Monitors[0])
		if err != nil {
			return nil, err
		}
		defer conn.Close()
		if err := conn.SetDeadline(time.Now().Add(testenv.Patience)); err != nil {
			return nil, err
		}
		return e.dial(stack.Adapt(conn, "tcp", nil))
	}
	logIn := func(t *testing.T, e *end) *Result {
		t.Helper()
		r, err := dial(e)
		if err != nil {
			t.Fatal(err)
		}
		r.Confirm()
		return r
	}

	t.Run("every layout", func(t *testing.T) {
		for _, mode := range []Mode{ModeCRC, ModeSecure} {
			for _, revision0 := range []bool{false, true} {
				r := logIn(t, newEnd(t, Config{Keyring: keys, ClientModes: []Mode{mode}, Revision0: revision0}))
				if r.Mode != mode || r.Revision1 == revision0 || r.Extended || r.PeerType != denc.TypeMon {
					t.Errorf("got %+v, want a monitor in mode %v, msgr2.0 = %v", r, mode, revision0)
				}
			}
		}
	})
	t.Run("monitors have modes of their own", func(t *testing.T) {
		e := newEnd(t, Config{Keyring: keys, ClientModes: []Mode{ModeCRC}, MonitorModes: []Mode{ModeSecure}})
		if got := logIn(t, e).Mode; got != ModeSecure {
			t.Errorf("mode %v, want secure", got)
		}
	})
	t.Run("the global id is kept", func(t *testing.T) {
		e := newEnd(t, Config{Keyring: keys})
		want := logIn(t, e).GlobalID
		for range 2 { // the second of these presents a ticket that came wrapped
			if got := logIn(t, e).GlobalID; got != want || got == 0 {
				t.Errorf("global id %d, want %d", got, want)
			}
		}
	})
	t.Run("a refused ticket is dropped", func(t *testing.T) {
		e := newEnd(t, Config{Keyring: keys})
		logIn(t, e)
		held := e.wallet.Load()
		held.GlobalID += 1000
		e.wallet.Store(held)
		if _, err := dial(e); !errors.Is(err, ErrTicketStale) {
			t.Errorf("got %v, want ErrTicketStale", err)
		}
		logIn(t, e)
	})
	t.Run("refusals are explained", func(t *testing.T) {
		_, err := dial(newEnd(t, Config{}))
		wantRefusal(t, "no key", err, MethodRefused, "[cephx]; give a keyring")
		_, err = dial(newEnd(t, Config{Keyring: newKeyring(t, cephx.AES, "client.admin")}))
		wantRefusal(t, "a wrong key", err, WrongKey, "another key")
	})
}
