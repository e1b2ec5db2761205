package stacktest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/msgr/stack"
)

// moment lets a goroutine reach its wait. A check holds whether or not it has.
const moment = 20 * time.Millisecond

func addressesAndStatus(near, far stack.Socket) error {
	for _, s := range []stack.Socket{near, far} {
		if s.LocalAddr() == nil || s.RemoteAddr() == nil {
			return fmt.Errorf("got addresses %v and %v, want both", s.LocalAddr(), s.RemoteAddr())
		}
		if status := s.Status(); status.Stack == "" || status.Provider == "" {
			return fmt.Errorf("got status %+v, want a stack and a provider", status)
		}
	}
	if got, want := near.RemoteAddr().String(), far.LocalAddr().String(); got != want {
		return fmt.Errorf("the dialer's RemoteAddr is %s, want its peer's LocalAddr, %s", got, want)
	}
	return nil
}

func contextBoundsOnlyTheCall(f *fixture) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	l, err := f.listen(ctx)
	if err != nil {
		return err
	}
	near, far, err := f.connect(ctx, l)
	if err != nil {
		return err
	}
	cancel()
	time.Sleep(moment)
	if err := exchange(near, far); err != nil {
		return fmt.Errorf("after the context of Dial ended: %w", err)
	}
	if _, _, err := f.connect(context.Background(), l); err != nil {
		return fmt.Errorf("after the context of Listen ended: %w", err)
	}
	_, _, err = f.connect(ctx, l)
	return wantError("Dial with a cancelled context", err, context.Canceled)
}

func concurrentDials(f *fixture) error {
	l, err := f.listen(context.Background())
	if err != nil {
		return err
	}
	var tasks []func() error
	for i := range byte(4) {
		tasks = append(tasks, func() error {
			// These two need not be each other's peers.
			near, far, err := f.connect(context.Background(), l)
			if err != nil {
				return err
			}
			data := noise(i, 1000)
			return together(
				func() error { return send(near, data) },
				func() error { _, err := io.CopyN(far, far, int64(len(data))); return err },
				func() error { return expect(near, data) })
		})
	}
	return together(tasks...)
}

// jam writes b again and again to a socket whose peer does not read. It returns
// once that makes no progress, with the error that will end the writing.
func jam(s stack.Socket, b stack.Buffer) <-chan error {
	var written atomic.Int64
	result := start(func() error {
		for written.Load() < unbounded {
			n, err := s.WriteBuffers(stack.Buffers{b})
			if written.Add(n); err != nil {
				return err
			}
		}
		return nil
	})
	for last := int64(-1); last != written.Load(); time.Sleep(moment) {
		last = written.Load()
	}
	return result
}

func countedBuffersComeBackOnce(f *fixture) error {
	endings := []struct {
		name string
		end  func(near, far stack.Socket) error
		want error // nil for any
	}{
		{"Close", func(near, _ stack.Socket) error { return near.Close() }, net.ErrClosed},
		{"the peer's Close", func(_, far stack.Socket) error { return far.Close() }, nil},
		{"a timeout", func(near, _ stack.Socket) error { return near.SetWriteDeadline(time.Now()) }, os.ErrDeadlineExceeded},
	}
	for _, ending := range endings {
		near, far, err := f.pair()
		if err != nil {
			return err
		}
		memory, b := track(noise(6, 256<<10))
		stuck := jam(near, b)
		if err := ending.end(near, far); err != nil {
			return err
		}
		if err = <-stuck; err == nil {
			return fmt.Errorf("WriteBuffers did not fail after %s", ending.name)
		}
		if ending.want != nil && !errors.Is(err, ending.want) {
			return wantError("WriteBuffers after "+ending.name, err, ending.want)
		}
		f.close()
		if memory.recycled.Load() != 0 {
			return fmt.Errorf("after %s, the socket released its caller's reference", ending.name)
		}
		b.Release()
		err = f.eventually(func() error {
			if got := memory.recycled.Load(); got != 1 {
				return fmt.Errorf("after %s, a written Buffer was recycled %d times, want 1", ending.name, got)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func stuckSocketDelaysNoOther(f *fixture) error {
	near, far, err := f.pair()
	if err != nil {
		return err
	}
	data := noise(7, 1<<20)
	stuck := jam(near, stack.Borrow(data))
	near.Status()
	far.Status()
	if _, err := near.TryWriteBuffers(stack.Buffers{stack.Borrow(data)}); err != nil {
		return fmt.Errorf("TryWriteBuffers beside a stuck write: %w", err)
	}
	otherNear, otherFar, err := f.pair()
	if err != nil {
		return err
	}
	err = together(func() error { return send(otherNear, data) }, func() error { return expect(otherFar, data) })
	f.close()
	if <-stuck == nil {
		return fmt.Errorf("the socket took %d bytes that nobody reads", unbounded)
	}
	return err
}

func closeDeliversWhatWasWritten(f *fixture) error {
	for _, size := range []int{0, 1, 1 << 20} {
		near, far, err := f.pair()
		if err != nil {
			return err
		}
		data := noise(8, size)
		err = together(func() error {
			_, b := track(data)
			defer b.Release()
			_, err := near.WriteBuffers(stack.Buffers{b})
			return errors.Join(err, near.Close())
		}, func() error {
			time.Sleep(moment)
			if err := expect(far, data); err != nil {
				return err
			}
			_, err := readBuffers(far, 1)
			_, again := far.Read(make([]byte, 1))
			return errors.Join(wantError("ReadBuffers at the end", err, io.EOF), wantError("Read at the end", again, io.EOF))
		})
		if err != nil {
			return err
		}
		f.close()
	}
	return nil
}

func closeInterrupts(near, _ stack.Socket) error {
	reading := start(func() error { _, err := readBuffers(near, 1); return err })
	time.Sleep(moment)
	closeAgain := func() error { _ = near.Close(); return nil } // a second Close may fail
	_ = together(closeAgain, closeAgain, closeAgain)
	return errors.Join(wantError("a waiting ReadBuffers", <-reading, net.ErrClosed), wantClosed(near))
}

func wantClosed(s stack.Socket) error {
	one := make([]byte, 1)
	_, read := s.Read(one)
	_, lend := readBuffers(s, 1)
	_, write := s.Write(one)
	_, gather := s.WriteBuffers(stack.Buffers{stack.Borrow(one)})
	s.Status()
	if n, _ := s.TryWriteBuffers(stack.Buffers{stack.Borrow(one)}); n != 0 {
		return errors.New("TryWriteBuffers took bytes after Close")
	}
	return errors.Join(
		wantError("Read after Close", read, net.ErrClosed), wantError("ReadBuffers after Close", lend, net.ErrClosed),
		wantError("Write after Close", write, net.ErrClosed), wantError("WriteBuffers after Close", gather, net.ErrClosed))
}

func listenerClose(f *fixture) error {
	l, err := f.listen(context.Background())
	if err != nil {
		return err
	}
	near, far, err := f.connect(context.Background(), l)
	if err != nil {
		return err
	}
	accept := func() error { _, err := l.Accept(); return err }
	accepting := start(accept)
	time.Sleep(moment)
	if err := l.Close(); err != nil {
		return err
	}
	_ = l.Close() // a second Close may fail
	if _, _, err := f.connect(context.Background(), l); err == nil {
		return errors.New("a closed listener accepted a socket")
	}
	return errors.Join(
		wantError("a waiting Accept", <-accepting, net.ErrClosed),
		wantError("Accept after Close", accept(), net.ErrClosed),
		exchange(near, far))
}

func closedSocketsLeaveNothing(f *fixture) error {
	const rounds = 12
	census := func() (goroutines, descriptors int) {
		open, _ := os.ReadDir("/dev/fd") // none are counted where it is missing
		return runtime.NumGoroutine(), len(open)
	}
	goroutinesBefore, descriptorsBefore := census()
	for range rounds {
		if err := onPair(exchange)(f); err != nil {
			return err
		}
		f.close()
	}
	return f.eventually(func() error {
		// A stack may keep a few for itself, but not one for each socket.
		goroutines, descriptors := census()
		goroutines, descriptors = goroutines-goroutinesBefore, descriptors-descriptorsBefore
		if max(goroutines, descriptors) >= rounds/2 {
			return fmt.Errorf("%d closed connections left %d goroutines and %d descriptors", rounds, goroutines, descriptors)
		}
		return nil
	})
}

func stackClose(f *fixture) error {
	ctx := context.Background()
	l, err := f.listen(ctx)
	if err != nil {
		return err
	}
	near, far, err := f.connect(ctx, l)
	if err != nil {
		return err
	}
	data := noise(9, 200<<10)
	var held stack.Buffers
	err = together(func() error { return send(near, data) }, func() (err error) { held, err = hold(far, len(data)); return err })
	if err != nil {
		return err
	}
	defer held.Release()
	own, _ := near.Alloc(len(data))
	defer own.Release()
	copy(own.Bytes(), data)

	accepting := start(func() error { _, err := l.Accept(); return err })
	reading := start(func() error { _, err := readBuffers(near, 1); return err })
	time.Sleep(moment)
	stacks := []stack.Stack{f.dialer, f.listener}
	var failures []error
	for i, s := range slices.Repeat(stacks, 2) {
		if err := s.Close(); i == 0 { // a second Close may fail
			failures = append(failures, err)
		}
		_, dial := s.Dial(ctx, l.Addr().String())
		_, listen := s.Listen(ctx, f.addr)
		failures = append(failures,
			wantError("Dial on a closed stack", dial, net.ErrClosed),
			wantError("Listen on a closed stack", listen, net.ErrClosed))
	}
	if <-reading == nil {
		failures = append(failures, errors.New("a waiting ReadBuffers did not fail"))
	}
	return errors.Join(errors.Join(failures...),
		wantError("a waiting Accept", <-accepting, net.ErrClosed), wantClosed(near), wantClosed(far),
		sameBytes(held.AppendTo(nil), data), sameBytes(own.Bytes(), data[:own.Len()]))
}
