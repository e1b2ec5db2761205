package ibverbs

import (
	"bytes"
	"errors"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/verbstest"
)

func labPorts(t *testing.T) (a, b verbstest.Port) {
	addr0, addr1 := testenv.Lab(t)
	provider, err := New(Config{GIDIndex: -1})
	check(t, err)
	return verbstest.Port{Provider: provider, Addr: netip.MustParseAddr(addr0)}, verbstest.Port{Provider: provider, Addr: netip.MustParseAddr(addr1)}
}

func openLab(t *testing.T) (a, b *verbstest.Device) {
	portA, portB := labPorts(t)
	return verbstest.Open(t, portA), verbstest.Open(t, portB)
}

func check(t *testing.T, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

func run(t *testing.T, command ...string) {
	t.Helper()
	if out, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", command, err, out)
	}
}

func TestLabContract(t *testing.T) {
	a, b := labPorts(t)
	verbstest.Run(t, func(*testing.T) (verbstest.Port, verbstest.Port) { return a, b })
}

func TestLabForcedWrongChoicePrintsTheTable(t *testing.T) {
	_, addr1 := testenv.Lab(t)
	for _, config := range []Config{{Device: "mlx5_0", GIDIndex: -1}, {Port: 2, GIDIndex: -1}, {GIDIndex: 9}} {
		if _, err := New(config); err == nil || errors.Is(err, verbs.ErrNoDevice) || !strings.Contains(err.Error(), addr1) {
			t.Errorf("%+v: got %v, want a refusal with the table", config, err)
		}
	}
}

// A container is given some device files, and sees every device in sysfs.
func TestLabOnlyDevicesThatOpenAreGuessed(t *testing.T) {
	_, addr1 := testenv.Lab(t)
	hide := func(name string) {
		check(t, os.Rename("/dev/infiniband/"+name, "/dev/"+name))
		t.Cleanup(func() { check(t, os.Rename("/dev/"+name, "/dev/infiniband/"+name)) })
	}
	hide("uverbs0")
	provider, err := New(Config{GIDIndex: -1})
	check(t, err)
	for _, local := range []string{"127.0.0.1", "198.51.100.1", addr1} {
		if path, err := provider.Choose(netip.MustParseAddr(local)); err != nil || path.Device != "rxe1" {
			t.Errorf("%s: got %+v, %v; want rxe1", local, path, err)
		}
	}
	hide("uverbs1")
	if _, err := New(Config{GIDIndex: -1}); !errors.Is(err, verbs.ErrNoDevice) || !strings.Contains(err.Error(), "pass /dev/infiniband") {
		t.Errorf("got %v, want ErrNoDevice and what a container lacks", err)
	}
}

func TestLabCompletionQueuesAreAdded(t *testing.T) {
	a, b := openLab(t)
	const sends = 150 // more than one chain, and than one poll
	var senders []*verbstest.End
	var rooms []*verbs.Region
	for i := range uint64(5) {
		from, to := verbstest.Pair(a, b, 5000, 64)
		senders, rooms = append(senders, from), append(rooms, to.Receive(i*sends, sends, 1))
	}
	for i, from := range senders {
		var requests []verbs.Request
		for j := range sends {
			requests = append(requests, verbs.Request{Len: 1, Inline: [][]byte{{byte(j)}}, Signalled: j == sends-1})
		}
		from.Post(requests...)
		a.Expect(0, verbs.Success)
		for j := range sends {
			if got, want := b.Next(), (verbs.Completion{ID: uint64(i*sends + j), Len: 1}); got != want || rooms[i].Mem[j] != byte(j) {
				t.Fatalf("got %+v with the byte %d, want %+v", got, rooms[i].Mem[j], want)
			}
		}
	}
	for depth, want := range map[int]string{16000: "a queue has at most 32767", b.Limits().MaxDepth + 1: "exceeds the device's"} {
		if _, err := b.NewQueuePair(verbs.QueuePairConfig{Path: b.Path, SendDepth: depth, RecvDepth: depth}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("depth %d: got %v, want %q", depth, err, want)
		}
	}
}

func TestLabExportBetweenLostPackets(t *testing.T) {
	a, b := openLab(t)
	owner, reader := verbstest.Pair(a, b, 8, 64)
	for range 2 {
		reader.Receive(1, 2, 1)
		run(t, "tc", "qdisc", "add", "dev", "eth0", "root", "netem", "loss", "100%")
		errBefore := owner.PostSend([]verbs.Request{{}})
		export, err := owner.Export(4096)
		errAfter := owner.PostSend([]verbs.Request{{Signalled: true}})
		run(t, "tc", "qdisc", "del", "dev", "eth0", "root")
		check(t, errors.Join(errBefore, err, errAfter))
		copy(export.Mem, "exported")
		a.Expect(0, verbs.Success)
		b.Expect(2, verbs.Success)

		into := reader.Memory(4096)
		reader.Post(verbs.Request{Op: verbs.Read, Signalled: true, Region: into, Len: 4096, RemoteAddr: export.Addr, RKey: export.RKey})
		if b.Expect(0, verbs.Success); !bytes.Equal(into.Mem, export.Mem) {
			t.Errorf("read %q, want %q", into.Mem[:8], export.Mem[:8])
		}
	}
}

func TestLabPostingAndPollingAllocateNothing(t *testing.T) {
	a, b := openLab(t)
	from, to := verbstest.Pair(a, b, 4, 64)
	receives := []verbs.Receive{{Region: to.Memory(64), Len: 64}}
	requests := []verbs.Request{{Signalled: true, Len: 5, Inline: [][]byte{[]byte("hello")}}}
	completions := make([]verbs.Completion, 1)
	await := func(d verbs.Device) {
		d.Wake()
		for n, err := d.Poll(completions); n == 0; n, err = d.Poll(completions) {
			check(t, errors.Join(err, d.Wait()))
		}
	}
	if got := testing.AllocsPerRun(100, func() {
		check(t, errors.Join(to.PostRecv(receives), from.PostSend(requests)))
		await(b)
		await(a)
	}); got != 0 {
		t.Errorf("got %v allocations a message, want 0", got)
	}
}

func awaitEvent(t *testing.T, d verbs.Device, kind verbs.EventKind, port uint8) {
	t.Helper()
	for got := (verbs.Event{}); got.Kind != kind || got.Port != port; {
		select {
		case got = <-d.Events():
		case <-time.After(testenv.Patience):
			t.Fatalf("no event of kind %d for port %d; the last was %+v", kind, port, got)
		}
	}
}

func TestLabPortEvents(t *testing.T) {
	_, b := openLab(t)
	run(t, "ip", "link", "set", "eth1", "down")
	awaitEvent(t, b, verbs.PortDown, 1)
	run(t, "ip", "link", "set", "eth1", "up")
	awaitEvent(t, b, verbs.PortUp, 1)
}

func TestLabRemovalIsAnEvent(t *testing.T) {
	_, b := openLab(t)
	removal := exec.Command("rdma", "link", "delete", "rxe1")
	check(t, removal.Start())
	awaitEvent(t, b, verbs.DeviceFatal, 0)
	check(t, b.Close())
	check(t, removal.Wait())
	run(t, "rdma", "link", "add", "rxe1", "type", "rxe", "netdev", "eth1")
	openLab(t)
}
