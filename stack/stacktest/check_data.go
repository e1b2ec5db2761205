package stacktest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/msgr/stack"
)

// noise returns n bytes that depend only on the seed.
func noise(seed byte, n int) []byte {
	p := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(p) // never fails
	return p
}

// anySize is as likely to be tiny as large, so that it falls on both sides of
// whatever thresholds a stack has.
func anySize(random *rand.Rand) int { return 1 + random.IntN(1<<random.IntN(20)) }

func sameBytes(got, want []byte) error {
	if bytes.Equal(got, want) {
		return nil
	}
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	return fmt.Errorf("got %d bytes, want %d, and they differ from byte %d", len(got), len(want), at)
}

func send(s stack.Socket, data []byte) error {
	if n, err := s.Write(data); err != nil || n != len(data) {
		return errors.Join(fmt.Errorf("a Write took %d of %d bytes", n, len(data)), err)
	}
	return nil
}

func expect(s stack.Socket, want []byte) error {
	got := make([]byte, len(want))
	if n, err := io.ReadFull(s, got); err != nil {
		return fmt.Errorf("after reading %d of %d bytes: %w", n, len(want), err)
	}
	return sameBytes(got, want)
}

// exchange checks that both directions work.
func exchange(near, far stack.Socket) error {
	there, back := noise(1, 100), noise(2, 100)
	return together(
		func() error { return send(near, there) }, func() error { return expect(far, there) },
		func() error { return send(far, back) }, func() error { return expect(near, back) })
}

// readBuffers is ReadBuffers with its contract checked.
func readBuffers(s stack.Socket, limit int) (stack.Buffers, error) {
	mark := []byte("mark")
	got, err := s.ReadBuffers(stack.Buffers{stack.Borrow(mark)}, limit)
	if len(got) == 0 || !bytes.Equal(got[0].Bytes(), mark) {
		return nil, errors.New("ReadBuffers dropped what dst already held")
	}
	got = got[1:]
	switch {
	case err != nil && len(got) > 0:
		return nil, errors.New("ReadBuffers both appended and failed: " + err.Error())
	case err == nil && (got.Len() < 1 || got.Len() > limit):
		return nil, fmt.Errorf("ReadBuffers appended %d bytes, want 1 to %d", got.Len(), limit)
	}
	return got, err
}

// hold reads n bytes and releases none.
func hold(s stack.Socket, n int) (held stack.Buffers, err error) {
	for n > 0 {
		got, err := readBuffers(s, n)
		if err != nil {
			held.Release()
			return nil, fmt.Errorf("with %d bytes to go: %w", n, err)
		}
		held, n = append(held, got...), n-got.Len()
	}
	return held, nil
}

// A tracked is counted memory that is wiped when it comes back, so that a
// socket which reads it later sends the wrong bytes.
type tracked struct {
	block    stack.Block
	memory   []byte
	recycled atomic.Int32
}

func track(data []byte) (*tracked, stack.Buffer) {
	t := &tracked{memory: bytes.Clone(data)}
	return t, t.block.Lend(t.memory, t)
}

func (t *tracked) Recycle() {
	clear(t.memory)
	t.recycled.Add(1)
}

// anyBuffer returns a copy of data in borrowed, counted or the socket's own memory.
func anyBuffer(s stack.Socket, random *rand.Rand, data []byte) (stack.Buffer, error) {
	switch random.IntN(3) {
	case 0:
		return stack.Borrow(bytes.Clone(data)), nil
	case 1:
		if b, ok := s.Alloc(len(data)); ok {
			if b.Len() != len(data) {
				return b, fmt.Errorf("Alloc(%d) gave %d bytes", len(data), b.Len())
			}
			copy(b.Bytes(), data)
			return b, nil
		}
	}
	_, b := track(data)
	return b, nil
}

// writeAnyhow writes the start of data by a random method, and says how much.
// It reuses the memory as soon as the contract allows.
func writeAnyhow(s stack.Socket, random *rand.Rand, data []byte) (int, error) {
	if random.IntN(4) == 0 {
		piece := bytes.Clone(data[:min(anySize(random), len(data))])
		defer clear(piece)
		return len(piece), send(s, piece)
	}
	var src stack.Buffers
	for range 1 + random.IntN(4) {
		rest := data[src.Len():]
		if len(rest) == 0 {
			break
		}
		b, err := anyBuffer(s, random, rest[:min(anySize(random), len(rest))])
		if err != nil {
			return 0, err
		}
		src = append(src, b)
	}
	mine := slices.Clone(src)
	defer func() {
		for _, b := range mine {
			if b.Owner() == nil {
				clear(b.Bytes())
			}
		}
		mine.Release()
	}()
	write, least := s.WriteBuffers, mine.Len()
	if random.IntN(3) == 0 {
		write, least = s.TryWriteBuffers, 0
	}
	n, err := write(src)
	if err != nil || n < int64(least) || n > int64(mine.Len()) {
		return 0, errors.Join(fmt.Errorf("a write took %d of %d bytes", n, mine.Len()), err)
	}
	if !bytes.Equal(src.AppendTo(nil), data[:mine.Len()]) {
		return 0, errors.New("a write changed src")
	}
	return int(n), nil
}

func writeAllAnyhow(s stack.Socket, seed uint64, data []byte) error {
	for random := rand.New(rand.NewPCG(seed, 0)); len(data) > 0; {
		n, err := writeAnyhow(s, random, data)
		if err != nil {
			return err
		}
		data = data[n:]
	}
	return nil
}

// expectAnyhow reads by random methods, some of them about to time out.
func expectAnyhow(s stack.Socket, seed uint64, want []byte) error {
	var got []byte
	for random := rand.New(rand.NewPCG(seed, 1)); len(got) < len(want); {
		var deadline time.Time
		if random.IntN(4) == 0 {
			deadline = time.Now().Add(time.Duration(random.IntN(200)) * time.Microsecond)
		}
		err := s.SetReadDeadline(deadline)
		if err != nil {
			return err
		}
		if size := anySize(random); random.IntN(2) == 0 {
			var n int
			got = slices.Grow(got, size)
			n, err = s.Read(got[len(got) : len(got)+size])
			got = got[:len(got)+n]
		} else {
			var pieces stack.Buffers
			pieces, err = readBuffers(s, size)
			got = pieces.AppendTo(got)
			pieces.Release()
		}
		if err != nil && (deadline.IsZero() || !errors.Is(err, os.ErrDeadlineExceeded)) {
			return fmt.Errorf("after %d bytes: %w", len(got), err)
		}
	}
	return sameBytes(got, want)
}

func anyMixOfCalls(near, far stack.Socket) error {
	there, back := noise(1, 3<<20), noise(2, 3<<20)
	return together(
		func() error { return writeAllAnyhow(near, 1, there) },
		func() error { return expectAnyhow(far, 1, there) },
		func() error { return writeAllAnyhow(far, 2, back) },
		func() error { return expectAnyhow(near, 2, back) })
}

func readTimeoutLosesNothing(near, far stack.Socket) error {
	for _, wait := range []time.Duration{-time.Second, 5 * time.Millisecond} {
		if err := far.SetReadDeadline(time.Now().Add(wait)); err != nil {
			return err
		}
		_, err := readBuffers(far, 1)
		if err := wantError("ReadBuffers past its deadline", err, os.ErrDeadlineExceeded); err != nil {
			return err
		}
	}
	if err := far.SetReadDeadline(time.Time{}); err != nil {
		return err
	}
	return exchange(near, far)
}

func heldBuffersNeverStopTheStream(near, far stack.Socket) error {
	data := noise(3, 4<<20)
	write := func(s stack.Socket) error {
		_, err := s.WriteBuffers(stack.Buffers{stack.Borrow(data)})
		return err
	}
	var heldNear, heldFar stack.Buffers
	err := together(
		func() error { return write(near) },
		func() error { return write(far) },
		func() (err error) { heldNear, err = hold(near, len(data)); return err },
		func() (err error) { heldFar, err = hold(far, len(data)); return err })
	if err != nil {
		return err
	}
	defer heldNear.Release()
	defer heldFar.Release()
	_, _ = near.Close(), far.Close()
	return errors.Join(sameBytes(heldNear.AppendTo(nil), data), sameBytes(heldFar.AppendTo(nil), data))
}

// manyPieces goes past any limit on gathering, with empty pieces in between.
func manyPieces(near, far stack.Socket) error {
	data := noise(4, 3*2500)
	src := stack.Buffers{{}}
	for piece := range slices.Chunk(data, 3) {
		src = append(src, stack.Borrow(piece), stack.Buffer{})
	}
	return together(func() error { return expect(far, data) }, func() error {
		for _, src := range []stack.Buffers{nil, {{}, {}}, src} {
			if n, err := near.WriteBuffers(src); err != nil || n != int64(src.Len()) {
				return errors.Join(fmt.Errorf("WriteBuffers took %d of %d bytes in %d pieces", n, src.Len(), len(src)), err)
			}
		}
		return nil
	})
}

// unbounded is more than any socket should take while its peer does not read.
const unbounded = 256 << 20

func tryWriteNeverWaits(near, far stack.Socket) error {
	data := noise(5, 100_003)
	var taken []byte
	for {
		n, err := near.TryWriteBuffers(stack.Buffers{stack.Borrow(data[:7]), stack.Borrow(data[7:])})
		if err != nil {
			return fmt.Errorf("TryWriteBuffers after %d bytes: %w", len(taken), err)
		}
		if n == 0 {
			break
		}
		if taken = append(taken, data[:n]...); len(taken) > unbounded {
			return fmt.Errorf("the socket took %d bytes that nobody reads", len(taken))
		}
	}
	if err := expect(far, taken); err != nil {
		return err
	}
	return exchange(near, far)
}
