package handshake

import (
	"bytes"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"go.uber.org/goleak"

	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/stack"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A testSocket reads from r and records what is written.
type testSocket struct {
	stack.Socket
	r       io.Reader
	written bytes.Buffer
	send    func([]byte) // if set, gets a copy of each write
}

func (s *testSocket) Read(p []byte) (int, error) { return s.r.Read(p) }
func (s *testSocket) RemoteAddr() net.Addr       { return &net.UnixAddr{} }

func (s *testSocket) Write(p []byte) (int, error) {
	if s.send != nil {
		s.send(bytes.Clone(p))
	}
	return s.written.Write(p)
}

// A line is one direction of a connection. Closing it is the end of the stream.
type line struct {
	writes chan []byte
	rest   []byte
}

func (l *line) Read(p []byte) (int, error) {
	if len(l.rest) == 0 {
		var open bool
		if l.rest, open = <-l.writes; !open {
			return 0, io.EOF
		}
	}
	n := copy(p, l.rest)
	l.rest = l.rest[n:]
	return n, nil
}

// An end is one side of a handshake under test.
type end struct {
	*Handshaker
	change func(write int, p []byte) []byte // tampers with what this end sends

	socket testSocket
	result *Result
	err    error
}

func newEnd(t testing.TB, c Config) *end {
	t.Helper()
	h, err := New(c)
	if err != nil {
		t.Fatal(err)
	}
	return &end{Handshaker: h}
}

func (e *end) run(in, out *line, shake func(stack.Socket) (*Result, error)) {
	defer close(out.writes)
	write := 0
	e.socket = testSocket{r: in, send: func(p []byte) {
		if e.change != nil {
			p = e.change(write, p)
		}
		write++
		out.writes <- p
	}}
	e.result, e.err = shake(&e.socket)
}

func (e *end) dial(s stack.Socket) (*Result, error) {
	return e.Dial(s, denc.Addr{Kind: denc.AddrV2, Nonce: 5})
}

func shake(dialer, listener *end) {
	up, down := &line{writes: make(chan []byte, 16)}, &line{writes: make(chan []byte, 16)}
	var wg sync.WaitGroup
	wg.Go(func() { listener.run(up, down, listener.Accept) })
	dialer.run(down, up, dialer.dial)
	wg.Wait()
}

func newKeyring(t testing.TB, keyType cephx.KeyType, entities ...string) *cephx.Keyring {
	t.Helper()
	k := new(cephx.Keyring)
	for _, entity := range entities {
		if err := k.Generate(entity, keyType); err != nil {
			t.Fatal(err)
		}
	}
	return k
}

func wantRefusal(t *testing.T, who string, err error, kind Kind, text string) {
	t.Helper()
	if got, ok := errors.AsType[*Error](err); !ok || got.Kind != kind || !strings.Contains(err.Error(), text) {
		t.Errorf("%s: got %v, want %q with %q", who, err, kind, text)
	}
}

func TestAgreement(t *testing.T) {
	aes, aes256k := newKeyring(t, cephx.AES, "client.admin", "mon."), newKeyring(t, cephx.AES256K, "client.admin")
	either, crcFirst := []Method{MethodCephx, MethodNone}, []Mode{ModeCRC, ModeSecure}
	for name, tt := range map[string]struct {
		dialer, listener Config
		entity           string
		mode             Mode
	}{
		"no keyring":              {Config{}, Config{}, "", ModeCRC},
		"aes":                     {Config{Keyring: aes}, Config{Keyring: aes, Entity: "osd.1"}, "client.admin", ModeSecure},
		"aes256k":                 {Config{Keyring: aes256k}, Config{Keyring: aes256k}, "client.admin", ModeSecure},
		"msgr2.0":                 {Config{Revision0: true}, Config{}, "", ModeCRC},
		"msgr2.0, secure":         {Config{Keyring: aes}, Config{Keyring: aes, Revision0: true}, "client.admin", ModeSecure},
		"monitors share a key":    {Config{Keyring: aes, Entity: "mon.b"}, Config{Keyring: aes}, "mon.", ModeSecure},
		"the dialer's order wins": {Config{Keyring: aes, ClientModes: crcFirst}, Config{Keyring: aes, ServerModes: []Mode{ModeSecure, ModeCRC}}, "client.admin", ModeCRC},
		"not a Ceph monitor":      {Config{Keyring: aes, MonitorModes: crcFirst}, Config{Keyring: aes, Entity: "mon.a", ServerModes: crcFirst}, "client.admin", ModeSecure},
		"the listener insists":    {Config{Keyring: aes, ClientModes: crcFirst}, Config{Keyring: aes}, "client.admin", ModeSecure},
		"an allowed fallback":     {Config{Keyring: aes, ClientMethods: either}, Config{}, "", ModeCRC},
		"a listener for both":     {Config{}, Config{Keyring: aes, ServerMethods: either}, "", ModeCRC},
	} {
		t.Run(name, func(t *testing.T) {
			dialer, listener := newEnd(t, tt.dialer), newEnd(t, tt.listener)
			shake(dialer, listener)
			if dialer.err != nil || listener.err != nil {
				t.Fatalf("dialer: %v; listener: %v", dialer.err, listener.err)
			}
			d, l := dialer.result, listener.result
			revision1 := !tt.dialer.Revision0 && !tt.listener.Revision0
			for _, r := range []*Result{d, l} {
				if r.Mode != tt.mode || r.Revision1 != revision1 || !r.Extended || r.GlobalID != dialer.ownID {
					t.Errorf("got %+v, want %v, revision 1 = %v, extended, global id %d", r, tt.mode, revision1, dialer.ownID)
				}
			}
			if l.Entity != tt.entity || d.Entity != "" || l.SeenAs.Nonce != 5 || l.PeerType != dialer.ownType || d.PeerType != listener.ownType {
				t.Errorf("dialer has %+v and listener %+v, want entity %q at the listener", d, l, tt.entity)
			}
			if d.Confirm(); !dialer.RenewAt().IsZero() {
				t.Error("kept a ticket from a listener that is no Ceph monitor")
			}

			var wire bytes.Buffer
			dialer.socket.send, listener.socket.r = func(p []byte) { wire.Write(p) }, &wire
			if err := d.Framer.WriteFrame(msgr2.TagAck, []byte("in the clear")); err != nil {
				t.Fatal(err)
			}
			if got := strings.Contains(wire.String(), "in the clear"); got != (tt.mode == ModeCRC) {
				t.Errorf("readable on the wire = %v in mode %v", got, tt.mode)
			}
			if _, got, err := l.Framer.ReadFrame(100); string(got) != "in the clear" {
				t.Errorf("the next frame: %q, %v", got, err)
			}
		})
	}
}

func TestRefusals(t *testing.T) {
	ours, theirs := newKeyring(t, cephx.AES, "client.admin"), newKeyring(t, cephx.AES, "client.admin", "client.x")
	type refused struct {
		kind Kind
		text string
	}
	for name, tt := range map[string]struct {
		dialer, listener     Config
		atDialer, atListener refused
	}{
		"no key":          {Config{}, Config{Keyring: ours}, refused{MethodRefused, "give a keyring"}, refused{MethodRefused, "offered none"}},
		"no downgrade":    {Config{Keyring: ours}, Config{}, refused{MethodRefused, "not cephx"}, refused{MethodRefused, "give this listener a keyring"}},
		"a wrong key":     {Config{Keyring: theirs}, Config{Keyring: ours}, refused{WrongKey, "same key"}, refused{WrongKey, `"client.admin"`}},
		"an unknown name": {Config{Keyring: theirs, Entity: "client.x"}, Config{Keyring: ours}, refused{WrongKey, "does not know"}, refused{UnknownEntity, `"client.x"`}},
		"checksums only": {Config{Keyring: ours, ClientModes: []Mode{ModeCRC}}, Config{Keyring: ours},
			refused{ModeRefused, "allows [secure]"}, refused{ModeRefused, "offered modes [crc]"}},
	} {
		dialer, listener := newEnd(t, tt.dialer), newEnd(t, tt.listener)
		shake(dialer, listener)
		wantRefusal(t, name+", dialer", dialer.err, tt.atDialer.kind, tt.atDialer.text)
		wantRefusal(t, name+", listener", listener.err, tt.atListener.kind, tt.atListener.text)
	}
}

func TestDialerWithoutItsOwnKeySaysSo(t *testing.T) {
	keys := newKeyring(t, cephx.AES, "client.other")
	dialer := newEnd(t, Config{Keyring: keys})
	shake(dialer, newEnd(t, Config{Keyring: keys}))
	wantRefusal(t, "dialer", dialer.err, MethodRefused, `no key for "client.admin"`)
}

func TestClientKeyCannotClaimToBeADaemon(t *testing.T) {
	c := Config{Keyring: newKeyring(t, cephx.AES, "client.admin")}
	dialer, listener := newEnd(t, c), newEnd(t, c)
	dialer.ownType = denc.TypeOSD
	shake(dialer, listener)
	wantRefusal(t, "listener", listener.err, WrongKey, "claims to be of type osd")
}

func TestBadConfig(t *testing.T) {
	keys := newKeyring(t, cephx.AES)
	for want, c := range map[string]Config{
		"cephx needs a keyring":   {ServerMethods: []Method{MethodCephx}},
		"secure mode needs cephx": {ClientModes: []Mode{ModeSecure}},
		"method 3 is neither":     {ClientMethods: []Method{3}},
		"mode 3 is neither":       {ServerModes: []Mode{3}},
		"is not TYPE.ID":          {Entity: "admin"},
		"cannot authenticate as":  {Type: denc.TypeOSD, Entity: "client.a", Keyring: keys},
	} {
		if _, err := New(c); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestReplayIsRefusedInBothRoles(t *testing.T) {
	for _, keyType := range []cephx.KeyType{cephx.AES, cephx.AES256K} {
		c := Config{Keyring: newKeyring(t, keyType, "client.admin")}
		dialer, listener := newEnd(t, c), newEnd(t, c)
		shake(dialer, listener)
		_, err := listener.Accept(&testSocket{r: &dialer.socket.written})
		wantRefusal(t, "listener", err, WrongKey, "replays")

		var last []byte
		_, err = dialer.dial(&testSocket{r: &listener.socket.written, send: func(p []byte) { last = p }})
		wantRefusal(t, "dialer", err, BadSignature, "replayed")
		if strings.Trim(string(last), "\x00") != "" {
			t.Errorf("the dialer ended with %x; it must encrypt nothing under a replayed secret", last)
		}
	}
}

// TestAnyChangeIsNoticed flips a bit of each byte in turn, and mends the frame's
// checksums, so that only cephx stands in the way.
func TestAnyChangeIsNoticed(t *testing.T) {
	both := []Mode{ModeSecure, ModeCRC}
	for _, keyType := range []cephx.KeyType{cephx.AES, cephx.AES256K} {
		c := Config{Keyring: newKeyring(t, keyType, "client.admin"), ClientModes: both, ServerModes: both}
		for side := range 2 {
			for target, reached := 0, true; reached; target++ {
				ends := []*end{newEnd(t, c), newEnd(t, c)}
				at := target
				ends[side].change = func(write int, p []byte) []byte {
					flip := func(p []byte) []byte {
						if 0 <= at && at < len(p) {
							p[at] ^= 2
						}
						at -= len(p)
						return p
					}
					if write == 0 { // the banner's length aside, which would only stall
						flip(p[len(p)-featuresSize:])
						return p
					}
					if tag, payload, err := newFramer(bytes.NewBuffer(p)).ReadFrame(1000); err == nil {
						return frame(tag, flip(payload))
					}
					return flip(p)
				}
				shake(ends[0], ends[1])
				reached = at < 0
				if accepted := ends[1].err == nil; accepted == reached {
					t.Fatalf("key type %d, side %d, byte %d: changed = %v, but the listener returned %v", keyType, side, target, reached, ends[1].err)
				}
			}
		}
	}
}

func newFramer(rw io.ReadWriter) *msgr2.Framer {
	return msgr2.NewFramer(rw, msgr2.Format{Revision1: true}, nil)
}

func frame(tag msgr2.Tag, payload []byte) []byte {
	var b bytes.Buffer
	if err := newFramer(&b).WriteFrame(tag, payload); err != nil {
		panic(err)
	}
	return b.Bytes()
}

const banner = bannerMagic + "\x10\x00" + "\x01\x00\x00\x00\x00\x00\x00\x40" + "\x00\x00\x00\x00\x00\x00\x00\x00"

// waiting fails the test when read: a real peer would now wait for an answer.
type waiting struct{ *testing.T }

func (w waiting) Read([]byte) (int, error) {
	w.Error("waited for bytes that were not needed")
	return 0, io.EOF
}

func TestForeignPeerIsNamedAtOnce(t *testing.T) {
	e := newEnd(t, Config{})
	for sent, want := range map[string]string{
		"GET / HTTP/1.0\r\n\r\n":       "HTTP;",
		"HTTP/1.1 400":                 "HTTP;",
		"PRI * HTTP/2.0\r\n":           "gRPC",
		"\x16\x03\x01":                 "TLS",
		"SSH-2.0-x\r\n":                "SSH",
		"ceph v027":                    "msgr1",
		"0000:00000011:":               "Ceph's RDMA",
		"ce01:00000011:":               "Ceph's RDMA",
		"msgr-rdma: no":                "the RDMA stack",
		"msgr-rt\x01":                  "ms_routers",
		"\x1b":                         `began with "\x1b"`,
		banner[:18] + "\x02234567\x00": "requires msgr2 features",
	} {
		for _, shake := range []func(stack.Socket) (*Result, error){e.Accept, e.dial} {
			for _, r := range []io.Reader{strings.NewReader(sent), iotest.OneByteReader(strings.NewReader(sent))} {
				_, err := shake(&testSocket{r: io.MultiReader(r, waiting{t})})
				wantRefusal(t, sent, err, ForeignProtocol, want)
			}
		}
	}
}

func TestOnlySilenceIsEOF(t *testing.T) {
	dialer, listener := newEnd(t, Config{}), newEnd(t, Config{})
	shake(dialer, listener)
	sent := dialer.socket.written.Bytes()
	for n := range sent {
		want := io.ErrUnexpectedEOF
		if n == 0 {
			want = io.EOF
		}
		if _, err := listener.Accept(&testSocket{r: bytes.NewReader(sent[:n])}); !errors.Is(err, want) {
			t.Fatalf("after %d bytes: %v, want %v", n, err, want)
		}
	}
}

func TestStrangerGetsLittle(t *testing.T) {
	e := newEnd(t, Config{})
	greeting := banner + string(frame(msgr2.TagHello, denc.AppendAddr([]byte{denc.TypeClient}, denc.Addr{})))
	accept := func(sent string) error {
		_, err := e.Accept(&testSocket{r: io.MultiReader(strings.NewReader(greeting+sent), waiting{t})})
		return err
	}
	wantRefusal(t, "a large frame", accept(string(frame(msgr2.TagAuthRequest, make([]byte, listenerFrameLimit+1))[:32])), Malformed, "over the limit")
	wantRefusal(t, "endless requests", accept(strings.Repeat(string(frame(msgr2.TagAuthRequest, make([]byte, 12))), maxRequests)), MethodRefused, "method 0")
	wantRefusal(t, "a skipped step", accept(string(frame(msgr2.TagClientIdent, nil))), Malformed, "tag 8")
}

// FuzzHandshake plays a script of (tag, blob) in well-formed frames, or raw bytes, to both roles.
func FuzzHandshake(f *testing.F) {
	keyed := Config{Keyring: newKeyring(f, cephx.AES, "client.admin"), ClientModes: []Mode{ModeCRC}, ServerModes: []Mode{ModeCRC, ModeSecure}}
	for _, c := range []Config{{}, keyed} {
		dialer, listener := newEnd(f, c), newEnd(f, c)
		shake(dialer, listener)
		for _, sent := range []*bytes.Buffer{&dialer.socket.written, &listener.socket.written} {
			f.Add(bytes.Clone(sent.Bytes()), true)
			sent.Next(bannerSize)
			var script []byte
			for sent.Len() > 0 {
				tag, payload, err := newFramer(sent).ReadFrame(1000)
				if err != nil {
					f.Fatal(err)
				}
				script = denc.AppendBlob(append(script, byte(tag)), payload)
			}
			f.Add(script, false)
		}
	}
	open, locked := newEnd(f, Config{}), newEnd(f, keyed)
	f.Fuzz(func(t *testing.T, sent []byte, raw bool) {
		if d := denc.NewDecoder(sent); !raw {
			for sent = []byte(banner); d.Len() > 0; {
				sent = append(sent, frame(msgr2.Tag(d.U8()), d.Blob())...)
			}
		}
		for i, shake := range []func(stack.Socket) (*Result, error){locked.Accept, locked.dial, open.Accept, open.dial} {
			_, err := shake(&testSocket{r: bytes.NewReader(sent)})
			if err == nil && i < 2 {
				t.Error("a script passed cephx")
			}
			if err != nil && (len(err.Error()) > 1500 || strings.ContainsFunc(err.Error(), func(r rune) bool { return r < ' ' })) {
				t.Errorf("an error unfit for a log: %q", err)
			}
		}
	})
}

func (*testSocket) Status() stack.Status { return stack.Status{} }
