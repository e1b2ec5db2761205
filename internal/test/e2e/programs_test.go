//go:build linux

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/asyncmsgr/msgr/admin"
	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

// A transport is the flags that choose a stack, and the names that a result must then give.
type transport struct{ flags, stack, provider string }

var (
	posix = transport{"--stack posix", "posix", "tcp"}
	shm   = transport{"--stack rdma --set ms_async_rdma_provider=shm", "rdma", "shm"}
)

func onEachStack(t *testing.T, test func(*testing.T, transport)) {
	t.Parallel()
	for _, via := range []transport{posix, shm} {
		t.Run(via.provider, func(t *testing.T) {
			t.Parallel()
			test(t, via)
		})
	}
}

// A host is the command, if any, that leads to where programs run.
type host []string

var here host

// start splits each of args at its spaces.
func (h host) start(t *testing.T, name string, args ...string) *process {
	t.Helper()
	return start(t, slices.Concat(h, []string{program(t, name)}, strings.Fields(strings.Join(args, " ")))...)
}

func bench(t *testing.T, args ...string) *process {
	t.Helper()
	return here.start(t, "msgr-bench", args...)
}

// tempDir has a path with no spaces, and short enough for a socket.
func tempDir(t *testing.T) string {
	dir, err := os.MkdirTemp(programDir, "") //nolint:usetesting // t.TempDir has the name of the test in it
	check(t, err)
	return dir
}

// A result has the keys that scripts rely on. It shares no code with the program's own.
type result struct {
	Stack, Provider, Reason, Security, Failure string
	Mode, Alloc                                string
	Size, Depth, Conns                         int
	ReplySize                                  int `json:"reply_size"`
	IdleConns                                  int `json:"idle_conns"`
	Lossless, Verify                           bool
	Rate, Seconds                              float64

	Ops, Errors, Lost, Duplicated, Corrupt, Reconnects int
}

// decode also requires that the object is alone.
func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	return value
}

func (p *process) result() result {
	p.t.Helper()
	return decode[result](p.t, p.stdout.String())
}

// succeeds waits for a run in which everything arrived.
func (p *process) succeeds(via transport) result {
	p.t.Helper()
	r := p.exits(0).result()
	r.wantSound(p.t, via)
	return r
}

func (r result) wantSound(t *testing.T, via transport) {
	t.Helper()
	if r.Errors != 0 {
		t.Errorf("got %+v, want no errors", r)
	}
	r.wantDelivered(t, via)
}

func (r result) wantDelivered(t *testing.T, via transport) {
	t.Helper()
	if r.Ops == 0 || r.Lost != 0 || r.Duplicated != 0 || r.Corrupt != 0 || r.Stack != via.stack || r.Provider != via.provider {
		t.Errorf("got %+v, want messages over %s/%s, with none lost, duplicated or corrupt", r, via.stack, via.provider)
	}
}

// A daemon is a process with an admin socket.
type daemon struct {
	*process
	socket string
	addr   string // of a server
}

func (h host) daemon(t *testing.T, name string, args ...string) *daemon {
	t.Helper()
	socket := filepath.Join(tempDir(t), "asok")
	return &daemon{process: h.start(t, name, append(args, "--admin-socket", socket)...), socket: socket}
}

func (h host) serve(t *testing.T, listen string, args ...string) *daemon {
	t.Helper()
	d := h.daemon(t, "msgr-bench", append([]string{"server --json --listen", listen}, args...)...)
	d.until("it listened", func() bool { return strings.HasSuffix(d.stdout.String(), "\n") })
	d.addr = decode[struct{ Listening string }](t, d.stdout.String()).Listening
	return d
}

var servers atomic.Int32

// serve gives each server a loopback address of its own, so that no other takes its port when it dies.
func serve(t *testing.T, args ...string) *daemon {
	t.Helper()
	return here.serve(t, fmt.Sprintf("127.0.1.%d:0", 1+servers.Add(1)%250), args...)
}

// endless starts a client that goes on until it is stopped, and waits for its traffic.
func (h host) endless(server *daemon, args ...string) *daemon {
	server.t.Helper()
	client := h.daemon(server.t, "msgr-bench", append([]string{"client --json --verify --count 1000000000000 --connect", server.addr}, args...)...)
	client.receives(10)
	return client
}

// stop ends an endless client, which must have had an answer to all that it sent.
func (d *daemon) stop(via transport) result {
	d.t.Helper()
	d.signal(syscall.SIGTERM)
	r := d.exits(1).result()
	r.wantDelivered(d.t, via)
	if r.Errors != 1 || !strings.Contains(r.Failure, "terminated") {
		d.t.Errorf("got %+v, want the signal as the only error", r)
	}
	return r
}

// ask returns what msgrctl prints, or "" while the socket is not served.
func (d *daemon) ask(verb string, words ...string) string {
	d.t.Helper()
	out, err := exec.CommandContext(d.t.Context(), program(d.t, "msgrctl"), append([]string{verb, d.socket}, words...)...).Output()
	if err != nil {
		return ""
	}
	return string(out)
}

// counter adds up a counter over the sections of `perf dump`. It is -1 if there is none.
func (d *daemon) counter(name string) int {
	d.t.Helper()
	// Tests poll this, so it starts no process.
	ctx, cancel := context.WithTimeout(d.t.Context(), testenv.Patience)
	defer cancel()
	sum := -1
	var dump map[string]map[string]json.RawMessage
	if err := (admin.Client{Path: d.socket}).Call(ctx, "perf dump", nil, &dump); err != nil {
		return sum
	}
	for _, section := range dump {
		if value, found := section[name]; found {
			sum = max(sum, 0) + decode[int](d.t, string(value))
		}
	}
	return sum
}

// receives waits until d has received n more messages.
func (d *daemon) receives(n int) {
	d.t.Helper()
	want := d.counter("msgr_recv_messages") + n
	d.until("messages arrived", func() bool { return d.counter("msgr_recv_messages") > want })
}

// explains waits until `msgrctl why` gives the cause and names the peer.
func (d *daemon) explains(cause, peer string) {
	d.t.Helper()
	var words string
	defer func() {
		if d.t.Failed() {
			d.t.Logf("msgrctl why: %s", words)
		}
	}()
	d.until("`msgrctl why` named "+cause+" and "+peer, func() bool {
		words = d.ask("why")
		return strings.Contains(words, "("+cause+")") && strings.Contains(words, peer)
	})
	wantText(d.t, words, "What to do:")
}

func (d *daemon) recovers() {
	d.t.Helper()
	testenv.Eventually(d.t, "the stall to clear", func() bool { return d.ask("why") == "Nothing is stalled.\n" })
}
