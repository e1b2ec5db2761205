package messenger_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

// ringOf parses lines of a keyring, in which OLD, NEW and BOB stand for three keys.
func ringOf(t testing.TB, lines ...string) *cephx.Keyring {
	t.Helper()
	keys := strings.NewReplacer(
		"OLD", "AQAAAAAAAAAAABAAAAECAwQFBgcICQoLDA0ODw==", "BOB", "AQAAAAAAAAAAABAAAQECAwQFBgcICQoLDA0ODw==",
		"NEW", "AgAAAAAAAAAAACAAAAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=")
	keyring, err := cephx.ParseKeyring([]byte(keys.Replace(strings.Join(lines, "\n"))))
	if err != nil {
		t.Fatal(err)
	}
	return keyring
}

const aliceOld, aliceBoth, aliceNew, bobsKey = "[client.alice]\nkey = OLD", aliceOld + "\npending key = NEW", "[client.alice]\nkey = NEW", "[client.bob]\nkey = BOB"

func (n *node) setKeyring(lines ...string) {
	n.t.Helper()
	if err := n.SetKeyring(ringOf(n.t, lines...)); err != nil {
		n.t.Fatal(err)
	}
}

func keyed(t testing.TB, name string, d messenger.Delivery, lines ...string) messenger.Options {
	return messenger.Options{Name: name, Handler: echo, Policy: delivery(d), Security: messenger.Security{Keyring: ringOf(t, lines...)}}
}

func wantErrorText(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want an error with %q", err, part)
		}
	}
}

// Within each of the two steps, the ends may reload in either order.
func TestRotationUnderLoadFailsNoCall(t *testing.T) {
	for variant := range 8 {
		d, order := []messenger.Delivery{messenger.Lossy, messenger.Lossless}[variant/4], []int{variant & 1, variant >> 1 & 1}
		t.Run(fmt.Sprint(d, order), func(t *testing.T) {
			simulate(t, func(t *testing.T, network *stacktest.Network) {
				network.Delay(hostB, hostA, time.Millisecond)
				ends := []*node{start(t, network, hostA, keyed(t, "osd.1", d, aliceOld)), start(t, network, hostB, keyed(t, "client.alice", d, aliceOld))}
				lasting := ends[1].dial(ends[0])
				var done atomic.Bool
				var calls atomic.Int64
				var load sync.WaitGroup
				for caller := range 4 {
					load.Go(func() {
						for !done.Load() {
							c, err := lasting, error(nil)
							if caller%2 == 0 {
								c, err = ends[1].Dial(t.Context(), ends[0].addr)
							}
							var reply *messenger.Message
							if err == nil {
								reply, err = c.Call(t.Context(), numbered(1, 100))
							}
							if err != nil {
								t.Errorf("after %d calls: %v", calls.Load(), err)
								return
							}
							reply.Release()
							if calls.Add(1); c != lasting {
								c.Close()
							}
						}
					})
				}
				for step, keyring := range []string{aliceBoth, aliceNew} {
					for _, end := range []int{order[step], 1 - order[step]} {
						time.Sleep(20*time.Millisecond + 300*time.Microsecond)
						ends[end].setKeyring(keyring)
					}
				}
				time.Sleep(20 * time.Millisecond)
				done.Store(true)
				load.Wait()
				if dump := lasting.Dump(); calls.Load() < 100 || dump.Reconnects != 0 {
					t.Errorf("%d calls and %d reconnects, want 100 or more and none", calls.Load(), dump.Reconnects)
				}
				_, err := start(t, network, hostC, keyed(t, "client.alice", d, aliceOld)).Dial(t.Context(), ends[0].addr)
				wantErrorText(t, err, "wrong key")
			})
		})
	}
}

func TestOnlyTheConnsOfARemovedKeyEnd(t *testing.T) {
	for want, keyring := range map[string][]string{"was removed": {bobsKey}, "was replaced": {aliceNew, bobsKey}} {
		for _, d := range []messenger.Delivery{messenger.Lossy, messenger.Lossless} {
			simulate(t, func(t *testing.T, network *stacktest.Network) {
				listener := start(t, network, hostA, keyed(t, "osd.1", d, aliceOld, bobsKey))
				alice := start(t, network, hostB, keyed(t, "client.alice", d, aliceOld+"\npending key = BOB")) // not hers to prove
				gone := alice.dial(listener)
				accepted := listener.accepted(0)
				stays := start(t, network, hostC, keyed(t, "client.bob", d, bobsKey)).dial(listener)

				listener.setKeyring(keyring...)
				wantErrorText(t, accepted.Err(), want)
				synctest.Wait()
				for _, err := range []error{accepted.Err(), gone.Err()} {
					if !errors.Is(err, messenger.ErrAuth) {
						t.Errorf("got %v, want ErrAuth", err)
					}
				}
				if listener.logged("whose key is gone", "client.alice", want) != 1 {
					t.Errorf("the log has no %q:\n%s", want, &listener.log)
				}
				if _, err := alice.Dial(t.Context(), listener.addr); !errors.Is(err, messenger.ErrAuth) {
					t.Errorf("a new dial: got %v, want ErrAuth", err)
				}
				wantEchoed(t, stays, "still here")
			})
		}
	}
}

func TestKeyRemovedDuringAHandshakeGetsNoMessageThrough(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		var listener *node
		options := keyed(t, "osd.1", messenger.Lossy, aliceOld)
		options.Admit = func(messenger.Peer) error { return listener.SetKeyring(ringOf(t, bobsKey)) }
		options.Handler = func(context.Context, *messenger.Conn, *messenger.Message) { t.Error("the handler ran") }
		listener = start(t, network, hostA, options)
		c := start(t, network, hostB, keyed(t, "client.alice", messenger.Lossy, aliceOld)).dial(listener)
		if _, err := c.Call(t.Context(), numbered(1, 1)); !errors.Is(err, messenger.ErrAuth) {
			t.Errorf("got %v, want ErrAuth", err)
		}
	})
}

func TestBadKeyringChangesNothing(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		listener := start(t, network, hostA, keyed(t, "osd.1", messenger.Lossy, aliceOld, "pending key = x"))
		if listener.logged("pending key is not used", "client.alice") != 1 {
			t.Errorf("no warning in:\n%s", &listener.log)
		}
		c := start(t, network, hostB, keyed(t, "client.alice", messenger.Lossy, aliceOld)).dial(listener)
		wantErrorText(t, listener.SetKeyring(nil), "no keys")
		wantErrorText(t, listener.SetKeyring(ringOf(t, "[client.alice]")), "no keys")
		wantErrorText(t, listener.SetKeyring(ringOf(t, bobsKey, "pending key = AQAA")), `the pending key of "client.bob"`)
		wantEchoed(t, c, "still here")
		wantErrorText(t, start(t, network, hostC, messenger.Options{}).SetKeyring(ringOf(t, bobsKey)), "no keyring to replace")
	})
}
