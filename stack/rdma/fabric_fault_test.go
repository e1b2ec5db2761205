//go:build linux

package rdma_test

import (
	"context"
	"errors"
	"io"
	"net"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
)

func TestLabSessionResumesAfterTheLinkWasDown(t *testing.T) {
	r := newLabRig(t, messenger.Lossless)
	r.exchange(len(labSizes))
	for _, link := range []string{"eth0", "eth1"} {
		before := r.conn.Dump().Socket.RDMA.QPN
		labCheck(t, r.send(t.Context(), 60)) // still under way when the link goes
		labRun(t, "ip", "link", "set", link, "down")
		func() {
			defer labRun(t, "ip", "link", "set", link, "up")
			testenv.Eventually(t, "the socket to fail", func() bool { return r.conn.Dump().State == "reconnecting" })
			labCheck(t, r.send(t.Context(), len(labSizes)))
		}()
		r.exchange(len(labSizes))
		if after := r.conn.Dump().Socket.RDMA.QPN; after == before {
			t.Errorf("%s: still on queue pair %d", link, after)
		}
	}
	if r.client.count(t, "total_async_events") == 0 {
		t.Error("no asynchronous event was counted")
	}
}

// removeDevice returns only when no process has the device open.
func removeDevice(t *testing.T, device, netdev string) (restore func()) {
	removal := exec.Command("rdma", "link", "delete", device)
	labCheck(t, removal.Start())
	done := make(chan error, 1)
	go func() { done <- removal.Wait() }()
	select {
	case err := <-done:
		labCheck(t, err)
	case <-time.After(testenv.Patience):
		t.Fatalf("the stack still holds %s", device)
	}
	return func() { labRun(t, "rdma", "link", "add", device, "type", "rxe", "netdev", netdev) }
}

func TestLabSendsFailAfterTheDeviceIsRemoved(t *testing.T) {
	r := newLabRig(t, messenger.Lossy)
	r.exchange(len(labSizes))
	held := r.conn.Alloc(1 << 20)
	defer held.Release()
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	failure := make(chan error, 1)
	go func() { failure <- r.send(ctx, 1<<30) }()
	defer removeDevice(t, "rxe1", "eth1")()

	if err := <-failure; !errors.Is(err, net.ErrClosed) || !strings.Contains(err.Error(), "device removed") {
		t.Errorf("Send: got %v, want the Conn ended by the removal", err)
	}
	clear(held.Bytes()) // still mapped
	labCheck(t, errors.Join(r.client.Close(), r.client.stack.Close()))
}

func TestLabSessionResumesWhenTheDeviceReturns(t *testing.T) {
	r := newLabRig(t, messenger.Lossless)
	labCheck(t, r.send(t.Context(), 60))
	func() {
		defer removeDevice(t, "rxe1", "eth1")()
		labCheck(t, r.send(t.Context(), len(labSizes)))
		testenv.Eventually(t, "a dial to fail", func() bool { return r.client.count(t, "handshake_errors") > 1 })
	}()
	r.exchange(len(labSizes))
	if got := r.conn.Dump(); got.Reconnects == 0 || got.Socket.RDMA.Device != "rxe1" {
		t.Errorf("got %d reconnects and device %s, want the session back on rxe1", got.Reconnects, got.Socket.RDMA.Device)
	}
}

func TestLabEveryByteArrivesUnderPacketLoss(t *testing.T) {
	r := newLabRig(t, messenger.Lossy) // so that no replay can hide a failed queue pair
	retries := func() uint64 {
		return r.client.count(t, "completer_retry_err") + r.server.count(t, "completer_retry_err")
	}
	before := retries()
	for _, link := range []string{"eth0", "eth1"} {
		labRun(t, "tc", "qdisc", "add", "dev", link, "root", "netem", "loss", "2%")
		defer labRun(t, "tc", "qdisc", "del", "dev", link, "root")
	}
	r.exchange(12 * len(labSizes))
	if retries() == before {
		t.Error("the devices retransmitted nothing")
	}
}

// relayUntil relays one connection to addr, and cuts it when either direction has had its bytes.
func relayUntil(t *testing.T, front net.Listener, addr string, toServer, toClient int64) {
	client, err := front.Accept()
	if err != nil {
		t.Error(err)
		return
	}
	defer client.Close()
	server, err := net.Dial("tcp", addr)
	if err != nil {
		t.Error(err)
		return
	}
	done := make(chan struct{})
	relay := func(to, from net.Conn, n int64) {
		// Hiding ReadFrom keeps splice's pooled pipes out of the count of descriptors.
		_, _ = io.CopyN(struct{ io.Writer }{to}, from, n) // ends early if the other direction was cut
		server.Close()
		client.Close()
	}
	go func() {
		defer close(done)
		relay(server, client, toServer)
	}()
	relay(client, server, toClient)
	<-done
}

func TestLabBrokenHandshakesLeakNothing(t *testing.T) {
	r := newLabRig(t, messenger.Lossy)
	addr0, _ := testenv.Lab(t)
	front, err := net.Listen("tcp", addr0+":0")
	labCheck(t, err)
	defer front.Close()
	descriptors, chunks := labDescriptors(t), r.server.count(t, "rx_bufs_in_use")

	const all = 1 << 20
	dial := func(toServer, toClient int64) error {
		done := make(chan struct{})
		go func() {
			defer close(done)
			relayUntil(t, front, r.addr, toServer, toClient)
		}()
		socket, err := r.client.stack.Dial(t.Context(), front.Addr().String())
		if err == nil {
			socket.Close()
		}
		<-done
		return err
	}
	const stride = 3 // the shortest record
	for n := int64(0); errors.Join(dial(n, all), dial(all, n)) != nil; n += stride {
		if n > 1000 {
			t.Fatal("no handshake succeeds")
		}
	}
	if r.server.count(t, "handshake_errors") == 0 || r.server.count(t, "created_queue_pair") < 3 {
		t.Error("no handshake broke after its queue pair was made")
	}
	testenv.Eventually(t, "only the first connection's two queue pairs", func() bool { return labQueuePairs(t) == 2 })
	testenv.Eventually(t, "the chunks to come back", func() bool { return r.server.count(t, "rx_bufs_in_use") <= chunks })
	testenv.Eventually(t, "the descriptors to close", func() bool { return labDescriptors(t) <= descriptors })
	r.exchange(len(labSizes))
}
