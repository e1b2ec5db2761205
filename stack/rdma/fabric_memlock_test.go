//go:build linux

package rdma_test

import (
	"bytes"
	"context"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma"
)

// asLimitedUser runs the test again in a process without privileges, under the
// usual memlock limit. It reports whether this is that process.
func asLimitedUser(t *testing.T) bool {
	testenv.Lab(t)
	if os.Geteuid() != 0 {
		labCheck(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: 8 << 20, Max: 8 << 20}))
		if host, err := rdma.InspectHost(rdma.Options{}); err != nil || host.MemlockLimit != 8<<20 {
			t.Fatalf("the limit in force is %d, %v; want 8 MiB", host.MemlockLimit, err)
		}
		return true
	}
	const nobody = 65534
	child := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.run=^"+t.Name()+"$")
	child.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	out, err := child.CombinedOutput()
	if t.Logf("%s", out); err != nil || !strings.Contains(string(out), "--- PASS") {
		t.Errorf("as a user: %v", err)
	}
	return false
}

func TestLabLargestMessageUnderTheUsualMemlock(t *testing.T) {
	if !asLimitedUser(t) {
		return
	}
	// The period is odd, so a chunk out of place shows.
	payload := make([]byte, 256<<20)
	filled, _ := rand.NewChaCha8([32]byte{}).Read(payload[:1<<20+1])
	for filled < len(payload) {
		filled += copy(payload[filled:], payload[:filled])
	}
	// An emulated processor is silent for a long time while it sums so much.
	patient := messenger.Policy{Keepalive: 5 * time.Minute, StallTimeout: 5 * time.Minute}
	intact := make(chan bool, 1)
	addr0, addr1 := testenv.Lab(t)
	server := newLabHost(t, addr0, patient, func(_ context.Context, _ *messenger.Conn, m *messenger.Message) {
		rest, same := payload, m.Data.Len() == len(payload)
		for _, piece := range m.Data {
			if same {
				rest, same = bytes.CutPrefix(rest, piece.Bytes())
			}
		}
		intact <- same
	})
	addr, err := server.Listen(t.Context(), addr0+":0")
	labCheck(t, err)
	conn, err := newLabHost(t, addr1, patient, nil).Dial(t.Context(), addr.String())
	labCheck(t, err)

	labCheck(t, conn.Send(t.Context(), &messenger.Message{Data: stack.Buffers{stack.Borrow(payload)}}))
	select {
	case ok := <-intact:
		if pulled := server.count(t, "rx_pulled_bytes"); !ok || pulled == 0 {
			t.Errorf("got intact = %v with %d bytes pulled, want the same bytes, by READ", ok, pulled)
		}
	case <-conn.Context().Done():
		t.Fatal(conn.Err())
	}
}

func TestLabMemlockRefusesOnlyTheNewConnection(t *testing.T) {
	if !asLimitedUser(t) {
		return
	}
	r := newLabRig(t, messenger.Lossy)
	var err error
	dialled := 0
	for ; err == nil && dialled < 1000; dialled++ {
		_, err = r.client.Dial(t.Context(), r.addr)
	}
	if t.Log(dialled, err); dialled <= 200 {
		t.Errorf("connection %d was refused, want 200 to fit, with both their ends", dialled)
	}
	wantLabError(t, err, "ibverbs: pin ", "memlock limit of 8388608", "ulimit -l", "ms_async_rdma_peer_credits")
	r.exchange(2 * len(labSizes))
}
