package denc

import (
	"encoding/hex"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"
)

func v2(addr string, nonce uint32) Addr { return Addr{AddrV2, nonce, netip.MustParseAddrPort(addr)} }

func TestAddrBytes(t *testing.T) {
	for text, tt := range map[string]struct {
		addr Addr
		want string
	}{
		"v2:127.0.0.1:16300/0": {v2("127.0.0.1:16300", 0), "0101011c00000002000000000000001000000002003fac7f0000010000000000000000"},
		"v2:[::1]:3300/7": {v2("[::1]:3300", 7),
			"01010128000000" + "02000000" + "07000000" + "1c000000" + "0a000ce4" + "00000000" + "00000000000000000000000000000001" + "00000000"},
		"-/9": {Addr{Kind: AddrAny, Nonce: 9}, "01010128000000" + "03000000" + "09000000" + "1c000000" + hex.EncodeToString(make([]byte, 28))},
	} {
		encoded := AppendAddr(nil, tt.addr)
		if got := hex.EncodeToString(encoded); got != tt.want {
			t.Errorf("%s encodes as %s, want %s", text, got, tt.want)
		}
		if got := NewDecoder(encoded).AddrVec(); !slices.Equal(got, []Addr{tt.addr}) || got[0].String() != text {
			t.Errorf("%s decodes as %v", text, got)
		}
	}
}

func TestAddrOrderIsBytewise(t *testing.T) {
	for name, pair := range map[string][2]Addr{
		"the nonce is little-endian":      {v2("10.0.0.1:1", 256), v2("10.0.0.1:1", 1)},
		"the nonce comes before the port": {v2("10.0.0.1:2", 1), v2("10.0.0.1:1", 2)},
		"the port is big-endian":          {v2("10.0.0.1:1", 0), v2("10.0.0.1:256", 0)},
		"the port comes before the IP":    {v2("10.0.0.2:1", 0), v2("10.0.0.1:2", 0)},
	} {
		if low, high := pair[0], pair[1]; low.Compare(high) >= 0 || high.Compare(low) <= 0 {
			t.Errorf("%s: %v does not sort before %v", name, low, high)
		}
	}
}

func TestAddrPortOf(t *testing.T) {
	for addr, want := range map[net.Addr]string{
		&net.TCPAddr{IP: net.ParseIP("::ffff:10.0.0.1"), Port: 1}:       "10.0.0.1:1",
		&net.TCPAddr{IP: net.ParseIP("fe80::1"), Port: 1, Zone: "eth0"}: "[fe80::1]:1",
		&net.UnixAddr{Name: "/run/socket"}:                              "invalid AddrPort",
	} {
		if got := AddrPortOf(addr).String(); got != want {
			t.Errorf("AddrPortOf(%v) = %s, want %s", addr, got, want)
		}
	}
}

type record struct {
	number int64
	when   time.Time
	name   Entity
	addrs  [2]Addr
	last   bool
}

func (r record) encode() []byte {
	body := AppendAddrVec(AppendEntity(AppendTime(AppendU64(nil, uint64(r.number)), r.when), r.name), r.addrs[:])
	return AppendBool(AppendEnvelope(nil, 2, 1, append(body, "a later version's field"...)), r.last)
}

func decodeRecord(b []byte) (record, error) {
	d := NewDecoder(b)
	body, _ := d.Envelope(1)
	r := record{number: body.I64(), when: body.Time(), name: body.Entity()}
	copy(r.addrs[:], body.AddrVec())
	r.last = d.Bool()
	return r, d.Err()
}

func sample() record {
	return record{-2, time.Unix(1, 2), Entity{TypeOSD, "3"}, [2]Addr{v2("10.0.0.1:1", 2), v2("[::2]:3", 4)}, true}
}

func TestRoundTripAndEveryTruncation(t *testing.T) {
	encoded := sample().encode()
	if got, err := decodeRecord(encoded); err != nil || got != sample() {
		t.Fatalf("got %+v, %v; want %+v", got, err, sample())
	}
	for n := range encoded {
		if _, err := decodeRecord(encoded[:n]); err == nil {
			t.Errorf("the first %d of %d bytes decoded without an error", n, len(encoded))
		}
	}
	encoded[1] = 2
	if _, err := decodeRecord(encoded); err == nil {
		t.Error("an envelope for newer readers decoded without an error")
	}
}

func TestFalseCountEndsWithTheInput(t *testing.T) {
	d, calls := NewDecoder([]byte{0xff, 0xff, 0xff, 0xff, 1, 2}), 0
	List(d, func(d *Decoder) uint8 { calls++; return d.U8() })
	if d.Err() == nil || calls != 3 {
		t.Errorf("got %v after %d items, want an error after 3", d.Err(), calls)
	}
}

func TestParseEntity(t *testing.T) {
	for name, valid := range map[string]bool{"client.rgw.a": true, "mon.": true, "mgr.x": true, "client": false, "user.a": false, "": false} {
		if got, err := ParseEntity(name); (err == nil) != valid || valid && got.String() != name {
			t.Errorf("ParseEntity(%q) = %v, %v; want valid = %v", name, got, err, valid)
		}
	}
}

func FuzzDecoder(f *testing.F) {
	f.Add(sample().encode())
	f.Fuzz(func(t *testing.T, b []byte) {
		first, err := decodeRecord(b)
		if err != nil {
			return
		}
		if again, err := decodeRecord(first.encode()); err != nil || again.addrs != first.addrs || again.name != first.name {
			t.Errorf("%+v came back as %+v, %v", first, again, err)
		}
	})
}
