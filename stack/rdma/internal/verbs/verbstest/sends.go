package verbstest

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// settle is how long a test watches for what must not happen.
const settle = 20 * time.Millisecond

func expectNothing(t *testing.T, devices ...*Device) {
	t.Helper()
	for range 2 {
		time.Sleep(settle / 2)
		for _, d := range devices {
			if got := d.Drain(); len(got) > 0 {
				t.Fatalf("got completions %+v, want none", got)
			}
		}
	}
}

// expectArrival takes receive i of those that End.Receive posted in room, size bytes each.
func expectArrival(t *testing.T, d *Device, room *verbs.Region, i, size int, want []byte) verbs.Completion {
	t.Helper()
	c := d.Expect(receiveID+uint64(i), verbs.Success)
	if int(c.Len) != len(want) || !bytes.Equal(room.Mem[i*size:][:len(want)], want) {
		t.Fatalf("receive %d has %d bytes that are not the %d sent", i, c.Len, len(want))
	}
	return c
}

func endpointsAndLimits(t *testing.T, a, _ *Device) {
	first, second := a.NewEnd(4, 4096), a.NewEnd(4, 4096)
	e := first.Endpoint()
	if e.QPN == 0 || e.QPN >= 1<<24 || e.PSN >= 1<<24 || e.MTU < 256 || e.MTU > 4096 || e.MaxReads < 1 {
		t.Errorf("endpoint %+v has a field out of range", e)
	}
	if e.QPN == second.Endpoint().QPN {
		t.Errorf("two open queue pairs have the number %d", e.QPN)
	}
	limits := a.Limits()
	if limits.MaxDepth < 64 || limits.MaxReads < 1 {
		t.Errorf("limits %+v are too low", limits)
	}
	config := verbs.QueuePairConfig{Path: a.Path, SendDepth: 4, RecvDepth: limits.MaxDepth + 1, MaxSend: 64}
	if pair, err := a.NewQueuePair(config); err == nil {
		pair.Close()
		t.Error("got a queue pair deeper than MaxDepth")
	}
}

func sendsOfEverySize(t *testing.T, a, b *Device) {
	const longest = 16 << 10
	sizes := []int{0, 1, 47, 48, 49, 63, 64, 65, 112, 113, 1023, 1024, 1025, 4096, longest - 1, longest}
	from, to := Pair(a, b, len(sizes), longest)
	room := to.Receive(receiveID, len(sizes), longest)
	source := from.Memory(longest + len(sizes))
	copy(source.Mem, Pattern(1, len(source.Mem)))
	for i, size := range sizes {
		r := verbs.Request{ID: sendID + uint64(i), Signalled: true, Region: source, Off: i, Len: size}
		if i%2 == 0 {
			r.Op, r.Imm = verbs.SendImm, 0x01020300+uint32(i)
		}
		from.Post(r)
		c := expectArrival(t, b, room, i, longest, source.Mem[i:][:size])
		if c.HasImm != (r.Op == verbs.SendImm) || c.HasImm && c.Imm != r.Imm {
			t.Errorf("%d bytes: got immediate data %t, %#x; sent %#x", size, c.HasImm, c.Imm, r.Imm)
		}
		a.Expect(r.ID, verbs.Success)
	}
	expectNothing(t, a, b)
}

func inlineIsCopied(t *testing.T, a, b *Device) {
	const size = 256
	from, to := Pair(a, b, 4, size)
	n := min(from.MaxInline(), size)
	want := Pattern(2, n)
	p := slices.Clone(want)
	from.Post(
		verbs.Request{ID: sendID, Len: n, Inline: [][]byte{p[:n/3], nil, p[n/3:]}},
		verbs.Request{ID: sendID + 1, Op: verbs.SendImm, Imm: 7, Signalled: true},
	)
	clear(p)
	room := to.Receive(receiveID, 2, size) // late, so that the SEND cannot have left yet
	a.Expect(sendID+1, verbs.Success)
	expectArrival(t, b, room, 0, size, want)
	if c := expectArrival(t, b, room, 1, size, nil); c.Imm != 7 {
		t.Errorf("an empty SEND has immediate data %d, want 7", c.Imm)
	}
}

func onlySignalledComplete(t *testing.T, a, b *Device) {
	const depth = 4
	from, to := Pair(a, b, depth, 64)
	for round := range uint64(3) { // one completion frees the slots of the whole chain
		to.Receive(receiveID, depth, 64)
		from.Post(verbs.Request{ID: 1}, verbs.Request{ID: 2}, verbs.Request{ID: 3}, verbs.Request{ID: sendID + round, Signalled: true})
		if got := a.Next(); got.ID != sendID+round || got.Status != verbs.Success {
			t.Fatalf("got %+v, want the success of the signalled SEND", got)
		}
		for i := range uint64(depth) {
			if got := b.Next(); got.ID != receiveID+i || got.Status != verbs.Success {
				t.Fatalf("got %+v, want the success of receive %d", got, i)
			}
		}
	}
	expectNothing(t, a, b)
}

func sendWaitsForReceive(t *testing.T, a, b *Device) {
	from, to := Pair(a, b, 4, 64)
	from.Send(sendID, []byte("patient"))
	expectNothing(t, a, b)
	room := to.Receive(receiveID, 1, 64)
	a.Expect(sendID, verbs.Success)
	expectArrival(t, b, room, 0, 64, []byte("patient"))
}

func sendBeforeListenerIsEstablished(t *testing.T, a, b *Device) {
	dialer, listener := a.NewEnd(4, 64), b.NewEnd(4, 64)
	room := listener.Receive(receiveID, 1, 64)
	d, l := dialer.Endpoint(), listener.Endpoint()
	must(t, "Connect", listener.Connect(d, LinkOf(d, l, false)))
	must(t, "Connect", dialer.Connect(l, LinkOf(d, l, true)))
	must(t, "Established", dialer.Established(t.Context()))
	dialer.Send(sendID, []byte("early"))
	must(t, "Established", listener.Established(t.Context()))
	expectArrival(t, b, room, 0, 64, []byte("early"))
	a.Expect(sendID, verbs.Success)
}

func randomStreamBothWays(t *testing.T, a, b *Device) {
	const depth, longest, rounds = 16, 8 << 10, 20
	dialer, listener := Pair(a, b, depth, longest)
	ends := []*End{dialer, listener}
	random := rand.New(rand.NewPCG(1, 2))
	var rooms, sources [2]*verbs.Region
	for side, e := range ends {
		rooms[side], sources[side] = e.Receive(receiveID, depth, longest), e.Memory(2*longest)
		copy(sources[side].Mem, Pattern(side, 2*longest))
	}
	for range rounds {
		var chains [2][depth]verbs.Request
		for side, e := range ends {
			for i := range depth {
				chains[side][i] = verbs.Request{
					ID: sendID + uint64(i), Signalled: i == depth-1,
					Region: sources[side], Off: random.IntN(longest), Len: random.IntN(longest>>random.IntN(8) + 1),
				}
			}
			cut := 1 + random.IntN(depth-1)
			e.Post(chains[side][:cut]...)
			e.Post(chains[side][cut:]...)
		}
		for side, e := range ends {
			for i, r := range chains[1-side] {
				expectArrival(t, e.Device, rooms[side], i, longest, r.Region.Mem[r.Off:][:r.Len])
				again := verbs.Receive{ID: receiveID + uint64(i), Region: rooms[side], Off: i * longest, Len: longest}
				must(t, "PostRecv", e.PostRecv([]verbs.Receive{again}))
			}
			e.Device.Expect(sendID+depth-1, verbs.Success)
		}
	}
}

// One pair fails and one has no receive. The others, on the same devices, go on.
func pairsKeepApart(t *testing.T, a, b *Device) {
	const pairs = 12
	stuck, _ := Pair(a, b, 2, 64)
	stuck.Send(1, nil)
	broken, _ := Pair(a, b, 2, 64)
	broken.Fail()
	var rooms [pairs]*verbs.Region
	for i := range pairs {
		from, to := Pair(a, b, 2, 64)
		rooms[i] = to.Receive(receiveID+uint64(i), 1, 64)
		from.Send(sendID+uint64(i), Pattern(i, 64))
	}
	for i, room := range rooms {
		a.Expect(sendID+uint64(i), verbs.Success)
		b.Expect(receiveID+uint64(i), verbs.Success)
		if !bytes.Equal(room.Mem[:64], Pattern(i, 64)) {
			t.Errorf("pair %d did not get its own bytes", i)
		}
	}
}

// A device may round a queue up, but not without bound.
func fullQueuesRefuse(t *testing.T, a, b *Device) {
	const most = 1024
	e, _ := Pair(a, b, 4, 64)
	room := e.Memory(64)
	for queue, post := range map[string]func() error{
		"send":    func() error { return e.PostSend([]verbs.Request{{}}) },
		"receive": func() error { return e.PostRecv([]verbs.Receive{{Region: room, Len: 64}}) },
	} {
		taken, err := 0, post()
		for ; err == nil && taken < most; err = post() {
			taken++
		}
		if taken < 4 || !errors.Is(err, verbs.ErrQueueFull) {
			t.Errorf("a %s queue of 4 took %d and then gave %v, want ErrQueueFull", queue, taken, err)
		}
	}
}
