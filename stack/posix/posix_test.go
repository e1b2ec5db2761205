package posix_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/posix"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func listen(t testing.TB, options posix.Options) (*posix.Stack, stack.Listener) {
	t.Helper()
	s := posix.New(options)
	t.Cleanup(func() { s.Close() })
	l, err := s.Listen(t.Context(), "127.0.0.1:0")
	must(t, err)
	return s, l
}

func connect(t testing.TB, s stack.Stack, l stack.Listener) (near, far stack.Socket) {
	t.Helper()
	near, err := s.Dial(t.Context(), l.Addr().String())
	must(t, err)
	far, err = l.Accept()
	must(t, err)
	return near, far
}

func pair(t testing.TB, options posix.Options) (near, far stack.Socket) {
	t.Helper()
	s, l := listen(t, options)
	return connect(t, s, l)
}

func TestSuiteOnIPv4(t *testing.T) {
	stacktest.Run(t, posix.New(posix.Options{}), posix.New(posix.Options{}), "127.0.0.1:0")
}

func TestSuiteOnIPv6WithOneProcessor(t *testing.T) {
	probe, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		testenv.Missing(t, "IPv6 on loopback")
	}
	probe.Close()
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	s := posix.New(posix.Options{})
	stacktest.Run(t, s, s, "[::1]:0")
}

func TestDialErrorNamesAddressAndCause(t *testing.T) {
	s, l := listen(t, posix.Options{})
	l.Close()
	_, err := s.Dial(context.Background(), l.Addr().String())
	if !errors.Is(err, syscall.ECONNREFUSED) || !strings.Contains(err.Error(), l.Addr().String()) {
		t.Errorf("got %v, want a refusal that names %s", err, l.Addr())
	}
}

// fill writes until the socket takes no more.
func fill(t testing.TB, s stack.Socket) (total int64) {
	t.Helper()
	for src := (stack.Buffers{stack.Borrow(make([]byte, 1<<20))}); ; {
		n, err := s.TryWriteBuffers(src)
		must(t, err)
		if total += n; n == 0 {
			return total
		}
	}
}

func liveBytes() int {
	runtime.GC()
	runtime.GC() // empties sync.Pool
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

func TestKeptBuffersPinLittle(t *testing.T) {
	near, far := pair(t, posix.Options{})
	const count, size = 500, 1000
	var kept stack.Buffers
	before := liveBytes()
	for range count {
		_, err := near.Write(make([]byte, size))
		must(t, err)
		kept, err = far.ReadBuffers(kept, 64<<10)
		must(t, err)
	}
	if got, most := liveBytes()-before, 4*count*size; got > most {
		t.Errorf("%d kept bytes pin %d, want at most %d", kept.Len(), got, most)
	}
	kept.Release()
}

func TestWaitingSocketIsSmall(t *testing.T) {
	var readers sync.WaitGroup
	defer readers.Wait()
	s, l := listen(t, posix.Options{})
	defer s.Close()
	const pairs = 200
	before := liveBytes()
	for range pairs {
		near, far := connect(t, s, l)
		for _, end := range []stack.Socket{near, far} {
			readers.Go(func() { _, _ = end.ReadBuffers(nil, 64<<10) })
		}
	}
	testenv.Eventually(t, "the readers to sleep", func() bool {
		stacks := make([]byte, 4<<20)
		return bytes.Count(stacks[:runtime.Stack(stacks, true)], []byte("[IO wait")) == 2*pairs
	})
	each := (liveBytes() - before) / (2 * pairs)
	t.Logf("%d bytes of heap for each socket and its goroutine", each)
	if each > 2048 {
		t.Errorf("a waiting socket holds %d bytes, want at most 2048", each)
	}
}

func TestCloseWriteLeavesReadingOpen(t *testing.T) {
	near, far := pair(t, posix.Options{})
	must(t, near.(interface{ CloseWrite() error }).CloseWrite())
	_, err := io.ReadAll(far)
	must(t, err)
	_, err = far.Write([]byte("late"))
	must(t, err)
	far.Close()
	must(t, near.SetReadDeadline(time.Now().Add(testenv.Patience)))
	if got, err := io.ReadAll(near); string(got) != "late" {
		t.Errorf("read %q, %v, want late", got, err)
	}
}
