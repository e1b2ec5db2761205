package msgr2

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/asyncmsgr/msgr/messenger/internal/crc32c"
	"github.com/asyncmsgr/msgr/stack"
)

type layout struct {
	Format
	secure bool
}

var layouts = []layout{
	{Format{Revision1: true}, false}, {Format{Revision1: true}, true}, {Format{}, false}, {Format{}, true},
	{Format{Revision1: true, Windows: true}, false}, {Format{Revision1: true, Windows: true}, true},
}

func (l layout) String() string { return fmt.Sprintf("revision1=%v,secure=%v", l.Revision1, l.secure) }

func (l layout) framer(t testing.TB, rw io.ReadWriter, isServer bool) *Framer {
	t.Helper()
	f := NewFramer(rw, l.Format, nil)
	if l.secure {
		secret := make([]byte, 64)
		for i := range secret {
			secret[i] = byte(i)
		}
		if err := f.Secure(secret, isServer); err != nil {
			t.Fatal(err)
		}
	}
	return f
}

// A source lends a byte string in pieces, and counts those not yet released.
type source struct {
	wire []byte
	size func() int
	lent int
}

func (s *source) Recycle() { s.lent-- }

func (s *source) ReadBuffers(dst stack.Buffers, limit int) (stack.Buffers, error) {
	if len(s.wire) == 0 {
		return dst, io.EOF
	}
	n := min(s.size(), limit, len(s.wire))
	dst = append(dst, new(stack.Block).Lend(s.wire[:n:n], s))
	s.wire, s.lent = s.wire[n:], s.lent+1
	return dst, nil
}

type decoded struct {
	tag                          Tag
	header                       Header
	payload, front, middle, data string
}

// decodeAll returns the frames up to the first error, and that error.
func decodeAll(t testing.TB, l layout, src *source, maxMessage int) ([]decoded, error) {
	d := &l.framer(t, nil, true).Decoder
	d.Configure(new(stack.Pool), 1024, maxMessage)
	defer func() {
		if d.Release(); src.lent != 0 {
			t.Errorf("%d pieces still lent after Release, want 0", src.lent)
		}
	}()
	var frames []decoded
	for {
		step, err := d.Next()
		switch {
		case err != nil:
		case step == DataNext && len(frames)%2 == 0:
			d.PlaceOwn(d.in.pool.Alloc(d.DataSize()))
			d.Sparing = true
		case step == NeedInput && d.Unfilled().Len() > 0 && len(src.wire) > 0:
			n := copy(d.Unfilled().Bytes(), src.wire[:min(src.size(), len(src.wire))])
			d.Filled(n)
			src.wire = src.wire[n:]
		case step == NeedInput:
			err = d.Fill(src)
		}
		if err != nil {
			return frames, err
		}
		if f := &d.Frame; step == Complete && f.Tag == TagMessage {
			frames = append(frames, decoded{f.Tag, f.Header, "", string(f.Front), string(f.Middle), string(f.Data.AppendTo(nil))})
			f.release()
		} else if step == Complete {
			frames = append(frames, decoded{tag: f.Tag, payload: string(f.Payload)})
		}
	}
}

func encodeAll(t testing.TB, l layout, frames []decoded) []byte {
	t.Helper()
	e, out := &l.framer(t, nil, false).Encoder, Output{Pool: new(stack.Pool)}
	defer out.Reset()
	for _, f := range frames {
		if f.tag == TagMessage {
			data, cut := []byte(f.data), len(f.data)/3
			body := Body{
				Front: stack.Borrow([]byte(f.front)), Middle: stack.Borrow([]byte(f.middle)),
				Data: stack.Buffers{stack.Borrow(data[:cut]).Retain(), stack.Borrow(data[cut:])},
			}
			e.Message(&out, &f.header, &body)
			out.Own()
			clear(data)
		} else {
			e.Control(&out, f.tag, []byte(f.payload))
		}
	}
	if err := e.Seal(&out); err != nil {
		t.Fatal(err)
	}
	return out.Unwritten().AppendTo(nil)
}

func whole() int { return 1 << 30 }

func TestFramesMatchCeph(t *testing.T) {
	unhex := func(s string) string {
		p, err := hex.DecodeString(s)
		if err != nil {
			t.Fatal(err)
		}
		return string(p)
	}
	const hello = "080101011c00000002000000000000001000000002003fac7f0000010000000000000000"
	for name, tt := range map[string]struct {
		layout layout
		frame  decoded
		want   string
	}{
		"hello": {layouts[0], decoded{tag: TagHello, payload: unhex(hello)},
			"010124000000080000000000000000000000000000000000000000003fbd6b06" + hello + "9dbc6f82"},
		"ping": {layouts[0], decoded{tag: TagMessage, header: Header{Seq: 1, Type: 2, Priority: 127, Version: 1, CompatVersion: 1}},
			"11012900000008000000000000000000000000000000000000000000af9604f0" +
				"0100000000000000000000000000000002007f00010000000000000000000000000000000301000000d4496b8a"},
		"secure keepalive": {layouts[1], decoded{tag: TagKeepalive, payload: unhex("0100000002000000")},
			"4be816477793cc7cbb381480b30cc69431dabdf879b50b483d403cfd6bc7a48147c636fdd14ff7965036a3b4f02908ec" +
				"d7f8cc4f2688a28ab01f761aeee6fdba01654a9d4a848c689172d4521fcf8108c68c65a45d0ca54d2da119880bb6360f"},
	} {
		if got := hex.EncodeToString(encodeAll(t, tt.layout, []decoded{tt.frame})); got != tt.want {
			t.Errorf("%s = %s, want %s", name, got, tt.want)
		}
	}
}

func randomFrames(r *rand.Rand, n int) []decoded {
	text := func(limits ...int) string {
		p := make([]byte, r.IntN(limits[r.IntN(len(limits))]))
		for i := range p {
			p[i] = byte(r.Uint32())
		}
		return string(p)
	}
	frames := make([]decoded, n)
	for i := range frames {
		frames[i] = decoded{tag: TagAck, payload: text(1, 60, 300)}
		if r.IntN(3) > 0 {
			frames[i] = decoded{
				tag: TagMessage, header: Header{Seq: r.Uint64(), TID: r.Uint64(), AckSeq: r.Uint64(), Type: 1, Priority: 2, Version: 3, CompatVersion: 4},
				front: text(1, 40, 40000), middle: text(1, 1, 40), data: text(1, 40, 5000, 150000),
			}
		}
	}
	return frames
}

func TestFramesSurviveAnySplit(t *testing.T) {
	for _, l := range layouts {
		for seed := range uint64(20) {
			r := rand.New(rand.NewPCG(seed, 0))
			want := randomFrames(r, 12)
			limit := []int{1, 7, 100, 5000, 1 << 20}[seed%5]
			got, err := decodeAll(t, l, &source{wire: encodeAll(t, l, want), size: func() int { return 1 + r.IntN(limit) }}, 1<<20)
			if !errors.Is(err, io.EOF) || len(got) != len(want) {
				t.Fatalf("%v, seed %d: %d frames and %v, want %d and EOF", l, seed, len(got), err, len(want))
			}
			for i := range want {
				if got[i] != want[i] {
					t.Fatalf("%v, seed %d: frame %d differs", l, seed, i)
				}
			}
		}
	}
}

func TestNoFlippedBitGivesAWrongFrame(t *testing.T) {
	want := decoded{tag: TagMessage, header: Header{Seq: 1}, front: "front", middle: "middle", data: "data"}
	for _, l := range layouts {
		wire := encodeAll(t, l, []decoded{want, want}) // the second is decoded as a repeat
		for bit := range 8 * len(wire) {
			damaged := bytes.Clone(wire)
			damaged[bit/8] ^= 1 << (bit % 8)
			got, _ := decodeAll(t, l, &source{wire: damaged, size: whole}, 1<<20)
			if sound := bit / 8 / (len(wire) / 2); len(got) > sound && (l.secure || got[sound] != want || got[len(got)-1] != want) {
				t.Fatalf("%v: flipping bit %d gave %+v, want %d frames", l, bit, got, sound)
			}
		}
	}
}

func TestTinyFramesAreAsTheGeneralCodeMakesThem(t *testing.T) {
	e := &layouts[0].framer(t, nil, false).Encoder
	for parts := range 8 {
		part := func(i int) stack.Buffer { return stack.Borrow([]byte("bytes")[:5*(parts>>i&1)]) }
		h, body := Header{Seq: 1, TID: 2}, Body{Front: part(0), Middle: part(1), Data: stack.Buffers{part(2), part(2)}}
		var got, want Output
		var header [headerSize]byte
		e.Message(&got, &h, &body)
		h.put(header[:])
		e.checksummed(&want, &got.last, header[:], &body)
		wire := want.Unwritten().AppendTo(nil)
		if !bytes.Equal(got.Unwritten().AppendTo(nil), wire) {
			t.Errorf("parts %03b: got %x, want %x", parts, got.Unwritten().AppendTo(nil), wire)
		}
		if twice, _ := decodeAll(t, layouts[0], &source{wire: bytes.Repeat(wire, 2), size: whole}, 100); len(twice) != 2 || twice[0] != twice[1] {
			t.Errorf("parts %03b: decoded as %+v, want the same frame twice", parts, twice)
		}
	}
}

func TestLengthOverTheLimitIsRefusedAtThePreamble(t *testing.T) {
	for _, l := range layouts {
		wire := encodeAll(t, l, []decoded{{tag: TagMessage, front: "12345", data: "678901"}})
		if _, err := decodeAll(t, l, &source{wire: wire[:sealedStartSize], size: whole}, 10); !errors.Is(err, ErrTooLarge) {
			t.Errorf("%v: 11 bytes at a limit of 10: %v, want ErrTooLarge", l, err)
		}
		if got, _ := decodeAll(t, l, &source{wire: wire, size: whole}, 11); len(got) != 1 {
			t.Errorf("%v: 11 bytes at a limit of 11: %d frames, want 1", l, len(got))
		}
	}
}

// With ms_crc_data = false, Ceph 18 and later send 0 for the sum of every segment.
func TestFrameWithoutSumsNeedsTheOptionHereToo(t *testing.T) {
	want := []decoded{{tag: TagMessage, front: "front", data: "data"}}
	wire := encodeAll(t, layouts[0], want)
	clear(wire[preambleSize+headerSize:][:crcSize])
	clear(wire[len(wire)-3*crcSize:])
	if got, _ := decodeAll(t, layout{Format: Format{Revision1: true, Unchecked: true}}, &source{wire: wire, size: whole}, 100); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if _, err := decodeAll(t, layouts[0], &source{wire: wire, size: whole}, 100); !errors.Is(err, ErrChecksum) || !strings.Contains(err.Error(), "ms_crc_data") {
		t.Errorf("got %v, want an error that names the option", err)
	}
}

func TestAbortedFrameIsDropped(t *testing.T) {
	frames := []decoded{{tag: TagMessage, data: "withdrawn"}, {tag: TagAck, payload: "kept"}}
	wire := encodeAll(t, layouts[0], frames)
	wire[len(encodeAll(t, layouts[0], frames[:1]))-epilogueSize21] = statusAborted
	if got, _ := decodeAll(t, layouts[0], &source{wire: wire, size: whole}, 100); len(got) != 1 || got[0] != frames[1] {
		t.Errorf("got %+v, want only %+v", got, frames[1])
	}
}

func TestDribbledDataIsPacked(t *testing.T) {
	const size = 100000
	src := &source{wire: encodeAll(t, layouts[0], []decoded{{tag: TagMessage, data: string(make([]byte, size))}}), size: func() int { return 1 }}
	d := &layouts[0].framer(t, nil, true).Decoder
	d.Configure(nil, 0, size)
	for step := NeedInput; step != Complete; {
		var err error
		if step, err = d.Next(); err == nil && step == NeedInput {
			err = d.Fill(src)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if got, want := len(d.Frame.Data), size/spillSize+1; got != want {
		t.Errorf("%d pieces, want %d", got, want)
	}
}

func TestLargeFrameIsAnnouncedWithItsTIDAndGetsMemoryAsItArrives(t *testing.T) {
	const size, tid = 4 << 20, 1<<63 | 7
	want := decoded{tag: TagMessage, header: Header{TID: tid}, front: string(bytes.Repeat([]byte{1, 2, 3}, size/3))}
	for _, l := range layouts[:4] {
		src := &source{wire: encodeAll(t, l, []decoded{want}), size: func() int { return 50000 }}
		d := &l.framer(t, nil, true).Decoder
		d.Configure(nil, 0, size)
		var announced uint64
		for step := NeedInput; step != Complete; {
			var err error
			if step, err = d.Next(); err == nil && step == NeedInput {
				err = d.Fill(src)
			}
			if held := d.in.joined.Len(); err != nil || held > 2*int(d.Received)+GradualStart {
				t.Fatalf("%v: %d bytes held after %d arrived (%v)", l, held, d.Received, err)
			}
			if step == Announced {
				announced = d.Frame.Header.TID
			}
		}
		if announced != tid || string(d.Frame.Front) != want.front {
			t.Errorf("%v: TID %#x was announced, want %#x; or the frame is damaged", l, announced, uint64(tid))
		}
	}
}

func TestNonceIsNeverReused(t *testing.T) {
	e := &layouts[3].framer(t, nil, false).Encoder
	e.cipher.left = 2
	var out Output
	for range 3 {
		e.Control(&out, TagAck, nil)
	}
	if err := e.Seal(&out); !errors.Is(err, errNoncesSpent) || e.cipher.left != 2 {
		t.Errorf("got %v with %d nonces left, want errNoncesSpent and none used", err, e.cipher.left)
	}
}

func TestFramerReadsNoFurtherThanItsFrame(t *testing.T) {
	for _, l := range layouts {
		for _, size := range []int{0, 1, 48, 49, 500} {
			var wire bytes.Buffer
			want := bytes.Repeat([]byte{7}, size)
			if err := l.framer(t, &wire, false).WriteFrame(TagHello, want); err != nil {
				t.Fatal(err)
			}
			wire.WriteString("next")
			tag, got, err := l.framer(t, &wire, true).ReadFrame(500)
			if err != nil || tag != TagHello || !bytes.Equal(got, want) || wire.String() != "next" {
				t.Errorf("%v, %d bytes: tag %d, %d bytes, %v, with %q left", l, size, tag, len(got), err, &wire)
			}
		}
	}
}

func FuzzDecoder(f *testing.F) {
	for i, l := range layouts {
		f.Add(encodeAll(f, l, []decoded{{tag: TagMessage, front: "f", middle: "m", data: "d"}, {tag: TagAck, payload: "12345678"}}), uint8(i), uint8(3))
	}
	f.Fuzz(func(t *testing.T, wire []byte, which, piece uint8) {
		l := layouts[int(which)%len(layouts)]
		if !l.secure && len(wire) >= preambleSize { // or the checksum would hide the lengths from the fuzzer
			wire = bytes.Clone(wire)
			le.PutUint32(wire[28:], crc32c.Update(0, wire[:28]))
		}
		want, _ := decodeAll(t, l, &source{wire: wire, size: whole}, 1<<16)
		got, _ := decodeAll(t, l, &source{wire: wire, size: func() int { return int(piece) + 1 }}, 1<<16)
		if fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("in pieces: %v; whole: %v", got, want)
		}
	})
}

func FuzzIdent(f *testing.F) {
	f.Add((&Ident{Number: -1, Lossy: true}).Encode(TagClientIdent))
	f.Add((&Reconnect{Received: 3}).Encode())
	f.Fuzz(func(t *testing.T, payload []byte) {
		for _, tag := range []Tag{TagClientIdent, TagServerIdent} {
			if want, err := ParseIdent(tag, payload, Format{Windows: len(payload)%2 == 0}); err == nil {
				if got, err := ParseIdent(tag, want.Encode(tag), Format{Windows: want.Terms != Terms{}}); err != nil || got != want {
					t.Errorf("got %+v and %v, want %+v", got, err, want)
				}
			}
		}
		if want, err := ParseReconnect(payload); err == nil {
			if got, err := ParseReconnect(want.Encode()); err != nil || got != want {
				t.Errorf("got %+v and %v, want %+v", got, err, want)
			}
		}
	})
}

func FuzzUpdateAndRefusal(f *testing.F) {
	f.Add((&Update{Received: 1, Granted: [2]uint64{2, 3}, Finished: 4, Draining: true}).Append(nil))
	f.Add(Refusal{Reason: "no"}.Encode())
	f.Fuzz(func(t *testing.T, payload []byte) {
		if want, err := ParseUpdate(payload); err == nil {
			if got, err := ParseUpdate(want.Append(nil)); err != nil || got != want {
				t.Errorf("got %+v and %v, want %+v", got, err, want)
			}
		}
		if want, err := ParseRefusal(payload); err == nil && len(want.Reason) <= longestReason {
			if got, err := ParseRefusal(want.Encode()); err != nil || got != want {
				t.Errorf("got %+v and %v, want %+v", got, err, want)
			}
		}
	})
}

func FuzzStory(f *testing.F) {
	f.Add(Story{{ID: 1, Age: 2, Blocked: true, Name: "osd.A", Addr: "a:1", Cause: "c", Doing: "\x1b[2J\xff"}, {}}.Encode())
	f.Add(slices.Repeat(Story{{Name: strings.Repeat("n", 999), Addr: strings.Repeat("a", 999), Cause: strings.Repeat("c", 999), Doing: strings.Repeat("d", 999)}}, 99).Encode())
	f.Fuzz(func(t *testing.T, payload []byte) {
		want, err := ParseStory(payload)
		if err != nil {
			return
		}
		again := want.Encode()
		if got, err := ParseStory(again); err != nil || !slices.Equal(got, want) || len(again) > 4096 {
			t.Errorf("got %+v and %v from %d bytes, want %+v", got, err, len(again), want)
		}
		if strings.ContainsFunc(fmt.Sprint(want), unicode.IsControl) {
			t.Errorf("a control character in %q", fmt.Sprint(want))
		}
	})
}
