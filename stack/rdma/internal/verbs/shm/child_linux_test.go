package shm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/verbstest"
)

// The test binary is also the other process: an echo server, which spins or parks.
const (
	childVariable = "MSGR_SHM_TEST_CHILD"
	spinning      = "spin"
	parking       = "park"

	echoDepth   = 32
	echoMaxSend = 16 << 10
	exportSize  = 8 << 20
	exportSeed  = 9

	exitUnreachable = 3
)

func childMain(mode string) int {
	err := echo(mode == spinning)
	switch {
	case errors.Is(err, verbs.ErrUnreachable):
		return exitUnreachable
	case err != nil:
		fmt.Fprintln(os.Stderr, "echo server:", err)
		return 1
	}
	return 0
}

// echo is the listener's end. It exports a pattern, and returns each SEND until the pair fails.
func echo(spin bool) error {
	d, err := new(provider).openDevice()
	if err != nil {
		return err
	}
	q, err := d.NewQueuePair(verbs.QueuePairConfig{SendDepth: 2 * echoDepth, RecvDepth: echoDepth, MaxSend: echoMaxSend})
	if err != nil {
		return err
	}
	room, err := d.Alloc(echoDepth * echoMaxSend)
	if err != nil {
		return err
	}
	end := newBouncer(q, room)
	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	var remote verbs.Endpoint
	if err := errors.Join(q.PostRecv(end.receives), in.Decode(&remote)); err != nil {
		return err
	}
	if err := q.Connect(remote, verbs.Link{}); err != nil {
		return err
	}
	var wantsExport bool
	if err := errors.Join(out.Encode(q.Endpoint()), in.Decode(&wantsExport), q.Established(context.Background())); err != nil {
		return err
	}
	if wantsExport {
		export, err := q.Export(exportSize)
		if err != nil {
			return err
		}
		copy(export.Mem, verbstest.Pattern(exportSeed, exportSize))
	}
	if err := out.Encode("ready"); err != nil {
		return err
	}
	for {
		p, err := end.next(d, spin)
		if err != nil {
			return nil // the test is over
		}
		if err := end.send(p); err != nil {
			return err
		}
	}
}

// A bouncer posts as the stack does: one SEND in eight is signalled, and
// receives go back in chains.
type bouncer struct {
	pair     verbs.QueuePair
	room     *verbs.Region
	receives []verbs.Receive
	request  [1]verbs.Request
	piece    [1][]byte
	batch    [16]verbs.Completion
	polled   []verbs.Completion

	sent, received int
}

const (
	bounceChain = 8
	bounceID    = echoDepth // of every SEND; those below are receives
)

func newBouncer(pair verbs.QueuePair, room *verbs.Region) *bouncer {
	b := &bouncer{pair: pair, room: room}
	b.request[0] = verbs.Request{ID: bounceID, Inline: b.piece[:]}
	for i := range echoDepth {
		b.receives = append(b.receives, verbs.Receive{ID: uint64(i), Region: room, Off: i * echoMaxSend, Len: echoMaxSend})
	}
	return b
}

func (b *bouncer) send(p []byte) error {
	b.sent++
	b.piece[0] = p
	b.request[0].Signalled, b.request[0].Len = b.sent%bounceChain == 0, len(p)
	return b.pair.PostSend(b.request[:])
}

// next returns the next arrival, which is good until it is called again.
func (b *bouncer) next(d verbs.Device, spin bool) ([]byte, error) {
	if b.received > 0 && b.received%bounceChain == 0 {
		if err := b.pair.PostRecv(b.receives[(b.received-bounceChain)%echoDepth:][:bounceChain]); err != nil {
			return nil, err
		}
	}
	for {
		for len(b.polled) > 0 {
			c := b.polled[0]
			b.polled = b.polled[1:]
			if c.Status != verbs.Success {
				return nil, errors.New(c.Status.String())
			}
			if c.ID != bounceID {
				b.received++
				return b.room.Mem[c.ID*echoMaxSend:][:c.Len], nil
			}
		}
		n, err := d.Poll(b.batch[:])
		if err == nil && n == 0 && !spin {
			err = d.Wait()
		}
		if err != nil {
			return nil, err
		}
		b.polled = b.batch[:n]
	}
}

type child struct {
	*exec.Cmd
	in  *json.Encoder
	out *json.Decoder
}

func startChild(t testing.TB, mode string, attributes syscall.SysProcAttr) (*child, error) {
	// Another user may be unable to reach the binary by its path.
	cmd := exec.Command("/proc/self/exe")
	cmd.Env, cmd.Dir, cmd.Stderr = append(os.Environ(), childVariable+"="+mode), "/", os.Stderr
	cmd.SysProcAttr = &attributes
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	check(t, errors.Join(inErr, outErr))
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return &child{cmd, json.NewEncoder(in), json.NewDecoder(out)}, nil
}

// dial connects to the child, which exports exportSize bytes under key 1 if asked.
func (c *child) dial(t testing.TB, e *verbstest.End, export bool) {
	t.Helper()
	var remote verbs.Endpoint
	check(t, c.in.Encode(e.Endpoint()))
	check(t, c.out.Decode(&remote))
	check(t, e.Connect(remote, verbs.Link{Dialer: true}))
	check(t, e.Established(t.Context()))
	check(t, c.in.Encode(export))
	check(t, c.out.Decode(new(string)))
}

func dialChild(t testing.TB, d *verbstest.Device, mode string, export bool) (*child, *verbstest.End) {
	t.Helper()
	c, err := startChild(t, mode, syscall.SysProcAttr{})
	check(t, err)
	e := d.NewEnd(echoDepth+bounceChain, echoMaxSend)
	c.dial(t, e, export)
	return c, e
}
