package chunk

import (
	"bytes"
	"errors"
	"testing"

	"pgregory.net/rapid"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/clock"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/meter"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/fake"
)

type deafWriter struct{}

func (deafWriter) Notify() {}

func TestGateServesWaitersInTurn(t *testing.T) {
	var g Gate
	claims := make([]Claim, 3)
	for i := range claims {
		claims[i].Writer = deafWriter{}
		g.Join(&claims[i])
	}
	g.Leave(&claims[0])
	g.Release(1)
	if newcomer := new(Claim); g.Take(newcomer) || g.Take(&claims[2]) || !g.Take(&claims[1]) {
		t.Error("the token did not go to the longest waiter alone")
	}
	if g.Leave(&claims[1]); !g.Take(&claims[2]) {
		t.Error("an unused token was not passed on")
	}
}

func TestArenaNeverOverlapsAndMendsItself(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var a Arena
		for range 2 {
			a.add(region{Region: &verbs.Region{Mem: make([]byte, 16*exportUnit)}})
		}
		var held [8]stack.Buffer
		for _, slot := range rapid.SliceOf(rapid.IntRange(0, len(held)-1)).Draw(t, "slots") {
			held[slot].Release()
			held[slot], _ = a.carve(rapid.IntRange(1, 8*exportUnit).Draw(t, "size"))
			copy(held[slot].Bytes(), bytes.Repeat([]byte{byte(slot)}, held[slot].Len()))
			for i, b := range held {
				if bytes.Count(b.Bytes(), []byte{byte(i)}) != b.Len() {
					t.Fatalf("piece %d overwrote piece %d", slot, i)
				}
			}
		}
		stack.Buffers(held[:]).Release()
		if len(a.gaps) != 2 || a.gaps[0].len+a.gaps[1].len != a.bytes {
			t.Fatalf("the empty arena has the gaps %v", a.gaps)
		}
	})
}

// open returns pools on host. At the test's end they must have left nothing on it.
func open(t *testing.T, host *fake.Host, budget *Budget) *Memory {
	device, err := host.Open("fake0")
	if err != nil {
		t.Fatal(err)
	}
	m := New(Config{
		Device: device, Budget: budget, BufferSize: 16 << 10, SendBuffers: 1024, ReceiveBuffers: 1024,
		Clock: clock.New(), Counters: new(meter.Counters), Marks: new(meter.Marks),
		Warn: func(_, msg string, attrs ...any) { t.Error(msg, attrs) },
	})
	t.Cleanup(func() {
		m.Close()
		if err := errors.Join(device.Close(), host.Misuses()); err != nil {
			t.Error(err)
		}
	})
	return m
}

const slabChunks = SmallestSlab / (16 << 10)

func TestTrimFreesOnlyWhatLayUnused(t *testing.T) {
	host := fake.NewWith(fake.Config{Pinnable: 8 << 20})
	p := open(t, host, new(Budget)).Receive
	use := func(n int) {
		chunks, err := p.Reserve(n)
		if err != nil {
			t.Fatal(err)
		}
		for _, c := range chunks {
			p.Put(c)
		}
	}
	for _, step := range []struct{ used, slabs int }{{3 * slabChunks, 3}, {slabChunks + 1, 2}, {slabChunks + 1, 2}, {0, 0}} {
		use(step.used)
		more := p.Trim()
		if got := int(host.Pinned() / SmallestSlab); got != step.slabs || more != (got > 0) {
			t.Errorf("after the use of %d chunks: %d slabs and more = %t, want %d", step.used, got, more, step.slabs)
		}
	}
}

func TestTrimLeavesASendChunkForEveryToken(t *testing.T) {
	p := open(t, fake.NewWith(fake.Config{Pinnable: 8 << 20}), new(Budget)).Send
	p.Grow(3 * slabChunks)
	claims := make([]Claim, slabChunks+1)
	for i := range claims {
		p.Gate.Take(&claims[i])
	}
	for _, wantSlabs := range []int{2, 1} {
		p.Trim()
		p.Trim()
		if got := p.State().Free; got != wantSlabs*slabChunks {
			t.Errorf("%d chunks are free, want %d", got, wantSlabs*slabChunks)
		}
		for i := range claims {
			p.Gate.Leave(&claims[i])
		}
	}
	if got := p.Gate.Free(); got != slabChunks {
		t.Errorf("the gate has %d tokens, want %d", got, slabChunks)
	}
}

func TestWorkersTogetherLeaveRoomForConnections(t *testing.T) {
	const limit = 8 << 20
	host, budget := fake.NewWith(fake.Config{Pinnable: limit}), new(Budget)
	first, second := open(t, host, budget), open(t, host, budget)
	for _, m := range []*Memory{first, second} {
		if m.Receive.Grow(1000); m.Receive.MayGrow() {
			t.Error("a pool that was refused memory tries again at once")
		}
	}
	if got, want := host.Pinned(), int64(limit/8*optionalEighths-SmallestSlab); got != want {
		t.Errorf("%d bytes are pinned, want %d", got, want)
	}
	if second.Pull.Grow(1); second.Pull.State().Free == 0 {
		t.Error("busy windows left no chunk to pull with")
	}
	chunks, err := second.Short.Reserve(3<<10 - 256)
	if err != nil {
		t.Error(err)
	}
	for _, c := range chunks {
		c.Pool.Put(c)
	}
}
