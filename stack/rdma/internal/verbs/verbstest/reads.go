package verbstest

import (
	"bytes"
	"errors"
	"testing"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// offer exports p, and sends the SEND after which the reader may READ it.
func offer(t *testing.T, owner, reader *End, p []byte) *verbs.Region {
	t.Helper()
	region, err := owner.Export(len(p))
	if errors.Is(err, verbs.ErrNoExport) {
		t.Skip(err)
	}
	must(t, "Export", err)
	if !bytes.Equal(region.Mem, make([]byte, len(p))) {
		t.Fatalf("exported memory is not %d zeros", len(p))
	}
	copy(region.Mem, p)
	const id = 1
	reader.Receive(id, 1, 1)
	owner.Post(verbs.Request{ID: id, Signalled: true})
	owner.Device.Expect(id, verbs.Success)
	reader.Device.Expect(id, verbs.Success)
	return region
}

func readOf(from *verbs.Region, off, n int, into *verbs.Region) verbs.Request {
	return verbs.Request{
		ID: sendID, Op: verbs.Read, Signalled: true,
		Region: into, Len: n, RemoteAddr: from.Addr + uint64(off), RKey: from.RKey,
	}
}

func reads(t *testing.T, a, b *Device) {
	const size = 256 << 10
	reader, owner := Pair(a, b, 4, 64)
	want := Pattern(1, size)
	export, into := offer(t, owner, reader, want), reader.Memory(size+2)
	for _, part := range []struct{ off, n int }{{0, 1}, {size - 1, 1}, {3, 4097}, {1, 64<<10 + 1}, {0, size}} {
		clear(into.Mem)
		r := readOf(export, part.off, part.n, into)
		r.Off = 1
		reader.Post(r)
		a.Expect(sendID, verbs.Success)
		if !bytes.Equal(into.Mem[1:][:part.n], want[part.off:][:part.n]) || into.Mem[0] != 0 || into.Mem[1+part.n] != 0 {
			t.Errorf("a READ of %d bytes at %d gave other bytes, or wrote beside them", part.n, part.off)
		}
	}
	copy(export.Mem, "fresh")
	reader.Post(readOf(export, 0, 5, into))
	if a.Expect(sendID, verbs.Success); string(into.Mem[:5]) != "fresh" {
		t.Errorf("read %q after the owner wrote, want %q", into.Mem[:5], "fresh")
	}
	expectNothing(t, a, b)
}

func readKeepsItsPlace(t *testing.T, a, b *Device) {
	reader, owner := Pair(a, b, 4, 64)
	export, into := offer(t, owner, reader, Pattern(1, 4096)), reader.Memory(4096)
	reader.Post(verbs.Request{ID: sendID - 1, Signalled: true}, readOf(export, 0, 4096, into))
	expectNothing(t, a)
	owner.Receive(receiveID, 1, 64)
	for _, id := range []uint64{sendID - 1, sendID} {
		if got := a.Next(); got.ID != id || got.Status != verbs.Success {
			t.Fatalf("got %+v, want the success of %d", got, id)
		}
	}
	if !bytes.Equal(into.Mem, export.Mem) {
		t.Error("a READ that had to wait gave other bytes")
	}
}

func readOnlyWhatWasExported(t *testing.T, a, b *Device) {
	const size = 4096
	friend, friendsOwner := Pair(a, b, 4, 64)
	secret := Pattern(1, size)
	offer(t, friendsOwner, friend, secret) // so that the next key is one that no other pair has
	friends, local := offer(t, friendsOwner, friend, secret), friendsOwner.Memory(size)
	copy(local.Mem, secret)

	for name, spoil := range map[string]func(*verbs.Request){
		"one byte too far":      func(r *verbs.Request) { r.RemoteAddr += size - 63 },
		"before the start":      func(r *verbs.Request) { r.RemoteAddr-- },
		"an address that wraps": func(r *verbs.Request) { r.RemoteAddr = ^uint64(31) },
		"an unknown key":        func(r *verbs.Request) { r.RKey ^= 0x7f0000 },
		"another pair's export": func(r *verbs.Request) { r.RemoteAddr, r.RKey = friends.Addr, friends.RKey },
		"local memory":          func(r *verbs.Request) { r.RemoteAddr, r.RKey = local.Addr, local.LKey },
	} {
		reader, owner := Pair(a, b, 4, 64)
		into := reader.Memory(64)
		r := readOf(offer(t, owner, reader, Pattern(2, size)), 0, 64, into)
		spoil(&r)
		reader.Post(r)
		if c := a.Take(sendID); c.Status != verbs.RemoteAccess || bytes.Equal(into.Mem[:64], secret[:64]) {
			t.Errorf("%s: the READ ended with %q, want %q and no data", name, c.Status, verbs.RemoteAccess)
		}
		expectBroken(t, reader)
	}

	friend.Post(readOf(friends, 0, size, friend.Memory(size)))
	a.Expect(sendID, verbs.Success)
}

func failEndsAccess(t *testing.T, a, b *Device) {
	reader, owner := Pair(a, b, 4, 64)
	export := offer(t, owner, reader, Pattern(1, 4096))
	owner.Fail()
	reader.Post(readOf(export, 0, 4096, reader.Memory(4096)))
	if c := a.Take(sendID); c.Status == verbs.Success {
		t.Error("a READ succeeded after the owner's Fail")
	}
}

// The queues are of the least depth, since exports must use none of it.
func everyExportIsReadable(t *testing.T, a, b *Device) {
	reader, owner := Pair(a, b, 1, 64)
	var exports [verbs.MaxExports]*verbs.Region
	for i := range exports {
		exports[i] = offer(t, owner, reader, Pattern(i, 4096))
	}
	into := reader.Memory(4096)
	for i, export := range exports {
		reader.Post(readOf(export, 0, 4096, into))
		if a.Expect(sendID, verbs.Success); !bytes.Equal(into.Mem, Pattern(i, 4096)) {
			t.Errorf("export %d gave other bytes", i)
		}
	}
}
