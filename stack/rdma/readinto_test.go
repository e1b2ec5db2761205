package rdma

import (
	"bytes"
	"errors"
	"net"
	"os"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/stream"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/fake"
)

func TestReadIntoCopiesNothing(t *testing.T) { eachFabric(t, readIntoCopiesNothing) }

func readIntoCopiesNothing(t *testing.T, on fabric) {
	l, want := on.link(t, Options{}), pattern(1<<20+1)
	fill := func(dst stack.Buffer) {
		written := goWrite(l.near, want)
		for at := 0; at < dst.Len(); {
			n, err := l.far.(*socket).ReadInto(dst.Slice(at, min(at+300<<10, dst.Len())))
			if at += n; err != nil {
				t.Fatal(err)
			}
		}
		if mustFinish(t, written); !bytes.Equal(dst.Bytes(), want) {
			t.Error("wrong bytes")
		}
	}
	exported, ok := l.far.Alloc(len(want))
	if !ok {
		t.Fatal("no exported memory")
	}
	defer exported.Release()
	fill(exported)
	l.b.want("fixup_copy_count", 0)
	l.b.want("rx_bytes", len(want))

	fill(stack.Borrow(make([]byte, len(want))))
	if l.far.Status().Provider == "shm" {
		l.b.want("fixup_copy_count", 0)
	} else {
		l.b.want("fixup_copy_count", len(want)) // a device never sees Go's memory
	}
	transfer(t, l.near, l.far, want)
}

func TestReadIntoOutlastsItsPull(t *testing.T) {
	for name, tt := range map[string]struct {
		end  func(stack.Socket) error
		next error
	}{
		"deadline": {func(s stack.Socket) error { return s.SetReadDeadline(time.Unix(1, 0)) }, os.ErrDeadlineExceeded},
		"Close":    {stack.Socket.Close, net.ErrClosed},
	} {
		t.Run(name, func(t *testing.T) {
			sender := fake.New()
			puller := sender.Peer(fake.Config{})
			near, far := fakeNode(t, sender, Options{}).dial(fakeNode(t, puller, Options{}).listen())
			dst, _ := far.Alloc(200 << 10)
			defer dst.Release()
			release := puller.HoldSends()
			mustWrite(t, near, pattern(dst.Len()))
			done := make(chan int, 1)
			go func() {
				n, _ := far.(*socket).ReadInto(dst)
				done <- n
			}()
			testenv.Eventually(t, "the READ", far.(*socket).placing)
			if err := tt.end(far); err != nil {
				t.Fatal(err)
			}
			select {
			case <-done:
				t.Fatal("ReadInto returned while the device could write")
			case <-time.After(50 * time.Millisecond):
			}
			release()
			if n := <-done; n != dst.Len() || !bytes.Equal(dst.Bytes(), pattern(n)) {
				t.Errorf("%d bytes, or wrong ones", n)
			}
			if _, err := far.(*socket).ReadInto(dst); !errors.Is(err, tt.next) {
				t.Errorf("then %v, want %v", err, tt.next)
			}
		})
	}
}

func TestStuckPullIsEndedWithItsQueuePair(t *testing.T) {
	sender := fake.New()
	puller := sender.Peer(fake.Config{})
	near, far := fakeNode(t, sender, Options{}).dial(fakeNode(t, puller, Options{Timeout: time.Hour}).listen())
	dst, _ := far.Alloc(200 << 10)
	defer dst.Release()
	defer puller.HoldSends()()
	mustWrite(t, near, pattern(dst.Len()))
	go func() {
		testenv.Eventually(t, "the READ", far.(*socket).placing)
		_ = far.SetReadDeadline(time.Unix(1, 0))
	}()
	if n, err := far.(*socket).ReadInto(dst); n != 0 || !errors.Is(err, errPlacingStuck) {
		t.Errorf("got %d bytes and %v", n, err)
	}
}

func (s *socket) placing() (placing bool) {
	s.update(func(m *stream.Stream) { placing = m.Placing() })
	return placing
}
