package messenger_test

import (
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/messenger/internal/handshake"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

// A rawPeer sends whatever frames a test wants, and keeps no rule.
type rawPeer struct {
	t      *testing.T
	socket stack.Socket
	framer *msgr2.Framer
	format msgr2.Format
}

func shakeHands(t *testing.T, network *stacktest.Network, server *node) *rawPeer {
	t.Helper()
	return shakeHandsAs(t, network, server, false)
}

func shakeHandsAs(t *testing.T, network *stacktest.Network, server *node, windows bool) *rawPeer {
	t.Helper()
	host := network.Host(hostC)
	t.Cleanup(func() { host.Close() })
	socket, err := host.Dial(t.Context(), server.addr)
	if err != nil {
		t.Fatal(err)
	}
	shaker, err := handshake.New(handshake.Config{Entity: "client.raw", Windows: windows})
	if err != nil {
		t.Fatal(err)
	}
	shaken, err := shaker.Dial(socket, denc.Addr{Kind: denc.AddrV2})
	if err != nil {
		t.Fatal(err)
	}
	return &rawPeer{t, socket, shaken.Framer, shaken.Format}
}

func rawIdent() *msgr2.Ident {
	return &msgr2.Ident{Addr: denc.Addr{Kind: denc.AddrAny, Nonce: 1}, Supported: msgr2.SupportedFeatures, GlobalSeq: 10, Cookie: 5}
}

func (p *rawPeer) ask(tag msgr2.Tag, payload []byte) (msgr2.Tag, []byte) {
	p.t.Helper()
	if err := p.framer.WriteFrame(tag, payload); err != nil {
		p.t.Fatal(err)
	}
	tag, payload, err := p.framer.ReadFrame(4096)
	if err != nil {
		p.t.Fatal(err)
	}
	return tag, payload
}

// open starts a session, and returns the server's cookie.
func (p *rawPeer) open() uint64 {
	p.t.Helper()
	own := rawIdent()
	if p.format.Windows {
		own.Terms = msgr2.Terms{MaxMessage: 1 << 20, Window: 64 << 10}
	}
	tag, payload := p.ask(msgr2.TagClientIdent, own.Encode(msgr2.TagClientIdent))
	id, err := msgr2.ParseIdent(tag, payload, p.format)
	if err != nil {
		p.t.Fatal(err)
	}
	return id.Cookie
}

func (p *rawPeer) send(header msgr2.Header, m *messenger.Message) error {
	var out msgr2.Output
	p.framer.Encoder.Message(&out, &header, &msgr2.Body{Front: stack.Borrow(m.Front), Data: m.Data})
	_, err := p.socket.WriteBuffers(out.Unwritten())
	return err
}

func TestDuplicatesAreDroppedAndCounted(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		seen := &sequence{t: t}
		server := start(t, network, hostA, messenger.Options{Policy: policy(lossless), Handler: seen.handle})
		peer := shakeHands(t, network, server)
		peer.open()
		for _, seq := range []uint64{0, 1, 2, 1, 2, 3, 3} {
			if err := peer.send(msgr2.Header{Seq: seq}, numbered(seq, 10)); err != nil {
				t.Fatal(err)
			}
		}
		settle()
		seen.want(3)
		server.wantCounts(map[string]int64{"msgr_duplicate_messages": 4, "msgr_recv_messages": 3})
	})
}

func TestPeerThatWritesAndNeverReadsCannotGrowOurQueue(t *testing.T) {
	const limit = 64 << 10
	for name, provoke := range map[string]func(p *rawPeer, n uint64) error{
		"keepalives": func(p *rawPeer, n uint64) error {
			return p.framer.WriteFrame(msgr2.TagKeepalive, msgr2.AppendNumbers(nil, n))
		},
		"requests, with acks for replies that it never read": func(p *rawPeer, n uint64) error {
			return p.send(msgr2.Header{Seq: n, AckSeq: 1 << 60}, numbered(n, 1000))
		},
	} {
		simulate(t, func(t *testing.T, network *stacktest.Network) {
			server := start(t, network, hostA, messenger.Options{Handler: echo, Policy: policy(messenger.Policy{Delivery: messenger.Lossless, SendBytes: limit, RecvBytes: limit})})
			peer := shakeHands(t, network, server)
			peer.open()
			if err := peer.socket.SetDeadline(time.Now().Add(20 * time.Second)); err != nil {
				t.Fatal(err)
			}
			for n := uint64(1); n < 10000 && provoke(peer, n) == nil; n++ {
				time.Sleep(time.Microsecond)
			}
			if got := server.accepted(0).Dump().QueuedBytes; got == 0 || got > 4*limit {
				t.Errorf("%s: %d bytes queued, want some, and at most %d", name, got, 4*limit)
			}
		})
	}
}

func TestDribblingIsNoProgress(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		server := start(t, network, hostA, messenger.Options{})
		peer := shakeHands(t, network, server)
		peer.open()
		var out msgr2.Output
		peer.framer.Encoder.Message(&out, &msgr2.Header{Seq: 1}, &msgr2.Body{Front: stack.Borrow(make([]byte, 1<<20))})
		wire, began := out.Unwritten().AppendTo(nil), time.Now()
		for err := error(nil); err == nil && time.Since(began) < time.Minute; wire = wire[100:] {
			_, err = peer.socket.Write(wire[:100])
			time.Sleep(time.Second)
		}
		if took := time.Since(began); took > 35*time.Second {
			t.Errorf("the peer held its budget for %v, want the StallTimeout of 30 s", took)
		}
		server.wantAtRest()
	})
}

func TestAnswersToReconnect(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		server := start(t, network, hostA, messenger.Options{Policy: policy(lossless)})
		id, cookie := rawIdent(), shakeHands(t, network, server).open()
		for _, tt := range []struct {
			name                                  string
			client, server, globalSeq, connectSeq uint64
			want                                  msgr2.Tag
		}{
			{"another client cookie", 6, cookie, 11, 1, msgr2.TagSessionReset},
			{"another server cookie", 5, cookie + 1, 11, 1, msgr2.TagSessionReset},
			{"an older socket", 5, cookie, 9, 1, msgr2.TagSessionRetryGlobal},
			{"a good request", 5, cookie, 11, 3, msgr2.TagSessionReconnectOK},
			{"an older attempt", 5, cookie, 12, 2, msgr2.TagSessionRetry},
		} {
			request := msgr2.Reconnect{Addr: id.Addr, ClientCookie: tt.client, ServerCookie: tt.server, GlobalSeq: tt.globalSeq, ConnectSeq: tt.connectSeq}
			if got, _ := shakeHands(t, network, server).ask(msgr2.TagSessionReconnect, request.Encode()); got != tt.want {
				t.Errorf("%s: tag %d, want %d", tt.name, got, tt.want)
			}
		}
		id.Supported = 0
		if got, _ := shakeHands(t, network, server).ask(msgr2.TagClientIdent, id.Encode(msgr2.TagClientIdent)); got != msgr2.TagIdentMissingFeatures {
			t.Errorf("no features: tag %d, want IDENT_MISSING_FEATURES", got)
		}
		server.wantCounts(map[string]int64{"msgr_created_connections": 1, "msgr_reconnects": 1})
	})
}

// FuzzSession sends well-framed nonsense after authentication: each record of
// the input is a tag, a length and a payload.
func FuzzSession(f *testing.F) {
	record := func(tag msgr2.Tag, payload []byte) []byte {
		return append([]byte{byte(tag), byte(len(payload))}, payload...)
	}
	ident := record(msgr2.TagClientIdent, rawIdent().Encode(msgr2.TagClientIdent))
	f.Add(record(msgr2.TagSessionReconnect, (&msgr2.Reconnect{}).Encode()))
	for _, next := range [][]byte{
		record(msgr2.TagMessage, append([]byte{1}, make([]byte, 40)...)), record(msgr2.TagAck, make([]byte, 8)),
		record(msgr2.TagKeepalive, nil), record(msgr2.TagGoodbye, make([]byte, 9)), ident,
	} {
		f.Add(append(ident[:len(ident):len(ident)], next...))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		simulate(t, func(t *testing.T, network *stacktest.Network) {
			server := start(t, network, hostA, messenger.Options{Handler: echo, Policy: policy(messenger.Policy{Delivery: messenger.LosslessPeer, SessionTimeout: time.Second})})
			peer := shakeHands(t, network, server)
			for rest, err := input, error(nil); err == nil && len(rest) >= 2; {
				n := min(int(rest[1]), len(rest)-2)
				err, rest = peer.framer.WriteFrame(msgr2.Tag(rest[0]), rest[2:2+n]), rest[2+n:]
			}
			settle()
			peer.socket.Close()
			time.Sleep(2 * time.Second)
			server.wantAtRest()
		})
	})
}
