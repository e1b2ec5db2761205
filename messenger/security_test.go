package messenger_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/messenger/internal/handshake"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

// A vault is a listener on hostA that admits client.alice and client.bob, and echoes.
type vault struct {
	*node
	network *stacktest.Network
	keys    *cephx.Keyring
}

func keyringOf(t testing.TB, keyType cephx.KeyType, entities ...string) *cephx.Keyring {
	t.Helper()
	keys := new(cephx.Keyring)
	for _, entity := range entities {
		if err := keys.Generate(entity, keyType); err != nil {
			t.Fatal(err)
		}
	}
	return keys
}

func withVault(t *testing.T, modes []messenger.Mode, test func(*testing.T, vault)) {
	for name, keyType := range map[string]cephx.KeyType{"aes": cephx.AES, "aes256k": cephx.AES256K} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				v := vault{network: stacktest.NewNetwork(0), keys: keyringOf(t, keyType, "client.alice", "client.bob")}
				v.node = start(t, v.network, hostA, messenger.Options{
					Name: "osd.1", Handler: echo, Policy: delivery(messenger.Lossless),
					Security: messenger.Security{Keyring: v.keys, ListenModes: modes},
				})
				test(t, v)
			})
		})
	}
}

func (v vault) alice(modes ...messenger.Mode) messenger.Options {
	return messenger.Options{Name: "client.alice", Security: messenger.Security{Keyring: v.keys, DialModes: modes}}
}

// wantRefused checks that one handshake was refused, counted and logged.
func (v vault) wantRefused(conns int64, words ...string) {
	v.t.Helper()
	v.wantCounts(map[string]int64{"msgr_auth_failures": 1, "msgr_failed_handshakes": 1, "msgr_created_connections": conns})
	if got := v.logged(append(words, "handshake failed", "peer=10.0.0.")...); got != 1 {
		v.t.Errorf("%d lines with %q, want 1, in:\n%s", got, words, &v.log)
	}
}

func (v vault) rawSocket() stack.Socket {
	v.t.Helper()
	host := v.network.Host(hostC)
	v.t.Cleanup(func() { host.Close() })
	socket, err := host.Dial(v.t.Context(), v.addr)
	if err != nil {
		v.t.Fatal(err)
	}
	return socket
}

// A wiretap is a hop in front of the vault. It records what the dialer sends.
type wiretap struct {
	addr string
	mu   sync.Mutex
	seen []byte
}

// tap relays one socket. change may alter each piece that the dialer sends.
func (v vault) tap(change func([]byte) []byte) *wiretap {
	host := v.network.Host(hostC)
	l, err := host.Listen(v.t.Context(), hostC+":1")
	if err != nil {
		v.t.Fatal(err)
	}
	w := &wiretap{addr: l.Addr().String()}
	var wg sync.WaitGroup
	v.t.Cleanup(func() { host.Close(); wg.Wait() })
	wg.Go(func() {
		near, err := l.Accept()
		if l.Close(); err != nil {
			return
		}
		far, err := host.Dial(context.Background(), v.addr)
		if err != nil {
			return
		}
		defer far.Close()
		wg.Go(func() { _, _ = io.Copy(near, far); near.Close() })
		for piece := make([]byte, 4096); ; {
			n, err := near.Read(piece)
			w.mu.Lock()
			w.seen = append(w.seen, piece[:n]...)
			w.mu.Unlock()
			if _, writeErr := far.Write(change(piece[:n])); err != nil || writeErr != nil {
				return
			}
		}
	})
	return w
}

func (w *wiretap) recording() []byte {
	w.mu.Lock()
	defer w.mu.Unlock()
	return bytes.Clone(w.seen)
}

func callThrough(t *testing.T, from *node, addr, text string) *messenger.Conn {
	t.Helper()
	c, err := from.Dial(t.Context(), addr)
	if err != nil {
		t.Fatal(err)
	}
	wantEchoed(t, c, text)
	return c
}

func wantEchoed(t *testing.T, c *messenger.Conn, text string) {
	t.Helper()
	reply, err := c.Call(t.Context(), &messenger.Message{Front: []byte(text)})
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Release()
	if string(reply.Front) != text {
		t.Errorf("got %q, want %q", reply.Front, text)
	}
}

func TestKeyringNamesThePeerAndHidesTheTraffic(t *testing.T) {
	withVault(t, nil, func(t *testing.T, v vault) {
		tap, alice := v.tap(bytes.Clone), start(t, v.network, hostB, v.alice())
		callThrough(t, alice, tap.addr, "confidential")
		if got := v.accepted(0).Peer().Entity; got != "client.alice" {
			t.Errorf("the peer is %q, want client.alice", got)
		}
		if bytes.Contains(tap.recording(), []byte("confidential")) {
			t.Error("the message crossed the wire in the clear")
		}

		dump, err := json.Marshal([]any{v.Dump(), alice.Dump()})
		if err != nil {
			t.Fatal(err)
		}
		shown := fmt.Sprintf("%s %s %s %+v %#v", dump, &v.log, tap.recording(), v.alice(), v.alice())
		key, _ := v.keys.Key("client.alice")
		raw, _ := base64.StdEncoding.DecodeString(key)
		secret := raw[len(raw)-16:]
		for _, form := range []string{key, string(secret), hex.EncodeToString(secret), strings.Trim(fmt.Sprintf("%d", secret), "[]")} {
			if strings.Contains(shown, form) {
				t.Errorf("the key shows as %q", form)
			}
		}
	})
}

func TestBadCredentialsAreRefusedCountedAndLogged(t *testing.T) {
	stranger := func(name string) func(vault) messenger.Options {
		return func(v vault) messenger.Options {
			return messenger.Options{Name: name, Security: messenger.Security{Keyring: keyringOf(v.t, cephx.AES, name)}}
		}
	}
	for name, tt := range map[string]struct {
		options      func(vault) messenger.Options
		told, logged string
	}{
		"no key":            {func(vault) messenger.Options { return messenger.Options{} }, "give a keyring", "no key"},
		"a wrong key":       {stranger("client.alice"), "another key", "wrong key"},
		"an unknown entity": {stranger("client.eve"), "does not know", `unknown entity: \"client.eve\"`},
		"a hostile name":    {func(v vault) messenger.Options { return hostileName(v.t) }, "does not know", `client.\\x1b`},
		"no encryption":     {func(v vault) messenger.Options { return v.alice(messenger.ModeCRC) }, "allows [secure]", "mode refused"},
	} {
		t.Run(name, func(t *testing.T) {
			withVault(t, nil, func(t *testing.T, v vault) {
				dialer := start(t, v.network, hostB, tt.options(v))
				if _, err := dialer.Dial(t.Context(), v.addr); err == nil || !strings.Contains(err.Error(), tt.told) {
					t.Errorf("Dial: %v, want %q", err, tt.told)
				}
				dialer.wantCounts(map[string]int64{"msgr_auth_failures": 1})
				v.wantRefused(0, tt.logged)
			})
		})
	}
}

func hostileName(t testing.TB) messenger.Options {
	const name = "client.\x1b"
	key, _ := keyringOf(t, cephx.AES, "client.eve").Key("client.eve")
	keys, err := cephx.ParseKeyring([]byte("[" + name + "]\nkey = " + key))
	if err != nil {
		t.Fatal(err)
	}
	return messenger.Options{Name: name, Security: messenger.Security{Keyring: keys}}
}

func TestDialerWithAKeyringRefusesAnOpenListener(t *testing.T) {
	withVault(t, nil, func(t *testing.T, v vault) {
		open := start(t, v.network, hostC, messenger.Options{})
		if _, err := start(t, v.network, hostB, v.alice()).Dial(t.Context(), open.addr); err == nil || !strings.Contains(err.Error(), "not cephx") {
			t.Errorf("Dial: %v, want a refusal to go without cephx", err)
		}
	})
}

func TestOnlyAnOpenListenerOffLoopbackWarns(t *testing.T) {
	withVault(t, nil, func(t *testing.T, v vault) {
		optional := v.alice()
		optional.Security.ListenAuth = []messenger.Auth{messenger.AuthCephx, messenger.AuthNone}
		for n, want := range map[*node]int{
			v.node: 0,
			start(t, v.network, "127.0.0.1", messenger.Options{}): 0,
			start(t, v.network, hostB, messenger.Options{}):       1,
			start(t, v.network, hostC, optional):                  1,
		} {
			if got := n.logged("WARN", "without authentication"); got != want {
				t.Errorf("%s: %d warnings, want %d", n.addr, got, want)
			}
		}
	})
}

func TestReplayedHandshakeIsRefused(t *testing.T) {
	withVault(t, nil, func(t *testing.T, v vault) {
		tap := v.tap(bytes.Clone)
		callThrough(t, start(t, v.network, hostB, v.alice()), tap.addr, "pay")
		if _, err := v.rawSocket().Write(tap.recording()); err != nil {
			t.Fatal(err)
		}
		v.wantRefused(1, "replays a recorded handshake")
		v.wantCounts(map[string]int64{"msgr_recv_messages": 1})
	})
}

func TestChangedListOfModesIsRefused(t *testing.T) {
	both := []messenger.Mode{messenger.ModeSecure, messenger.ModeCRC}
	withVault(t, both, func(t *testing.T, v vault) {
		tap := v.tap(func(piece []byte) []byte {
			var changed bytes.Buffer
			format := msgr2.Format{Revision1: true}
			tag, payload, _ := msgr2.NewFramer(bytes.NewBuffer(piece), format, nil).ReadFrame(len(piece))
			if tag != msgr2.TagAuthRequest {
				return piece
			}
			const firstMode = 8
			payload[firstMode] = byte(handshake.ModeCRC)
			if err := msgr2.NewFramer(&changed, format, nil).WriteFrame(tag, payload); err != nil {
				t.Error(err)
			}
			return changed.Bytes()
		})
		v.network.Delay(hostA, hostC, time.Millisecond) // so that the request reaches the tap as a piece of its own
		alice := start(t, v.network, hostB, v.alice(both...))
		if _, err := alice.Dial(t.Context(), tap.addr); err == nil || !strings.Contains(err.Error(), "bad signature") {
			t.Errorf("Dial: %v, want a bad signature", err)
		}
		time.Sleep(time.Second)
		v.wantRefused(0, "bad signature")
	})
}

func TestFlippedBitNeverReachesTheHandler(t *testing.T) {
	withVault(t, nil, func(t *testing.T, v vault) {
		c := callThrough(t, start(t, v.network, hostB, v.alice()), v.addr, "first")
		synctest.Wait()
		v.network.CorruptAfter(hostB, hostA, 500)
		wantEchoed(t, c, strings.Repeat("sent again, whole ", 100))
		v.wantCounts(map[string]int64{"msgr_checksum_errors": 1, "msgr_reconnects": 1, "msgr_recv_messages": 2})
		if got := v.logged("WARN", "damaged", "peer="+hostB); got != 1 {
			t.Errorf("%d lines about the damage, want 1, in:\n%s", got, &v.log)
		}
	})
}

// In crc mode a session's cookies can be read off the wire, so bob has all that alice has but her key.
func TestAnotherEntitysSessionCannotBeTaken(t *testing.T) {
	for _, tag := range []msgr2.Tag{msgr2.TagSessionReconnect, msgr2.TagClientIdent} {
		withVault(t, []messenger.Mode{messenger.ModeCRC}, func(t *testing.T, v vault) {
			tap := v.tap(bytes.Clone)
			c := callThrough(t, start(t, v.network, hostB, v.alice(messenger.ModeCRC)), tap.addr, "first")
			id := clientIdentIn(t, tap.recording())
			id.GlobalSeq++
			request := id.Encode(tag)
			if tag == msgr2.TagSessionReconnect {
				request = (&msgr2.Reconnect{Addr: id.Addr, ClientCookie: id.Cookie, GlobalSeq: id.GlobalSeq, ConnectSeq: 1}).Encode()
			}

			bob, err := handshake.New(handshake.Config{Entity: "client.bob", Keyring: v.keys, ClientModes: []handshake.Mode{handshake.ModeCRC}})
			if err != nil {
				t.Fatal(err)
			}
			shaken, err := bob.Dial(v.rawSocket(), denc.Addr{})
			if err != nil {
				t.Fatal(err)
			}
			if err := shaken.Framer.WriteFrame(tag, request); err != nil {
				t.Fatal(err)
			}
			v.wantRefused(1, "another entity", "client.bob", "client.alice")
			wantEchoed(t, c, "still alice's")
			v.wantCounts(map[string]int64{"msgr_faults": 0, "msgr_reconnects": 0})
		})
	}
}

func TestSessionThatWeDialledIsKeptForThePeerThatAnswered(t *testing.T) {
	for _, thief := range []string{"osd.3", "mds.2", "no key"} {
		synctest.Test(t, func(t *testing.T) {
			network, keys := stacktest.NewNetwork(0), keyringOf(t, cephx.AES, "osd.1", "osd.2", "osd.3", "mds.2")
			as := func(name string) messenger.Options {
				return messenger.Options{Name: name, Handler: echo, Policy: delivery(messenger.LosslessPeer), Security: messenger.Security{
					Keyring: keys, ListenAuth: []messenger.Auth{messenger.AuthCephx, messenger.AuthNone},
				}}
			}
			one, two := start(t, network, hostA, as("osd.1")), start(t, network, hostB, as("osd.2"))
			c := one.dial(two)
			options := as(thief)
			if thief == "no key" {
				options.Name, options.Security = "osd.2", messenger.Security{}
			}
			options.Advertise = two.addr
			if _, err := start(t, network, hostC, options).Dial(t.Context(), one.addr); err == nil {
				t.Fatalf("%s took the place of osd.2", thief)
			}
			if one.count("msgr_auth_failures") == 0 || one.logged("another entity", "osd.2") == 0 {
				t.Errorf("%s was not counted and logged:\n%s", thief, &one.log)
			}
			wantEchoed(t, c, "still with osd.2")

			crash(network, two, hostB, hostA)
			start(t, network, hostB, as("osd.2")).dial(one)
		})
	}
}

func TestSessionBegunWithCephxNeverResumesWithout(t *testing.T) {
	withVault(t, nil, func(t *testing.T, v vault) {
		options := v.alice()
		options.Policy, options.Security.DialAuth = delivery(messenger.Lossless), []messenger.Auth{messenger.AuthCephx, messenger.AuthNone}
		alice := start(t, v.network, hostB, options)
		callThrough(t, alice, v.addr, "first")
		crash(v.network, v.node, hostA, hostB)

		host := v.network.Host(hostA)
		defer host.Close()
		l, err := host.Listen(t.Context(), v.addr)
		if err != nil {
			t.Fatal(err)
		}
		socket, err := l.Accept()
		if err != nil {
			t.Fatal(err)
		}
		impostor, err := handshake.New(handshake.Config{})
		if err != nil {
			t.Fatal(err)
		}
		shaken, err := impostor.Accept(socket)
		if err != nil {
			t.Fatal(err)
		}
		if tag, _, err := shaken.Framer.ReadFrame(1000); err == nil {
			t.Errorf("a listener without the key got a frame with tag %d", tag)
		}
		alice.wantCounts(map[string]int64{"msgr_auth_failures": 1})
	})
}

func clientIdentIn(t *testing.T, recording []byte) msgr2.Ident {
	t.Helper()
	const bannerSize = 26
	framer := msgr2.NewFramer(bytes.NewBuffer(recording[bannerSize:]), msgr2.Format{Revision1: true}, nil)
	for {
		tag, payload, err := framer.ReadFrame(len(recording))
		if err != nil {
			t.Fatal(err)
		}
		if tag == msgr2.TagClientIdent {
			id, err := msgr2.ParseIdent(tag, payload, msgr2.Format{})
			if err != nil {
				t.Fatal(err)
			}
			return id
		}
	}
}
