package wire

import (
	"bytes"
	"encoding/hex"
	"net/netip"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/credit"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

func endpoint() verbs.Endpoint {
	return verbs.Endpoint{LID: 0x0a, QPN: 0x11, PSN: 0xabcdef, GID: [16]byte{10: 0xff, 0xff, 192, 0, 2, 1}, MTU: 1024, MaxReads: 1}
}

func hello() Hello {
	return Hello{Version: 1, Provider: "ibverbs", Window: 16, ChunkSize: 16 << 10, Endpoint: endpoint()}
}

func TestLayoutsAreAsDocumented(t *testing.T) {
	var sent bytes.Buffer
	full := hello()
	full.Proof, full.NoOffers, full.Callback = true, true, Callback{netip.MustParseAddrPort("192.0.2.2:4660"), verbs.Token{1, 7: 8}}
	full.Endpoint.Reach = verbs.Reach{Transports: verbs.InfiniBand, NeedsGRH: true, NeedsCM: true, PKeys: verbs.PKeys{0x8001, 0x7fff}}
	if got, err := ParseHello(full.Message().Body); got != full || err != nil {
		t.Errorf("got %+v, %v; want %+v", got, err, full)
	}
	if got, err := ParseHello(hello().Message().Body[:48]); got != hello() || err != nil {
		t.Errorf("from the first release: got %+v, %v; want %+v", got, err, hello())
	}
	if err := full.Message().Send(&sent); err != nil {
		t.Fatal(err)
	}
	offer := make([]byte, OfferSize)
	Offer{Addr: 0x1122, RKey: 0x33, Len: 0x4455}.Put(offer)
	for name, tt := range map[string]struct{ got, want string }{
		"hello": {
			hex.EncodeToString(sent.Bytes()),
			"015c00" + "01100106" + "00400000" + "00040a00" + "11000000" + "efcdab00" +
				"00000000000000000000ffffc0000201" + "696276657262730000000000" +
				"04033412" + "00000000000000000000ffffc0000202" + "0100000000000008" + "0180ff7f000000000000000000000000",
		},
		"offer": {hex.EncodeToString(offer), "2211000000000000" + "33000000" + "55440000"},
		"ceph": {
			string(CephRecord{endpoint(), 0x12}.Bytes()),
			"000a:00000011:00abcdef:00000012:00000000000000000000ffffc0000201\x00",
		},
	} {
		if tt.got != tt.want {
			t.Errorf("%s: got %q, want %q", name, tt.got, tt.want)
		}
	}
	if got := Header(KindControl, credit.Grant{Data: 0x21, Control: 2, Flags: credit.Probe}); got != 0x3621 {
		t.Errorf("header = %#x, want 0x3621", got)
	}
	if got := Header(KindFiller, credit.Grant{Window: 0x20, Flags: credit.Short | credit.Starved | credit.Reclaim}); got != 0x120c800 {
		t.Errorf("header = %#x, want 0x120c800", got)
	}
	if got := (Hello{Elastic: true}).Message().Body[3]; got != 1 {
		t.Errorf("features = %#x, want 1", got)
	}
}

func TestHelloOutOfRangeIsRefused(t *testing.T) {
	for name, spoil := range map[string]func(*Hello){
		"no window":     func(h *Hello) { h.Window = 0 },
		"no reads":      func(h *Hello) { h.Endpoint.MaxReads = 0 },
		"tiny chunks":   func(h *Hello) { h.ChunkSize = MinChunkSize - 1 },
		"huge chunks":   func(h *Hello) { h.ChunkSize = MaxChunkSize + 1 },
		"odd MTU":       func(h *Hello) { h.Endpoint.MTU = 1500 },
		"no queue pair": func(h *Hello) { h.Endpoint.QPN = 0 },
		"wide PSN":      func(h *Hello) { h.Endpoint.PSN = 1 << 24 },
	} {
		h := hello()
		spoil(&h)
		if _, err := ParseHello(h.Message().Body); err == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}

func TestLongerHelloOfALaterVersionIsRead(t *testing.T) {
	if got, err := ParseHello(append(hello().Message().Body, 1, 2, 3)); got != hello() || err != nil {
		t.Errorf("got %+v, %v, want %+v", got, err, hello())
	}
}

func FuzzHandshake(f *testing.F) {
	var sent bytes.Buffer
	_ = hello().Message().Send(&sent)
	f.Add(sent.Bytes())
	f.Add([]byte("\x03\x06\x00\x1b[2J\n\xff"))
	f.Fuzz(func(t *testing.T, p []byte) {
		m, err := ReadMessage(bytes.NewReader(p))
		if err != nil {
			return
		}
		if text := Text(m.Body); strings.ContainsAny(text, "\x00\n\r\x1b") {
			t.Errorf("Text gave %q", text)
		}
		if h, err := ParseHello(m.Body); err == nil {
			if again, err := ParseHello(h.Message().Body); err != nil || again.Endpoint != h.Endpoint || again.Window != h.Window {
				t.Errorf("%+v came back as %+v, %v", h, again, err)
			}
		}
	})
}

func FuzzCephRecord(f *testing.F) {
	f.Add(CephRecord{endpoint(), 7}.Bytes())
	f.Fuzz(func(t *testing.T, p []byte) {
		if r, err := ParseCephRecord(p); err == nil && !bytes.Equal(r.Bytes(), p) {
			t.Errorf("%q came back as %q", p, r.Bytes())
		}
	})
}

func FuzzRecord(f *testing.F) {
	f.Add(uint32(0x2001), []byte("\x00\x10\x00\x00\x00\x00\x00\x00key!\x00\x00\x01\x00"))
	f.Add(uint32(0x3621), []byte{})
	f.Add(uint32(0x120c800), []byte{})
	f.Fuzz(func(t *testing.T, imm uint32, p []byte) {
		kind, grant, err := ParseHeader(imm, len(p))
		if err == nil && Header(kind, grant) != imm {
			t.Errorf("header %#x came back as %#x", imm, Header(kind, grant))
		}
		if offer, err := ParseOffer(p); err == nil {
			again := make([]byte, OfferSize)
			if offer.Put(again); !bytes.Equal(again, p) || offer.Len < 1 || offer.Len > MaxOffer {
				t.Errorf("%x gave %+v", p, offer)
			}
		}
	})
}
