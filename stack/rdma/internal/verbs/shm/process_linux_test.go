package shm

import (
	"errors"
	"io"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/verbstest"
)

func (c *child) stop(t *testing.T) {
	check(t, c.Process.Signal(syscall.SIGSTOP))
	var status syscall.WaitStatus
	_, err := syscall.Wait4(c.Process.Pid, &status, syscall.WUNTRACED, nil)
	check(t, err)
}

// expectEcho sends one message to the child and checks what comes back.
func expectEcho(t *testing.T, e *verbstest.End) {
	t.Helper()
	room := e.Receive(1, 1, 64)
	e.Send(2, []byte("echo"))
	e.Device.Expect(2, verbs.Success)
	if c := e.Device.Expect(1, verbs.Success); string(room.Mem[:c.Len]) != "echo" {
		t.Fatalf("got %q back, want %q", room.Mem[:c.Len], "echo")
	}
}

func expectExport(t *testing.T, e *verbstest.End) {
	t.Helper()
	into := e.Memory(exportSize)
	e.Post(verbs.Request{ID: 3, Op: verbs.Read, Signalled: true, Region: into, Len: exportSize, RKey: 1})
	e.Device.Expect(3, verbs.Success)
	if string(into.Mem) != string(verbstest.Pattern(exportSeed, exportSize)) {
		t.Fatal("a READ gave other bytes than the child exported")
	}
}

func TestAnotherUserWithNoMemlock(t *testing.T) {
	testenv.NeedRoot(t)
	const nobody, memlock = 65534, unix.RLIMIT_MEMLOCK
	var limit syscall.Rlimit
	check(t, syscall.Getrlimit(memlock, &limit))
	check(t, syscall.Setrlimit(memlock, &syscall.Rlimit{Max: limit.Max}))
	c, err := startChild(t, parking, syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}})
	check(t, errors.Join(err, syscall.Setrlimit(memlock, &limit)))
	e := open(t).NewEnd(4, 64)
	c.dial(t, e, true)
	expectEcho(t, e)
	expectExport(t, e)
}

func TestAnotherNetworkNamespaceIsUnreachable(t *testing.T) {
	testenv.NeedRoot(t)
	c, err := startChild(t, parking, syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET})
	if err != nil {
		testenv.Missing(t, "network namespaces: "+err.Error())
	}
	check(t, c.in.Encode(open(t).NewEnd(4, 64).Endpoint()))
	if err := c.out.Decode(new(verbs.Endpoint)); !errors.Is(err, io.EOF) {
		t.Fatalf("the child went on with its handshake: %v", err)
	}
	if err := c.Wait(); c.ProcessState.ExitCode() != exitUnreachable {
		t.Errorf("the child ended with %v, want the status for ErrUnreachable", err)
	}
}

func TestKilledPeerFlushesAfterItsSends(t *testing.T) {
	for _, mode := range []string{parking, spinning} {
		t.Run(mode, func(t *testing.T) {
			checkNothingLeaks(t)
			d := open(t)
			c, e := dialChild(t, d, parking, true)
			expectExport(t, e)
			room := e.Receive(10, 2, 64)
			e.Send(1, []byte("last words"))
			testenv.Eventually(t, "the echo to lie in the ring", func() bool {
				_, ok := pairOf(e).in.peek()
				return ok
			})
			check(t, c.Process.Kill())
			_ = c.Wait()

			if got := d.Expect(10, verbs.Success); string(room.Mem[:got.Len]) != "last words" {
				t.Errorf("got %q, want the dead peer's last SEND", room.Mem[:got.Len])
			}
			if mode == spinning { // with no Wait, Poll must see the death by itself
				testenv.Eventually(t, "Poll to notice", func() bool {
					_, err := d.Poll(nil)
					return err == nil && pairOf(e).failed()
				})
			}
			d.Expect(11, verbs.Flushed)
			e.Send(2, nil)
			d.Expect(2, verbs.RetryExceeded)
		})
	}
}

func TestStoppedPeerHoldsOnlyItsOwnPair(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGCONT, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			d := open(t)
			c, e := dialChild(t, d, parking, true)
			c.stop(t)

			// As behind a card, its receives fill and its memory can be read.
			expectExport(t, e)
			e.Receive(100, echoDepth+1, 64)
			for i := range uint64(echoDepth + 1) {
				e.Send(200+i, verbstest.Pattern(int(i), 64))
			}
			if got := len(d.Drain()); got != echoDepth {
				t.Fatalf("%d SENDs completed, want one for each of the peer's %d receives", got, echoDepth)
			}
			_, healthy := dialChild(t, d, parking, false)
			expectEcho(t, healthy)

			check(t, c.Process.Signal(signal))
			if signal == syscall.SIGKILL {
				d.Expect(200+echoDepth, verbs.RetryExceeded)
				return
			}
			d.Expect(200+echoDepth, verbs.Success)
			d.Expect(100+echoDepth, verbs.Success)
		})
	}
}

// Both processes park between any two messages, so each races with an arming.
func TestNoWakeUpIsLostBetweenProcesses(t *testing.T) {
	for _, procs := range []string{"1", "2"} {
		t.Run("GOMAXPROCS="+procs, func(t *testing.T) {
			t.Setenv("GOMAXPROCS", procs)
			d := open(t)
			c, e := dialChild(t, d, parking, false)
			defer time.AfterFunc(testenv.Patience, func() { _ = c.Process.Kill() }).Stop()
			b := newBouncer(e.QueuePair, e.Memory(echoDepth*echoMaxSend))
			check(t, e.PostRecv(b.receives))
			message := verbstest.Pattern(1, 300)
			for i := range 5000 {
				sent := message[:i%len(message)]
				check(t, b.send(sent))
				for range i % 200 { // moves the moment of arming
					_, err := d.Poll(nil)
					check(t, err)
				}
				if got, err := b.next(d.Device, false); err != nil || string(got) != string(sent) {
					t.Fatalf("round %d: got %d bytes and %v, want the %d sent", i, len(got), err, len(sent))
				}
			}
		})
	}
}
