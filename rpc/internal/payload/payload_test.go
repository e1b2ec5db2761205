package payload

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/asyncmsgr/msgr/stack"
)

type owner struct{ lent *int }

func (o owner) Recycle() { *o.lent-- }

func TestTakeSplitsAnyPieces(t *testing.T) {
	whole := make([]byte, 4*Large)
	_, _ = rand.NewChaCha8([32]byte{}).Read(whole) // never fails
	for seed := range uint64(2000) {
		r := rand.New(rand.NewPCG(seed, 0))
		length := func() int { return r.IntN([]int{1, 3, 2 * tiny, 2 * Large}[r.IntN(4)]) }
		size, bulk, lent := length(), length(), 0
		var data stack.Buffers
		for rest := whole[:size+bulk]; len(rest) > 0; lent++ {
			n := min(length(), len(rest))
			data, rest = append(data, new(stack.Block).Lend(rest[:n], owner{&lent})), rest[n:]
		}
		soon := r.IntN(2) == 0
		p := Take(data, size, soon, new(stack.Pool))
		data.Release()
		if !soon && max(size, bulk) < Large && lent != 0 {
			t.Fatalf("seed %d: a small payload that may wait keeps %d of the stack's buffers", seed, lent)
		}
		if last := len(p.Bulk) - 1; bulk >= Large && &p.Bulk[last].Bytes()[p.Bulk[last].Len()-1] != &whole[size+bulk-1] {
			t.Fatalf("seed %d: the bulk was copied", seed)
		}
		if r.IntN(2) == 0 {
			p.Detach()
		}
		if !bytes.Equal(p.Message.Bytes(), whole[:size]) || !bytes.Equal(p.Bulk.AppendTo(nil), whole[size:size+bulk]) {
			t.Fatalf("seed %d: %d and %d bytes became %d and %d, or changed", seed, size, bulk, p.Message.Len(), p.Bulk.Len())
		}
		if p.Release(); lent != 0 {
			t.Fatalf("seed %d: %d buffers did not come back", seed, lent)
		}
	}
}
