package verbstest

import (
	"bytes"
	"testing"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// expectBroken checks that one more SEND does not succeed.
func expectBroken(t *testing.T, e *End) {
	t.Helper()
	const id = sendID + 1000
	if e.PostSend([]verbs.Request{{ID: id, Signalled: true}}) != nil {
		return
	}
	if c := e.Device.Take(id); c.Status == verbs.Success {
		t.Error("a SEND succeeded on a broken connection")
	}
}

func tooLongForReceive(t *testing.T, a, b *Device) {
	from, to := Pair(a, b, 4, 128)
	room := to.Memory(128)
	copy(room.Mem[64:], Pattern(1, 64))
	must(t, "PostRecv", to.PostRecv([]verbs.Receive{{ID: receiveID, Region: room, Len: 64}}))
	from.Send(sendID, Pattern(2, 65))
	b.Expect(receiveID, verbs.LocalLength, verbs.RemoteInvalid, verbs.DeviceError) // cards differ
	if !bytes.Equal(room.Mem[64:128], Pattern(1, 64)) {
		t.Error("the SEND was written past its receive")
	}
	expectBroken(t, from)
}

func failFlushes(t *testing.T, a, b *Device) {
	e, _ := Pair(a, b, 4, 64)
	e.Post(verbs.Request{ID: sendID}, verbs.Request{ID: sendID + 1, Signalled: true}, verbs.Request{ID: sendID + 2})
	e.Fail()
	e.Fail()
	for i := range uint64(3) {
		if got := a.Next(); got.ID != sendID+i || got.Status != verbs.Flushed {
			t.Fatalf("got %+v, want request %d flushed", got, i)
		}
	}
	expectBroken(t, e)
	expectNothing(t, a)
}

func failKeepsArrivals(t *testing.T, a, b *Device) {
	const sent = 20 // more than one Poll's worth
	from, to := Pair(a, b, sent+2, 64)
	to.Receive(receiveID, sent+2, 64)
	b.Drain()
	for i := range uint64(sent) {
		from.Send(sendID+i, []byte("kept"))
		a.Expect(sendID+i, verbs.Success)
	}
	to.Fail()
	got := b.Drain()
	if len(got) < sent {
		t.Fatalf("Poll came up short after %d of %d arrivals", len(got), sent)
	}
	for i, c := range got {
		want := verbs.Success
		if i >= sent {
			want = verbs.Flushed
		}
		if c.ID != receiveID+uint64(i) || c.Status != want {
			t.Errorf("got %+v, want receive %d to end with %q", c, i, want)
		}
	}
}

func sendsOutliveTheirSender(t *testing.T, a, b *Device) {
	from, to := Pair(a, b, 4, 64)
	from.Receive(receiveID, 1, 64)
	room := to.Receive(receiveID, 3, 64)
	for i := range 3 {
		from.Send(sendID, Pattern(i, 64))
		a.Expect(sendID, verbs.Success)
	}
	must(t, "Close", from.Close())
	expectBroken(t, to)
	for i := range 3 {
		expectArrival(t, b, room, i, 64, Pattern(i, 64))
	}
}

func closeLeavesMemoryAlone(t *testing.T, a, b *Device) {
	from, to := Pair(a, b, 4, 64)
	room := to.Receive(receiveID, 2, 64)
	from.Send(sendID, Pattern(1, 64))
	must(t, "Close", to.Close())
	clear(room.Mem)
	a.Take(sendID)
	expectBroken(t, from)
	b.Drain()
	if !bytes.Equal(room.Mem, make([]byte, len(room.Mem))) {
		t.Error("a receive was filled after Close")
	}
}

// Whatever a queue pair was doing at its Close, the device is as good as before.
func closeAtEveryStep(t *testing.T, a, b *Device) {
	for done := range 5 {
		dialer, listener := a.NewEnd(4, 64), b.NewEnd(4, 64)
		dialer.Receive(1, 4, 64)
		listener.Receive(1, 4, 64)
		d, l := dialer.Endpoint(), listener.Endpoint()
		steps := []func() error{
			func() error { return listener.Connect(d, LinkOf(d, l, false)) },
			func() error { return dialer.Connect(l, LinkOf(d, l, true)) },
			func() error { return dialer.Established(t.Context()) },
			func() error { return listener.Established(t.Context()) },
		}
		for _, step := range steps[:done] {
			must(t, "a step of the handshake", step())
		}
		dialer.Fail()
		a.Drain()
		must(t, "Close", dialer.Close())
		must(t, "Close", listener.Close())
	}
	from, to := Pair(a, b, 4, 64)
	room := to.Receive(receiveID, 1, 64)
	from.Send(sendID, []byte("still good"))
	expectArrival(t, b, room, 0, 64, []byte("still good"))
}
