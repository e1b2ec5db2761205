package envelope

import (
	"encoding/hex"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
)

func everyField() Envelope {
	return Envelope{
		Call: 300, Flags: Open | Message | End, Method: "/S/M", Codec: "json", Compressor: "gzip", Timeout: time.Second,
		Metadata: metadata.Pairs("k", "v", "k", ""), Trailer: metadata.Pairs("t-bin", "\x00"), Size: 5, Withheld: 6,
		Code: codes.NotFound, Text: "no", Details: []byte{0x1a, 0}, Read: 7, Window: 8, Limit: 9,
	}
}

// Released programs speak these bytes, so they must never change.
func TestTheWireIsKept(t *testing.T) {
	want := strings.Join([]string{
		"08ac02", "1068", "1a042f532f4d", "208094ebdc03", "2a03016b76", "2a02016b", "3005", "3805", "42026e6f", "4a021a00",
		"520705742d62696e00", "5a046a736f6e", "6204677a6970", "6807", "7008", "7806", "800109",
	}, "")
	e := everyField()
	encoded, err := e.Append(nil)
	if got := hex.EncodeToString(encoded); err != nil || got != want {
		t.Errorf("got %s (%v), want %s", got, err, want)
	}
	var parsed Envelope
	if _, err := parsed.Parse(encoded); err != nil || !reflect.DeepEqual(parsed, e) {
		t.Errorf("got %+v (%v), want %+v", parsed, err, e)
	}
	if got := []Flags{Hello, Welcome, GoAway, Open, Header, Message, End, Cancel}; !slices.Equal(got, []Flags{1, 2, 4, 8, 16, 32, 64, 128}) {
		t.Errorf("the flags are %v", got)
	}
}

func TestUnknownFieldsAreSkipped(t *testing.T) {
	future, _ := hex.DecodeString("f80701" + "fa0702abcd" + "fd0701020304" + "f9070102030405060708" + "0805")
	var e Envelope
	if _, err := e.Parse(future); err != nil || !reflect.DeepEqual(e, Envelope{Call: 5}) {
		t.Errorf("got %+v (%v), want only call 5", e, err)
	}
}

func TestManyTinyEntriesAreTooHeavy(t *testing.T) {
	const most = Largest / (entryWeight + 4)
	for entries, want := range map[int]error{most: nil, most + 1: ErrTooHeavy} {
		_, sent := (&Envelope{Metadata: metadata.MD{"k": make([]string, entries)}}).Append(nil)
		_, parsed := new(Envelope).Parse([]byte(strings.Repeat("\x2a\x02\x01k", entries)))
		if !errors.Is(sent, want) || !errors.Is(parsed, want) {
			t.Errorf("%d entries: got %v and %v, want %v", entries, sent, parsed, want)
		}
	}
}

// What parses is within bounds, and means the same when it is encoded again.
func FuzzParse(f *testing.F) {
	e := everyField()
	encoded, _ := e.Append(nil)
	f.Add(encoded)
	f.Add([]byte("\x2a\x03\x02te\x0b\x30\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"))
	f.Fuzz(func(t *testing.T, b []byte) {
		var first, second Envelope
		weight, err := first.Parse(b)
		if err != nil {
			return
		}
		if weight > Largest || first.Size < 0 || first.Withheld < 0 || first.Timeout < 0 || first.Read+first.Window < 0 {
			t.Fatalf("%+v weighs %d", first, weight)
		}
		if (first.Err() == nil) != (first.Code == codes.OK) {
			t.Fatalf("the code %d gave the error %v", first.Code, first.Err())
		}
		again, err := first.Append(nil)
		if err == nil {
			_, err = second.Parse(again)
		}
		if len(first.Details) == 0 {
			first.Details = nil
		}
		if err != nil || !reflect.DeepEqual(first, second) {
			t.Fatalf("%+v became %+v (%v)", first, second, err)
		}
	})
}
