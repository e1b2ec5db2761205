package cephmon

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const monA, monB, monC = "10.0.0.1:3300", "10.0.0.2:3300", "10.0.0.3:3300"

func mapOf(cluster byte, epoch uint32, addrs ...string) Map {
	m := Map{FSID: FSID{cluster}, Epoch: epoch}
	for _, addr := range addrs {
		m.Monitors = append(m.Monitors, Monitor{Name: addr, Addrs: []string{addr}})
	}
	return m
}

func mapMessage(m Map) *messenger.Message {
	features := denc.AppendEnvelope(nil, 1, 1, make([]byte, 8))
	b := append(denc.AppendU32(m.FSID[:], m.Epoch), make([]byte, 16)...)
	b = denc.AppendList(append(append(b, features...), features...), m.Monitors, func(b []byte, mon Monitor) []byte {
		addrs := []denc.Addr{
			{Kind: denc.AddrV1, AddrPort: netip.MustParseAddrPort("10.0.0.9:6789")},
			{Kind: denc.AddrV2, AddrPort: netip.MustParseAddrPort(mon.Addrs[0])},
		}
		return denc.AppendEnvelope(denc.AppendString(b, mon.Name), 3, 1, denc.AppendAddrVec(denc.AppendString(nil, mon.Name), addrs))
	})
	return &messenger.Message{Type: typeMonMap, Front: denc.AppendBlob(nil, denc.AppendEnvelope(nil, 7, 6, b))}
}

// A bed is a network of imitation monitors. The real ones are in internal/test/interop.
type bed struct {
	*testing.T
	network *stacktest.Network
}

func inBed(t *testing.T, test func(bed)) {
	synctest.Test(t, func(t *testing.T) { test(bed{t, stacktest.NewNetwork(0)}) })
}

func (b bed) options(host string) messenger.Options {
	s := b.network.Host(host)
	b.Cleanup(func() { s.Close() })
	return messenger.Options{Stack: s, Logger: slog.New(slog.DiscardHandler)}
}

// serve sends maps to a subscriber, and answers a command with its address and the input.
func (b bed) serve(name, addr string, maps ...Map) *messenger.Messenger {
	host, _, _ := net.SplitHostPort(addr)
	options := b.options(host)
	options.Name = name
	options.Handler = func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
		switch {
		case m.Type == typeSubscribe:
			for _, monmap := range maps {
				_ = c.Send(ctx, mapMessage(monmap))
			}
		case strings.Contains(string(m.Front), "hang on "+addr):
		default:
			ack := denc.AppendString(denc.AppendI32([]byte(paxosHeader), 0), addr)
			_ = c.Reply(ctx, m.TID, &messenger.Message{Type: typeCommandAck, Front: ack, Data: m.Data})
		}
	}
	m, err := messenger.New(options)
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { m.Close() })
	if _, err := m.Listen(b.Context(), addr); err != nil {
		b.Fatal(err)
	}
	return m
}

func (b bed) dial(monitors ...string) *Client {
	b.Helper()
	c, err := Dial(b.Context(), monitors, b.options("10.0.0.100"))
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { c.Close() })
	return c
}

func (b bed) wantAnswerFrom(c *Client, command, want string) {
	b.Helper()
	if got, err := c.Command(b.Context(), command, []byte("input")); got.Status != want || string(got.Output) != "input" {
		b.Errorf("got %q, %v; want the input back from %s", got, err, want)
	}
}

func TestDialPassesOverDeadAndSilentMonitors(t *testing.T) {
	inBed(t, func(b bed) {
		b.serve("mon.b", monB)
		b.serve("mon.c", monC, mapOf(1, 1, monC))
		b.wantAnswerFrom(b.dial(monA, monB, monC), "", monC)
	})
}

func TestDialTriesAgainWhenASocketBreaks(t *testing.T) {
	inBed(t, func(b bed) {
		if err := b.serve("mon.a", monA, mapOf(1, 1, monA)).SetFaults(messenger.Faults{SocketFailures: 1}); err != nil {
			b.Fatal(err)
		}
		options := b.options("10.0.0.100")
		dials := 0
		options.Policy = func(messenger.Peer) messenger.Policy { dials++; return messenger.Policy{} }
		if _, err := Dial(b.Context(), []string{monA}, options); err == nil || dials != firstRounds*triesWhenBroken {
			b.Errorf("got %v after %d dials, want an error after %d", err, dials, firstRounds*triesWhenBroken)
		}
	})
}

func TestDialSaysWhatIsWrongWithEach(t *testing.T) {
	inBed(t, func(b bed) {
		b.serve("mon.b", monB)
		b.serve("osd.3", monC)
		_, err := Dial(b.Context(), []string{monA, monB, monC}, b.options("10.0.0.100"))
		for _, want := range []string{"dial " + monA, monB + ": no answer", monC + " is osd.3, not a monitor"} {
			if err == nil || !strings.Contains(err.Error(), want) {
				b.Errorf("got %v, want %q in it", err, want)
			}
		}
	})
}

func TestMapSizeIsLimited(t *testing.T) {
	for monitors, fits := range map[int]bool{1000: true, 10000: false} {
		m, err := decodeMap(mapMessage(mapOf(1, 1, slices.Repeat([]string{monA}, monitors)...)).Front)
		if fits && len(m.Monitors) != monitors || !fits && (err == nil || !strings.Contains(err.Error(), "limit")) {
			t.Errorf("%d monitors: read %d, %v", monitors, len(m.Monitors), err)
		}
	}
}

func TestNewestMapIsKept(t *testing.T) {
	inBed(t, func(b bed) {
		want := mapOf(1, 3, monA, monB)
		b.serve("mon.a", monA, mapOf(1, 1, monA), want, mapOf(1, 2, monA), mapOf(2, 9, monC))
		c := b.dial(monA)
		synctest.Wait()
		if got := c.Map(); !reflect.DeepEqual(got, want) {
			b.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestCommandMovesToAMonitorOfTheSameCluster(t *testing.T) {
	inBed(t, func(b bed) {
		monmap := mapOf(1, 1, monA, monB, monC)
		first := b.serve("mon.a", monA, monmap)
		b.serve("mon.b", monB, mapOf(2, 1, monB))
		b.serve("mon.c", monC, monmap)
		c := b.dial(monA)
		time.AfterFunc(time.Second, func() { first.Close() })
		b.wantAnswerFrom(c, "hang on "+monA, monC)
	})
}

func TestOutage(t *testing.T) {
	inBed(t, func(b bed) {
		first := b.serve("mon.a", monA, mapOf(1, 1, monA))
		c := b.dial(monA)
		first.Close()
		ctx, cancel := context.WithTimeout(b.Context(), 10*time.Minute)
		defer cancel()
		if _, err := c.Command(ctx, "", nil); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "dial "+monA) {
			b.Errorf("got %v, want the deadline and what is wrong with %s", err, monA)
		}
		b.serve("mon.a", monA, mapOf(1, 1, monA))
		b.wantAnswerFrom(c, "", monA)
	})
}

func TestCloseEndsACommand(t *testing.T) {
	inBed(t, func(b bed) {
		b.serve("mon.a", monA, mapOf(1, 1, monA))
		c := b.dial(monA)
		time.AfterFunc(time.Second, func() { c.Close() })
		if _, err := c.Command(b.Context(), "hang on "+monA, nil); !errors.Is(err, net.ErrClosed) {
			b.Errorf("got %v, want net.ErrClosed", err)
		}
	})
}

func FuzzMessages(f *testing.F) {
	f.Add(mapMessage(mapOf(1, 1, monA, monB)).Front)
	f.Add(denc.AppendString(denc.AppendI32([]byte(paxosHeader), -22), "status"))
	f.Fuzz(func(t *testing.T, front []byte) {
		if m, _ := decodeMap(front); len(m.Monitors) > len(front) {
			t.Errorf("%d monitors from %d bytes", len(m.Monitors), len(front))
		}
		_, err := decodeReply(&messenger.Message{Type: typeCommandAck, Front: front, Data: stack.Buffers{stack.Borrow(front)}})
		if refused, ok := errors.AsType[*CommandError](err); ok && refused.Errno == 0 {
			t.Error("a failure with error number 0")
		}
	})
}
