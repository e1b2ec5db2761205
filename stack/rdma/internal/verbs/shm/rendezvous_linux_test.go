package shm

import (
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/verbstest"
)

// knock connects to e's rendezvous socket, and sends a message unless it is nil.
func knock(t testing.TB, e *verbstest.End, message []byte, fds ...int) int {
	socket, err := newSocket()
	check(t, err)
	t.Cleanup(func() { unix.Close(socket) })
	check(t, unix.Connect(socket, socketName(e.Endpoint().GID)))
	if message != nil {
		check(t, unix.Sendmsg(socket, message, unix.UnixRights(fds...), nil, sendFlags))
	}
	return socket
}

func TestStrangersCannotTakeTheDialer(t *testing.T) {
	checkNothingLeaks(t)
	dialer, listener := open(t).NewEnd(4, 64), open(t).NewEnd(4, 64)
	ring := memfd(t, 1<<16, 0, seals)
	halfInformed := proofOf([16]byte{}, dialer.Endpoint().GID)
	strangers := []int{
		knock(t, dialer, nil),
		knock(t, dialer, []byte("GET / HTTP/1.1\r\n\r\n")),
		knock(t, dialer, append(halfInformed[:], version), ring),
		knock(t, dialer, make([]byte, 4096), ring, ring),
		knock(t, listener, append(halfInformed[:], version), ring),
	}
	verbstest.Connect(dialer, listener)

	room := listener.Receive(1, 1, 64)
	dialer.Send(2, []byte("for the peer"))
	if c := listener.Device.Expect(1, verbs.Success); string(room.Mem[:c.Len]) != "for the peer" {
		t.Errorf("the peer got %q", room.Mem[:c.Len])
	}
	for i, socket := range strangers {
		if n, fds, _ := receiveMessage(socket, make([]byte, 64)); n+len(fds) > 0 {
			t.Errorf("stranger %d got %d bytes and %d descriptors", i, n, len(fds))
		}
	}
	late, err := newSocket()
	check(t, err)
	defer unix.Close(late)
	if err := unix.Connect(late, socketName(dialer.Endpoint().GID)); err == nil {
		t.Error("the rendezvous socket still takes connections")
	}
}

// The real dialer is elsewhere, and someone here who has seen its socket's name sends the hello back.
func TestSquatterCannotTakeTheListener(t *testing.T) {
	checkNothingLeaks(t)
	listener, squatter := open(t).NewEnd(4, 64), open(t).NewEnd(4, 64)
	check(t, listener.Connect(squatter.Endpoint(), verbs.Link{}))
	socket, _, err := unix.Accept4(pairOf(squatter).listener, unix.SOCK_CLOEXEC)
	check(t, err)
	defer unix.Close(socket)
	var message hello
	_, fds, err := receiveMessage(socket, message[:])
	check(t, err)
	defer unix.Close(fds[0])
	check(t, unix.Sendmsg(socket, message[:], unix.UnixRights(fds...), nil, sendFlags))

	if err := listener.Established(t.Context()); !errors.Is(err, errStranger) {
		t.Errorf("Established gave %v, want %v", err, errStranger)
	}
	if listener.PostSend([]verbs.Request{{}}) == nil {
		t.Error("the listener sent to the squatter")
	}
}

func TestBadHelloSaysWhatIsWrong(t *testing.T) {
	peer := verbs.Endpoint{LID: verbs.SharedMemoryLID, GID: [16]byte{1}}
	for reason, tt := range map[string]struct {
		version      byte
		size         int64
		seals, rings int
	}{
		"speaks version 2":   {version + 1, 1 << 16, seals, 1},
		"0 descriptors":      {version, 1 << 16, seals, 0},
		"2 descriptors":      {version, 1 << 16, seals, 2},
		"not a sealed memfd": {version, 1 << 16, 0, 1},
		"has 384 bytes":      {version, headerSize, seals, 1},
		"has 67108865 bytes": {version, maxRingSize + 1, seals, 1},
	} {
		t.Run(reason, func(t *testing.T) {
			checkNothingLeaks(t)
			dialer := open(t).NewEnd(4, 64)
			proven, ring := proofOf(peer.GID, dialer.Endpoint().GID), memfd(t, tt.size, 0, tt.seals)
			knock(t, dialer, append(proven[:], tt.version), []int{ring, ring}[:tt.rings]...)
			if err := dialer.Connect(peer, verbs.Link{Dialer: true}); err == nil || !strings.Contains(err.Error(), reason) {
				t.Errorf("Connect gave %v", err)
			}
		})
	}
}

func TestPeerThatIsNotHereIsUnreachable(t *testing.T) {
	checkNothingLeaks(t)
	d := open(t)
	for name, remote := range map[string]func(own verbs.Endpoint) verbs.Endpoint{
		"another host":    func(e verbs.Endpoint) verbs.Endpoint { e.GID[0]++; return e },
		"a real device":   func(verbs.Endpoint) verbs.Endpoint { return verbs.Endpoint{LID: 1} },
		"our own address": func(e verbs.Endpoint) verbs.Endpoint { return e },
	} {
		for _, dialer := range []bool{false, true} {
			e := d.NewEnd(4, 64)
			if err := e.Connect(remote(e.Endpoint()), verbs.Link{Dialer: dialer}); !errors.Is(err, verbs.ErrUnreachable) {
				t.Errorf("%s, dialer %t: got %v, want ErrUnreachable", name, dialer, err)
			}
		}
	}
}

func TestDialerRunsAheadOfTheListener(t *testing.T) {
	start := func(t *testing.T) (dialer, listener *verbstest.End) {
		dialer, listener = open(t).NewEnd(4, 64), open(t).NewEnd(4, 64)
		check(t, listener.Connect(dialer.Endpoint(), verbs.Link{}))
		check(t, dialer.Connect(listener.Endpoint(), verbs.Link{Dialer: true}))
		check(t, dialer.Established(t.Context()))
		return dialer, listener
	}
	t.Run("and closes", func(t *testing.T) {
		dialer, listener := start(t)
		listener.Receive(1, 2, 64)
		dialer.Send(9, nil)
		check(t, errors.Join(dialer.Close(), listener.Established(t.Context())))
		listener.Device.Expect(1, verbs.Success)
		listener.Device.Expect(2, verbs.Flushed)
	})
	t.Run("and parks for a receive", func(t *testing.T) {
		dialer, listener := start(t)
		dialer.Send(9, nil)
		if dialer.Device.Drain(); !deviceOf(dialer.Device).armAll() {
			t.Fatal("the dialer would not arm")
		}
		listener.Receive(1, 1, 64)
		check(t, listener.Established(t.Context()))
		dialer.Device.Expect(9, verbs.Success)
	})
}

// setUp goes as far as it can toward a READ between two new queue pairs, and closes them.
func setUp(t *testing.T, d *verbstest.Device, between func()) error {
	config := verbs.QueuePairConfig{SendDepth: 1, RecvDepth: 1}
	var (
		dialer, listener verbs.QueuePair
		export           *verbs.Region
	)
	defer func() {
		for _, q := range []verbs.QueuePair{dialer, listener} {
			if q != nil {
				check(t, q.Close())
			}
		}
		if export != nil {
			check(t, export.Free())
		}
	}()
	for _, step := range []func() error{
		func() (err error) { dialer, err = d.NewQueuePair(config); return err },
		func() (err error) { listener, err = d.NewQueuePair(config); return err },
		func() error { return listener.Connect(dialer.Endpoint(), verbs.Link{}) },
		func() error { return dialer.Connect(listener.Endpoint(), verbs.Link{Dialer: true}) },
		func() error { return dialer.Established(t.Context()) },
		func() error { return listener.Established(t.Context()) },
		func() (err error) { export, err = dialer.Export(1); return err },
		func() error {
			into := &verbs.Region{Mem: make([]byte, 1)}
			check(t, listener.PostSend([]verbs.Request{{ID: 1, Op: verbs.Read, Signalled: true, Region: into, Len: 1, RKey: 1}}))
			if d.Take(1).Status != verbs.Success {
				return errors.New((<-d.Events()).Text)
			}
			return nil
		},
	} {
		between()
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func TestDescriptorsRunOutAtEveryStep(t *testing.T) {
	checkNothingLeaks(t)
	d := open(t)
	var usual unix.Rlimit
	check(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &usual))
	failures := 0
	for spare := range 2 {
		for scarceFrom := range 8 {
			step := 0
			err := setUp(t, d, func() {
				if step++; step-1 == scarceFrom {
					deviceOf(d).closers.Wait()
					lowest, err := unix.Dup(int(os.Stderr.Fd()))
					check(t, errors.Join(err, unix.Close(lowest)))
					check(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: uint64(lowest + spare), Max: usual.Max}))
				}
			})
			check(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &usual))
			if err != nil {
				failures++
				if !strings.Contains(err.Error(), unix.EMFILE.Error()) {
					t.Errorf("%d spare from step %d: got %v, which does not name the cause", spare, scarceFrom, err)
				}
			}
		}
	}
	if failures < 8 {
		t.Errorf("only %d set-ups failed", failures)
	}
	check(t, setUp(t, d, func() {}))
}
