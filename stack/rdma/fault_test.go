package rdma

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/chunk"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/credit"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/fake"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/wire"
)

// The fabric's own clean-up is what looks for leaks.
func TestHandshakeThatFailsAtAnyStepLeaksNothing(t *testing.T) {
	steps := []fake.Step{fake.Choose, fake.Open, fake.Alloc, fake.NewQueuePair, fake.PostRecv, fake.Connect, fake.Established, fake.PostSend}
	for _, step := range steps {
		for i, end := range []string{"dialer", "listener"} {
			t.Run(fmt.Sprint(step, " at the ", end), func(t *testing.T) {
				a, b := onFake(fake.Config{})(t, Options{}, Options{})
				listener := b.listen()
				[]*node{a, b}[i].host.FailCall(step, 1)
				_, err := a.Dial(t.Context(), listener.Addr().String())
				wantErrorText(t, err, "fake at the "+end, fake.ErrInjected.Error())
				b.awaitLog(fake.ErrInjected.Error())
				for _, n := range []*node{a, b} {
					n.want("handshake_errors", 1)
					n.want("active_queue_pair", 0)
					n.want("rx_bufs_in_use", 0)
				}
				near, far := a.dial(listener)
				transfer(t, near, far, pattern(100))
			})
		}
	}
}

func TestFailureToRegisterSaysWhatToChange(t *testing.T) {
	a, b := onFake(fake.Config{Pinnable: 200 << 10})(t, Options{}, Options{})
	_, err := a.Dial(t.Context(), b.listen().Addr().String())
	wantErrorText(t, err, "12 receive chunks of 1 KiB", "by 256 KiB", "limit of 204800", "ms_async_rdma_buffer_size")
}

func TestFullCompletionQueueRefusesOnlyTheNewcomer(t *testing.T) {
	a, b := onFake(fake.Config{MaxCompletions: 100})(t, Options{}, Options{})
	listener := b.listen()
	near, far := a.dial(listener)
	_, err := a.Dial(t.Context(), listener.Addr().String())
	wantErrorText(t, err, "create a queue pair")
	transfer(t, near, far, pattern(1<<20))
}

func TestDeviceFaultFailsTheSocketWithItsCause(t *testing.T) {
	event := func(kind verbs.EventKind) func(*fake.Host) {
		return func(h *fake.Host) { h.Inject(verbs.Event{Kind: kind, Port: 1, QPN: h.QPNs()[0], Text: "the event"}) }
	}
	status := func(s verbs.Status) func(*fake.Host) { return func(h *fake.Host) { h.FailRequest(1, s) } }
	for name, tt := range map[string]struct {
		cause         func(*fake.Host)
		send          bool
		text, counter string
	}{
		"retries":      {status(verbs.RetryExceeded), true, "transport retries exceeded", "tx_retry_errors"},
		"not ready":    {status(verbs.RNRRetryExceeded), true, "receiver-not-ready", "tx_rnr_retry_errors"},
		"flush":        {status(verbs.Flushed), true, "connection reset", "tx_wr_flush_errors"},
		"refused post": {func(h *fake.Host) { h.FailCall(fake.PostSend, 1) }, true, "post a send", "tx_failed_post"},
		"port down":    {event(verbs.PortDown), false, "port 1 of fake0 went down", "total_async_events"},
		"queue pair":   {event(verbs.QueuePairFatal), false, "queue pair", "total_async_events"},
		"device gone":  {event(verbs.DeviceFatal), false, "device fake0 failed", "created_queue_pair"},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := onFake(fake.Config{})(t, Options{}, Options{})
			listener := b.listen()
			near, far := a.dial(listener)
			if tt.cause(a.host); tt.send {
				_, _ = near.Write(pattern(100)) // it may fail now or later
			}
			wantErrorText(t, readError(near), tt.text)
			a.await(tt.counter, 1)
			if _, err := near.Write([]byte{1}); err == nil {
				t.Error("a write to the failed socket succeeded")
			}
			if readError(far) == nil {
				t.Error("the peer saw a clean end")
			}

			a.host.Inject(verbs.Event{Kind: verbs.PortUp, Port: 1})
			near, far = a.dial(listener)
			transfer(t, near, far, pattern(1<<20))
		})
	}
}

// sendRaw posts a record past the socket's own checks.
func sendRaw(s stack.Socket, op verbs.Op, imm uint32, payload []byte) {
	raw := s.(*socket)
	raw.mu.Lock()
	defer raw.mu.Unlock()
	if raw.stream.Active() {
		r := verbs.Request{ID: raw.member.ID, Op: op, Imm: imm, Len: len(payload), Inline: [][]byte{payload}}
		if op == verbs.SendImm && raw.terms.IWARP {
			r.Op = verbs.SendTrailed
		}
		if len(payload) > raw.qp.MaxInline() {
			c := raw.memory.Send.Get()
			defer c.Pool.Gate.Take(new(chunk.Claim)) // the token that Put adds
			defer c.Pool.Put(c)                      // nothing else is sent on this connection
			r.Region, r.Off, r.Inline = c.Region, c.Off, nil
			copy(c.Mem, payload)
		}
		_ = raw.qp.PostSend([]verbs.Request{r})
	}
}

func sendOffer(s stack.Socket, offer wire.Offer) {
	payload := make([]byte, wire.OfferSize)
	offer.Put(payload)
	sendRaw(s, verbs.SendImm, wire.Header(wire.KindOffer, credit.Grant{}), payload)
}

func badRecordFailsOnlyItsConnection(t *testing.T, on fabric) {
	a, b := on(t, Options{}, Options{})
	listener := b.listen()
	good, goodFar := a.dial(listener)
	secret := mustAlloc(t, good, pattern(128<<10))
	defer secret.Release()
	transferPieces(t, good, goodFar, secret)
	othersMemory, _ := good.(*socket).arena.Locate(secret)

	for name, send := range map[string]func(stack.Socket){
		"no header":      func(s stack.Socket) { sendRaw(s, verbs.Send, 0, []byte("x")) },
		"unknown header": func(s stack.Socket) { sendRaw(s, verbs.SendImm, 1<<20, nil) },
		"unspent credits": func(s stack.Socket) {
			sendRaw(s, verbs.SendImm, wire.Header(wire.KindControl, credit.Grant{Data: 1}), nil)
		},
		"a window past the agreed one": func(s stack.Socket) {
			sendRaw(s, verbs.SendImm, wire.Header(wire.KindControl, credit.Grant{Window: 33}), nil)
		},
		"credits taken back": func(s stack.Socket) {
			sendRaw(s, verbs.SendImm, wire.Header(wire.KindControl, credit.Grant{Window: 1}), nil)
		},
		"empty offer":                 func(s stack.Socket) { sendOffer(s, wire.Offer{}) },
		"huge offer":                  func(s stack.Socket) { sendOffer(s, wire.Offer{Len: 1 << 30}) },
		"another connection's memory": func(s stack.Socket) { sendOffer(s, othersMemory) },
		"past the end of an export": func(s stack.Socket) {
			own := mustAlloc(t, s, pattern(chunk.SmallestExport))
			defer own.Release()
			offer, _ := s.(*socket).arena.Locate(own.Slice(chunk.SmallestExport-100, chunk.SmallestExport))
			offer.Len++
			sendOffer(s, offer)
		},
	} {
		before := b.value("bad_reply_count")
		near, far := a.dial(listener)
		send(near)
		if got, err := io.ReadAll(far); len(got) > 0 || err == nil {
			t.Errorf("%s: read %d bytes and %v, want only an error", name, len(got), err)
		}
		// A real iWARP device answers a bad READ by ending the connection, and gives no reason.
		if s := far.(*socket); !s.terms.IWARP || b.host != nil {
			b.want("bad_reply_count", before+1)
		}
		transferPieces(t, good, goodFar, secret)
	}
}

func TestBadRecordFailsOnlyItsConnection(t *testing.T) {
	eachFabric(t, badRecordFailsOnlyItsConnection)
}

func TestRandomRecordsNeverPanicOrLeak(t *testing.T) {
	a, b := onShm(t, Options{}, Options{})
	listener := b.listen()
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		near, far := a.dial(listener)
		for range 8 {
			imm := random.Uint32() & []uint32{0x3000, 0x3400, 0x3701, 0x100fc00, 0x1ffff01, ^uint32(0)}[random.IntN(6)]
			sendRaw(near, verbs.SendImm, imm, pattern([]int{0, wire.OfferSize, 100}[random.IntN(3)]))
		}
		near.Close()
		if err := readError(far); err != nil && !strings.HasPrefix(err.Error(), "rdma: ") || errors.Is(err, io.EOF) {
			t.Errorf("got the error %v, want one of the stack's", err)
		}
		far.Close()
	}
	b.await("rx_bufs_in_use", 0)
}
