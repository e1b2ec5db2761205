package rdma

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack"
)

const childRole = "MSGR_RDMA_TEST_CHILD"

// serveIfChild makes the test binary a server, until its standard input ends.
func serveIfChild() {
	role, addr, _ := strings.Cut(os.Getenv(childRole), " ")
	if role == "" {
		return
	}
	st, err := New(Options{})
	if err != nil {
		panic(err)
	}
	l, err := st.Listen(context.Background(), addr)
	if err != nil {
		panic(err)
	}
	fmt.Println(l.Addr())
	go func() {
		for {
			s, err := l.Accept()
			if err != nil {
				return
			}
			go map[string]func(stack.Socket){"echo": echo, "sink": sink}[role](s)
		}
	}()
	_ = readError(os.Stdin)
	os.Exit(0)
}

func echo(s stack.Socket) {
	defer s.Close()
	var got stack.Buffers
	for err := error(nil); err == nil; {
		if got, err = s.ReadBuffers(got[:0], 64<<10); err == nil {
			_, err = s.WriteBuffers(got)
			got.Release()
		}
	}
}

// sink answers each MiB with a byte. It holds the MiB until then, as a messenger would.
func sink(s stack.Socket) {
	defer s.Close()
	var got stack.Buffers
	for err := error(nil); err == nil; got = got[:0] {
		for have := 0; have < 1<<20 && err == nil; have = got.Len() {
			got, err = s.ReadBuffers(got, 1<<20-have)
		}
		got.Release()
		if err == nil {
			_, err = s.Write(make([]byte, 1))
		}
	}
}

// startChild starts a server, and returns its address.
func startChild(t testing.TB, role, listenOn string) (*os.Process, string) {
	if runtime.GOOS != "linux" {
		t.Skip("shm needs Linux")
	}
	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), childRole+"="+role+" "+listenOn), os.Stderr
	if _, err := cmd.StdinPipe(); err != nil {
		t.Fatal(err)
	}
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	addr, err := bufio.NewReader(out).ReadString('\n')
	if err != nil {
		t.Fatal(err)
	}
	return cmd.Process, strings.TrimSpace(addr)
}

func dialChild(t testing.TB, on fabric, role string, o Options) (*node, stack.Socket, *os.Process) {
	a, b := on(t, o, Options{})
	child, addr := startChild(t, role, b.addr)
	s, err := a.Dial(t.Context(), addr)
	if err != nil {
		t.Fatal(err)
	}
	return a, s, child
}

func stoppedPeerTimesOut(t *testing.T, on fabric, timeout time.Duration) {
	a, s, child := dialChild(t, on, "echo", Options{Timeout: timeout})
	transfer(t, s, s, pattern(100))
	if err := child.Signal(syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	var err error
	for err == nil {
		_, err = s.Write(pattern(1000))
	}
	report := wantTimeout(t, a, s, err, QueuePeerCredits)
	if report.LastHeard < timeout || report.SendCredits != 0 {
		t.Errorf("the peer was heard %v ago and %d credits are left, want %v or more and 0", report.LastHeard, report.SendCredits, timeout)
	}
	if a.value("tx_probes") == 0 {
		t.Error("the peer was not probed")
	}
}

func TestStoppedPeerTimesOut(t *testing.T) {
	t.Parallel()
	stoppedPeerTimesOut(t, onShm, 500*time.Millisecond)
}

func killedPeerFreesEverything(t *testing.T, on fabric) {
	a, s, child := dialChild(t, on, "echo", Options{})
	written := goWrite(s, pattern(32<<20))
	if _, err := io.ReadFull(s, make([]byte, 1<<20)); err != nil {
		t.Fatal(err)
	}
	if err := child.Kill(); err != nil {
		t.Fatal(err)
	}
	if err := <-written; err == nil {
		t.Error("the write to a killed peer succeeded")
	}
	if err := readError(s); err == nil {
		t.Error("the death of the peer read as a clean end")
	}
	s.Close()
	for _, gauge := range []string{"active_queue_pair", "inqueue_rx_chunks", "rx_bufs_in_use", "inflight_tx_chunks", "exported_bytes"} {
		a.await(gauge, 0)
	}
	testenv.Eventually(t, "the socket to be forgotten", func() bool { return len(a.Dump().Sockets) == 0 })
}

func TestKilledPeerFreesEverything(t *testing.T) { killedPeerFreesEverything(t, onShm) }
