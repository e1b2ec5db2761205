package shm

import (
	"errors"
	"net"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/verbstest"
)

const (
	victimReceives = 4
	victimRoom     = 256
	firstReceive   = 100
)

// A duel is a connection whose one end breaks the rules, beside one that keeps them.
type duel struct {
	t            testing.TB
	liar, victim *verbstest.End
	honest, host *verbstest.End // host is on the victim's device
}

func newDuel(t testing.TB) *duel {
	far, near := open(t), open(t)
	d := &duel{t: t}
	d.liar, d.victim = verbstest.Pair(far, near, victimReceives, victimRoom)
	d.honest, d.host = verbstest.Pair(far, near, 4, 64)
	d.victim.Receive(firstReceive, victimReceives, victimRoom)
	near.Drain()
	return d
}

func (d *duel) ring() []byte { return pairOf(d.liar).sender.out.mem }

// forge writes the word of a record.
func (d *duel) forge(at int, sequence uint32, kind recordKind, value int) {
	wordAt(d.ring(), at).Store(tagOf(sequence)<<32 | uint64(kind)<<24 | uint64(value))
}

func (d *duel) control(message string, fds ...int) error {
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	return unix.Sendmsg(pairOf(d.liar).socket, []byte(message), rights, nil, sendFlags)
}

// expectAbort checks that the victim's pair fails for the given reason, and no other pair does.
func (d *duel) expectAbort(reason string) {
	d.t.Helper()
	near := d.victim.Device
	testenv.Eventually(d.t, "the victim to fail", func() bool {
		for range clockPolls {
			near.Drain()
		}
		return pairOf(d.victim).failed()
	})
	select {
	case event := <-near.Events():
		if event.Kind != verbs.QueuePairFatal || event.QPN != d.victim.Endpoint().QPN || !strings.Contains(event.Text, reason) {
			d.t.Errorf("got event %+v, want one for the victim that says %q", event, reason)
		}
	default:
		d.t.Errorf("got no event, want one that says %q", reason)
	}
	d.expectHonestPairWorks()
}

func (d *duel) expectHonestPairWorks() {
	d.t.Helper()
	room := d.host.Receive(1, 1, 64)
	d.honest.Send(2, []byte("unharmed"))
	if c := d.host.Device.Expect(1, verbs.Success); string(room.Mem[:c.Len]) != "unharmed" {
		d.t.Errorf("the honest pair got %q", room.Mem[:c.Len])
	}
}

func TestBadRingFailsOnlyItsPair(t *testing.T) {
	for name, tt := range map[string]struct {
		lie    func(*duel)
		reason string
	}{
		"unknown kind":          {func(d *duel) { d.forge(headerSize, 0, 3, 0) }, "unknown kind"},
		"payload past the end":  {func(d *duel) { d.forge(headerSize, 0, plainRecord, 1<<24-1) }, "leads from"},
		"jump to the end":       {func(d *duel) { d.forge(headerSize, 0, jumpRecord, len(d.ring())/lineSize) }, "leads from"},
		"jump into the header":  {func(d *duel) { d.forge(headerSize, 0, jumpRecord, 0) }, "leads from"},
		"jumps that never stop": {func(d *duel) { d.forge(1024, 1, jumpRecord, 32); d.forge(headerSize, 0, jumpRecord, 16) }, "jump to a jump"},
		"more SENDs than receives": {func(d *duel) {
			for i := range victimReceives + 1 {
				d.forge(headerSize+i*lineSize, uint32(i), plainRecord, 0)
			}
		}, "no receive posted"},
		"segments read that were never written": {func(d *duel) {
			own := pairOf(d.liar).own
			own.posted.Store(1 << 40)
			own.finished.Store(1)
			for p := make([]byte, victimRoom); !pairOf(d.victim).failed(); d.victim.Device.Drain() {
				d.victim.Post(verbs.Request{Signalled: true, Len: len(p), Inline: [][]byte{p}})
			}
		}, "segments read"},
	} {
		t.Run(name, func(t *testing.T) {
			checkNothingLeaks(t)
			d := newDuel(t)
			tt.lie(d)
			d.expectAbort(tt.reason)
		})
	}
}

func TestBreachShowsInTheFirstFlushedReceive(t *testing.T) {
	d := newDuel(t)
	d.forge(headerSize, 0, 3, 0)
	d.victim.Device.Expect(firstReceive, verbs.DeviceError)
	d.victim.Device.Expect(firstReceive+1, verbs.Flushed)
}

// memfd returns a descriptor that is closed at the test's end.
func memfd(t testing.TB, size int64, flags, withSeals int) int {
	fd, err := unix.MemfdCreate("test", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING|flags)
	if err != nil && flags != 0 {
		t.Skipf("this kernel has no such memfd: %v", err)
	}
	check(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	check(t, unix.Ftruncate(fd, size))
	_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, withSeals)
	check(t, err)
	return fd
}

func TestBadControlMessageFailsOnlyItsPair(t *testing.T) {
	export := func(size int64, flags, withSeals, times int) func(*duel) error {
		return func(d *duel) (err error) {
			for range times {
				err = errors.Join(err, d.control("E", memfd(d.t, size, flags, withSeals)))
			}
			return err
		}
	}
	for name, tt := range map[string]struct {
		lie    func(*duel) error
		reason string
	}{
		"unknown":                {func(d *duel) error { return d.control("?") }, "control message"},
		"too long":               {func(d *duel) error { return d.control("DD") }, "too long"},
		"doorbell not asked for": {func(d *duel) error { return d.control("D") }, "not asked for"},
		"export of nothing":      {func(d *duel) error { return d.control("E") }, "0 descriptors"},
		"as many descriptors as fit": {func(d *duel) error {
			fds := make([]int, maxRights)
			for i := range fds {
				fds[i] = int(os.Stderr.Fd())
			}
			return d.control("E", fds...)
		}, "253 descriptors"},
		"not a memfd":     {func(d *duel) error { return d.control("E", pairOf(d.honest).socket) }, "not a sealed memfd"},
		"can shrink":      {export(4096, 0, seals&^unix.F_SEAL_SHRINK, 1), "not a sealed memfd"},
		"can get holes":   {export(4096, 0, seals&^unix.F_SEAL_FUTURE_WRITE, 1), "not a sealed memfd"},
		"huge pages":      {export(1<<30, unix.MFD_HUGETLB, seals, 1), "ordinary pages"},
		"empty":           {export(0, 0, seals, 1), "has 0 bytes"},
		"too much in all": {export(maxExportBytes/4+1, 0, seals, 4), "outside 1 to"},
		"too many":        {export(1, 0, seals, verbs.MaxExports+1), "more than 64"},
	} {
		t.Run(name, func(t *testing.T) {
			checkNothingLeaks(t)
			d := newDuel(t)
			check(t, tt.lie(d))
			d.expectAbort(tt.reason)
		})
	}
}

// The last close of a socket that lingers over unsent bytes blocks.
func TestDescriptorThatBlocksCloseDelaysNobody(t *testing.T) {
	for name, seen := range map[string]bool{"read by Poll": true, "still queued at Close": false} {
		t.Run(name, func(t *testing.T) {
			d := newDuel(t)
			listener, err := net.Listen("tcp4", "127.0.0.1:0")
			check(t, err)
			defer listener.Close() // resets the connection, which ends the lingering
			fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
			check(t, err)
			check(t, unix.Connect(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: listener.Addr().(*net.TCPAddr).Port}))
			for p := make([]byte, 1<<20); unix.Send(fd, p, sendFlags) == nil; {
			}
			check(t, unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1, Linger: 3600}))
			check(t, d.control("E", fd))
			unix.Close(fd)

			watchdog := time.AfterFunc(testenv.Patience, func() { listener.Close() })
			if seen {
				d.expectAbort("not a sealed memfd")
			}
			check(t, d.victim.Close())
			d.expectHonestPairWorks()
			if !watchdog.Stop() {
				t.Error("the victim waited for the close")
			}
		})
	}
}

func TestPeerCannotChangeOurMemory(t *testing.T) {
	dialer, listener := verbstest.Pair(open(t), open(t), 4, 64)
	export, err := dialer.Export(4096)
	check(t, err)
	copy(export.Mem, "ours")
	_, fds, err := receiveMessage(pairOf(listener).socket, make([]byte, 1))
	check(t, err)
	defer unix.Close(fds[0])
	reopened, err := unix.Open("/proc/self/fd/"+strconv.Itoa(fds[0]), unix.O_RDWR|unix.O_CLOEXEC, 0)
	check(t, err)
	defer unix.Close(reopened)

	for _, fd := range []int{fds[0], reopened} {
		view, err := mapPeer(fd, 4096, 4096)
		check(t, err)
		_, writeErr := unix.Pwrite(fd, []byte("mine"), 0)
		_, mapErr := unix.Mmap(fd, 0, 4096, unix.PROT_WRITE, unix.MAP_SHARED)
		_, sealErr := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_WRITE)
		for attempt, err := range map[string]error{
			"write":                   writeErr,
			"map for writing":         mapErr,
			"add a seal":              sealErr,
			"make a mapping writable": unix.Mprotect(view, unix.PROT_WRITE),
			"make the ring writable":  unix.Mprotect(pairOf(listener).in.mem, unix.PROT_WRITE),
			"shrink":                  unix.Ftruncate(fd, 0),
			"grow":                    unix.Ftruncate(fd, 8192),
			"punch a hole":            unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, 4096),
			"remove pages":            unix.Madvise(view, unix.MADV_REMOVE),
		} {
			if err == nil {
				t.Errorf("the peer could %s", attempt)
			}
		}
		check(t, unix.Munmap(view))
	}
	if got := string(export.Mem[:4]); got != "ours" {
		t.Errorf("the export holds %q, want %q", got, "ours")
	}
}

// The length flips between a good and a bad one while the victim reads it.
func TestWordThatChangesUnderTheReader(t *testing.T) {
	for range 30 {
		d := newDuel(t)
		var started, over atomic.Bool
		done := make(chan struct{})
		go func() {
			defer close(done)
			for !over.Load() {
				d.forge(headerSize, 0, plainRecord, 1<<24-1)
				d.forge(headerSize, 0, plainRecord, 8)
				started.Store(true)
			}
		}()
		testenv.Eventually(t, "the liar to start", started.Load)
		c := d.victim.Device.Take(firstReceive)
		over.Store(true)
		<-done
		if c.Status != verbs.DeviceError && (c.Status != verbs.Success || c.Len != 8) {
			t.Fatalf("got %+v, want 8 bytes or a device error", c)
		}
	}
}

func TestGreedyPeersLeaveMappingsForOthers(t *testing.T) {
	d := newDuel(t)
	budget := &deviceOf(d.victim.Device).mappings
	check(t, budget.take(maxMappings/2, maxMappings)) // as other peers' exports would
	defer budget.give(maxMappings / 2)
	for range assuredExports + 1 {
		_, err := d.liar.Export(1)
		check(t, err)
	}
	d.expectAbort("memory mappings")

	export, err := d.honest.Export(1)
	check(t, err)
	d.host.Post(verbs.Request{ID: 5, Op: verbs.Read, Signalled: true, Region: d.host.Memory(1), Len: 1, RKey: export.RKey})
	d.host.Device.Expect(5, verbs.Success)
}
