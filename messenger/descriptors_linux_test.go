package messenger_test

import (
	"net"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
)

func TestAcceptRecoversWhenDescriptorsRunOut(t *testing.T) {
	server := start(t, nil, "127.0.0.1", messenger.Options{Handler: echo})
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		t.Fatal(err)
	}
	setLimit := func(soft uint64) {
		if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: soft, Max: limit.Max}); err != nil {
			t.Fatal(err)
		}
	}
	// The client's descriptor must exist before there are none to be had.
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer os.NewFile(uintptr(fd), "client").Close()
	addr, err := net.ResolveTCPAddr("tcp", server.addr)
	if err != nil {
		t.Fatal(err)
	}
	setLimit(0)
	defer setLimit(limit.Cur)
	if err := unix.Connect(fd, &unix.SockaddrInet4{Port: addr.Port, Addr: [4]byte{127, 0, 0, 1}}); err != nil {
		t.Fatal(err)
	}
	testenv.Eventually(t, "accept to fail", func() bool { return server.logged("cannot accept") > 0 })
	time.Sleep(50 * time.Millisecond) // for several more failures

	setLimit(limit.Cur)
	wantEcho(t, start(t, nil, "127.0.0.1", messenger.Options{}).dial(server), 1)
	if got := server.logged("cannot accept", "too many open files"); got != 1 {
		t.Errorf("%d lines logged, want 1", got)
	}
}
