//go:build linux

package soak

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

// A chain is the processes of one run. Only the test's goroutine calls its methods.
type chain struct {
	t         *testing.T
	ctx       context.Context // ends at an interrupt
	random    *rand.Rand
	folder    folder
	network   network
	ledger    *ledger
	journal   *os.File
	reader    sync.WaitGroup
	processes map[string]*process
	keys      cephx.Keyring
	authority []byte // the certificate of the one in use
}

type process struct {
	cmd   *exec.Cmd
	ended chan struct{}
}

func startChain(t *testing.T) *chain {
	ctx, stop := signal.NotifyContext(context.WithoutCancel(t.Context()), os.Interrupt, syscall.SIGTERM)
	t.Cleanup(stop)
	c := &chain{
		t: t, ctx: ctx, random: rand.New(rand.NewPCG(*seed, ^uint64(0))),
		network: newNetwork(t), ledger: newLedger(), processes: map[string]*process{},
	}
	dir, err := os.MkdirTemp("", "msgr-soak") //nolint:usetesting // it outlives a run that fails
	c.must(err)
	c.folder = folder(dir)
	t.Cleanup(c.close)
	c.write(c.folder.config(), []byte(c.folder.configText()))
	c.makeCredentials()

	entries, journal, err := os.Pipe()
	c.must(err)
	c.journal = journal
	c.reader.Go(func() { c.readJournal(entries) })
	for _, name := range processNames {
		c.start(name)
	}
	return c
}

func (c *chain) readJournal(entries *os.File) {
	const maxShown = 30
	defer entries.Close()
	for decoder, wrong := json.NewDecoder(entries), 0; ; {
		var e entry
		if err := decoder.Decode(&e); err != nil {
			if !errors.Is(err, io.EOF) {
				c.t.Errorf("the journal: %v", err)
			}
			return
		}
		if err := c.ledger.add(e); err != nil {
			if wrong++; wrong <= maxShown {
				c.t.Errorf("%s %v", time.Now().Format(time.TimeOnly), err)
			}
		}
	}
}

// start returns when the process is ready.
func (c *chain) start(name string) {
	self, err := os.Executable()
	c.must(err)
	log, err := os.OpenFile(c.folder.file(name+".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	c.must(err)
	defer log.Close()
	p := &process{exec.Command(self, "-node", name, "-node-config", c.folder.config(), "-seed", fmt.Sprint(*seed)), make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr = c.journal, log
	c.network[hostOf(name)].start(p.cmd)
	c.processes[name] = p
	go func() {
		defer close(p.ended)
		_ = p.cmd.Wait() // ProcessState has the result
	}()
	c.await(name+" to start", func() error { return c.checkReady(name) })
}

func (c *chain) signal(name string, sig syscall.Signal) {
	c.must(c.processes[name].cmd.Process.Signal(sig))
}

// stop ends a process with SIGKILL, or with SIGTERM, after which it must exit cleanly.
func (c *chain) stop(name string, sig syscall.Signal) {
	p := c.processes[name]
	c.signal(name, sig)
	select {
	case <-p.ended:
	case <-c.ctx.Done():
		c.t.Fatal("interrupted")
	case <-time.After(testenv.Patience):
		c.giveUp(fmt.Errorf("%s still runs %v after the signal %q", name, testenv.Patience, sig))
	}
	if delete(c.processes, name); sig == syscall.SIGTERM && !p.cmd.ProcessState.Success() {
		c.t.Errorf("the drain of %s ended with %v", name, p.cmd.ProcessState)
	}
}

// finish drains the chain from its head, and waits for the rest of the journal.
func (c *chain) finish() {
	for _, name := range slices.Backward(processNames) {
		c.stop(name, syscall.SIGTERM)
	}
	c.journal.Close()
	c.reader.Wait()
}

func (c *chain) close() {
	for _, name := range slices.Backward(processNames) { // the load first, or its calls would fail
		if p := c.processes[name]; p != nil {
			_ = p.cmd.Process.Kill() // it may have died
			<-p.ended
		}
	}
	c.journal.Close()
	c.reader.Wait()
	if c.t.Failed() && c.ctx.Err() == nil {
		c.t.Logf("the logs are in %s", c.folder)
	} else {
		c.must(os.RemoveAll(string(c.folder)))
	}
}

// pause ends the run at an interrupt, or if a process has died by itself.
func (c *chain) pause(d time.Duration) {
	if !sleep(c.ctx, d) {
		c.t.Fatal("interrupted")
	}
	for name, p := range c.processes {
		select {
		case <-p.ended:
			c.t.Fatalf("%s died: %v", name, p.cmd.ProcessState)
		default:
		}
	}
}

// retry returns nil as soon as check does, or its last error after a long wait.
func (c *chain) retry(check func() error) error {
	for deadline := time.Now().Add(testenv.Patience); ; c.pause(250 * time.Millisecond) {
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

func (c *chain) await(what string, check func() error) {
	if err := c.retry(check); err != nil {
		c.giveUp(fmt.Errorf("waited %v for %s: %w", testenv.Patience, what, err))
	}
}

// giveUp has every process write its goroutines to its log.
func (c *chain) giveUp(err error) {
	c.t.Error(err)
	c.ledger.beginOutage(now(), "")
	for _, p := range c.processes {
		_ = p.cmd.Process.Signal(syscall.SIGQUIT) // it may have died
	}
	sleep(c.ctx, 2*time.Second)
	c.t.FailNow()
}

func (c *chain) write(path string, content []byte) { c.must(os.WriteFile(path, content, 0o600)) }

func (c *chain) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *chain) logf(format string, args ...any) {
	c.t.Helper()
	c.t.Logf(time.Now().Format(time.TimeOnly)+" "+format, args...)
}
