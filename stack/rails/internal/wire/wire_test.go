package wire

import (
	"bytes"
	"net/netip"
	"reflect"
	"testing"

	"github.com/asyncmsgr/msgr/stack"
)

func readWholeHello(b []byte) (Hello, error) {
	r := bytes.NewReader(b)
	if _, err := ReadMagic(r); err != nil {
		return Hello{}, err
	}
	return ReadHello(r)
}

var sampleHello = Hello{
	Verb: Join, Token: Token{1, 15: 2}, Rail: 3, Attempt: 4,
	Rails:     []netip.Prefix{netip.MustParsePrefix("10.0.0.1/24")},
	Endpoints: []netip.AddrPort{netip.MustParseAddrPort("10.0.0.2:6800")},
}

// Every later release must go on reading these bytes.
func TestLayout(t *testing.T) {
	const hello = "msgr rails 1\r\n\r\n" + "\x31\x00\x00\x00" + "\x02" + "\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02" + "\x03" + "\x04\x00\x00\x00" +
		"\x01\x00\x00\x00" + "\x04\x00\x00\x00\x0a\x00\x00\x01\x18" + "\x01\x00\x00\x00" + "\x04\x00\x00\x00\x0a\x00\x00\x02\x90\x1a"
	if got := sampleHello.Append(nil); string(got) != hello {
		t.Errorf("got %q, want %q", got, hello)
	}
	const header = "\x01\x01\x00\x00" + "\x02\x00\x00\x00" + "\x03\x00\x00\x00\x00\x00\x00\x00" + "\x04\x00\x00\x00\x00\x00\x00\x00" + "\x05\x00\x00\x00"
	if got := (&Header{Data, true, 2, 3, 4, 5}).Append(nil); len(got) != HeaderSize || string(got[:len(header)]) != header {
		t.Errorf("got %q, want %q and a checksum", got, header)
	}
}

func FuzzHello(f *testing.F) {
	f.Add(sampleHello.Append(nil))
	f.Add([]byte(Magic + "\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, b []byte) {
		h, err := readWholeHello(b)
		if err != nil {
			return
		}
		if again, err := readWholeHello(h.Append(nil)); err != nil || !reflect.DeepEqual(again, h) || h.Rail >= MaxRails {
			t.Errorf("got %+v, and then %+v (%v)", h, again, err)
		}
	})
}

// A transcript writes down the frames that it receives.
type transcript []byte

func (r *transcript) Receive(h *Header, body stack.Buffers) error {
	*r = body.AppendTo(h.Append(*r))
	body.Release()
	return nil
}

func decodeInSteps(b []byte, step int) (got transcript, failed bool) {
	var d Decoder
	defer d.Release()
	for ; len(b) > 0; b = b[min(step, len(b)):] {
		if d.Feed(stack.Borrow(b[:min(step, len(b))]), &got) != nil {
			return got, true
		}
	}
	return got, false
}

var sampleFrames = (&Header{Kind: End, Number: 1}).Append(append((&Header{Kind: Data, Length: 20}).Append(nil), "twenty bytes of data"...))

func TestFramesComeThroughWhole(t *testing.T) {
	if got, failed := decodeInSteps(sampleFrames, 1); failed || !bytes.Equal(got, sampleFrames) {
		t.Errorf("got %q (failed: %v), want %q", got, failed, sampleFrames)
	}
}

func FuzzDecoder(f *testing.F) {
	f.Add(sampleFrames, uint8(0))
	f.Add(sampleFrames, uint8(32))
	f.Fuzz(func(t *testing.T, b []byte, step uint8) {
		want, wantFailure := decodeInSteps(b, len(b))
		if got, failed := decodeInSteps(b, 1+int(step)); failed != wantFailure || !bytes.Equal(got, want) {
			t.Errorf("in steps, got %q (failed: %v); at once, %q (%v)", got, failed, want, wantFailure)
		}
	})
}
