package posix_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/posix"
)

func TestOptionsReachBothEnds(t *testing.T) {
	for name, tt := range map[string]struct {
		options           posix.Options
		level, name, want int
	}{
		"no delay by default":           {posix.Options{}, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1},
		"Nagle":                         {posix.Options{Nagle: true}, unix.IPPROTO_TCP, unix.TCP_NODELAY, 0},
		"the kernel doubles the buffer": {posix.Options{ReceiveBuffer: 10000}, unix.SOL_SOCKET, unix.SO_RCVBUF, 20000},
		"not multipath":                 {posix.Options{}, unix.SOL_SOCKET, unix.SO_PROTOCOL, unix.IPPROTO_TCP},
	} {
		near, far := pair(t, tt.options)
		for _, s := range []stack.Socket{near, far} {
			if got, err := posix.SocketOption(s, tt.level, tt.name); got != tt.want || err != nil {
				t.Errorf("%s: got %d, %v, want %d", name, got, err, tt.want)
			}
		}
	}
}

func TestDialsFromLocalAddr(t *testing.T) {
	_, far := pair(t, posix.Options{LocalAddr: netip.MustParseAddr("127.0.0.2")})
	if got := far.RemoteAddr().(*net.TCPAddr).IP.String(); got != "127.0.0.2" {
		t.Errorf("dialled from %s, want 127.0.0.2", got)
	}
}

func TestCloseEndsADialPastTheBacklog(t *testing.T) {
	_, l := listen(t, posix.Options{Backlog: 1})
	dialer := posix.New(posix.Options{})
	defer dialer.Close()
	for waiting, start := 0, time.Now(); ; {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		_, err := dialer.Dial(ctx, l.Addr().String())
		cancel()
		if err == nil {
			waiting++
		} else if timeout, ok := errors.AsType[net.Error](err); !ok || !timeout.Timeout() {
			t.Fatal(err)
		} else if waiting >= 2 { // Linux admits one more than the backlog
			break
		}
		if waiting > 20 || time.Since(start) > testenv.Patience {
			t.Fatalf("%d connections wait in a backlog of 1", waiting)
		}
	}
	defer time.AfterFunc(20*time.Millisecond, func() { dialer.Close() }).Stop()
	if _, err := dialer.Dial(t.Context(), l.Addr().String()); !errors.Is(err, net.ErrClosed) {
		t.Errorf("got %v, want net.ErrClosed", err)
	}
}

func TestCloseWithUnreadInputLosesNothing(t *testing.T) {
	near, far := pair(t, posix.Options{})
	_, err := far.Write([]byte("never read"))
	must(t, err)
	testenv.Eventually(t, "the input to arrive", func() bool { return near.Status().TCP.UnreadBytes == 10 })
	written := fill(t, near)
	must(t, near.Close())
	if got, err := io.Copy(io.Discard, far); got != written || err != nil {
		t.Errorf("read %d bytes, %v, want %d and the end", got, err, written)
	}
}

func TestStatusShowsAPeerThatDoesNotRead(t *testing.T) {
	near, far := pair(t, posix.Options{})
	written := fill(t, near)
	testenv.Eventually(t, "every byte to be unsent or unread", func() bool {
		sender, receiver := near.Status().TCP, far.Status().TCP
		return sender.UnsentBytes > 0 && int64(sender.UnsentBytes+receiver.UnreadBytes) == written &&
			receiver.BytesReceived == uint64(receiver.UnreadBytes)
	})
	if got := near.Status().TCP; got.State != "established" || got.RTTMicros == 0 || got.SegmentSize == 0 {
		t.Errorf("got %+v, want an established connection with a round trip and a segment size", *got)
	}
	far.Close()
	near.Close()
	if got := near.Status().TCP.State; got != "close" {
		t.Errorf("state after Close = %q, want close", got)
	}
}

func TestMutedReaderGetsEveryByte(t *testing.T) {
	near, far := pair(t, posix.Options{})
	must(t, far.SetReadDeadline(time.Now().Add(testenv.Patience)))
	read := make(chan error)
	readByte := func() {
		_, err := far.Read(make([]byte, 1))
		read <- err
	}
	mark := func() int {
		value, err := posix.SocketOption(far, unix.SOL_SOCKET, unix.SO_RCVLOWAT)
		must(t, err)
		return value
	}
	writeByte := func() {
		_, err := near.Write([]byte{1})
		must(t, err)
	}

	must(t, posix.Mute(far))
	writeByte()
	go readByte()
	must(t, <-read)

	must(t, posix.Mute(far))
	if got := mark(); got == 1 {
		t.Fatal("the socket is not muted")
	}
	go readByte()
	testenv.Eventually(t, "the reader to unmute before it sleeps", func() bool { return mark() == 1 })
	writeByte()
	must(t, <-read)
}
