//go:build linux

package release

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/asyncmsgr/msgr/internal/bench/child"
	"github.com/asyncmsgr/msgr/internal/test/release/party"
	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
)

// A setting is one way for this tree to meet a release.
type setting struct {
	party.Config
	program  string // the release's peer
	oldDials bool
	wrappers []party.Wrapper // for our end only
}

// inParallel runs test as a subtest, beside the others.
func inParallel(t *testing.T, name string, s setting, test func(*testing.T, setting)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		test(t, s)
	})
}

func onEachStack(t *testing.T, test func(*testing.T, setting)) {
	t.Parallel()
	for _, commit := range Commits() {
		inParallel(t, commit, setting{}, func(t *testing.T, s setting) {
			s.program = peerProgram(t, commit)
			inParallel(t, "tcp", s, test)
			s.Shm = true
			inParallel(t, "shm", s, test)
		})
	}
}

func inEachRole(t *testing.T, test func(*testing.T, setting)) {
	onEachStack(t, func(t *testing.T, s setting) {
		inParallel(t, "old server", s, test)
		s.oldDials = true
		inParallel(t, "old client", s, test)
	})
}

func inEachSetting(t *testing.T, test func(*testing.T, setting)) {
	inEachRole(t, func(t *testing.T, s setting) {
		t.Run("lossy", func(t *testing.T) { test(t, s) })
		s.Delivery = messenger.Lossless
		t.Run("lossless", func(t *testing.T) { test(t, s) })
	})
}

// An end is a Party, in this process or another.
type end struct {
	t    *testing.T
	name string
	ask  func(party.Command) (party.Status, error)
	last party.Status
}

// do fails the test if the end has received anything wrong.
func (e *end) do(c party.Command) party.Status {
	e.t.Helper()
	s, err := e.ask(c)
	if err != nil {
		e.t.Fatalf("%s: %+v: %v", e.name, c, err)
	}
	if e.last = s; s.Wrong != "" {
		e.t.Fatalf("%s: %s", e.name, s.Wrong)
	}
	return s
}

func (e *end) status() party.Status {
	e.t.Helper()
	return e.do(party.Command{})
}

func (e *end) start(l party.Load) {
	e.t.Helper()
	e.do(party.Command{Start: &l})
}

// until returns the first Status for which cond holds.
func (e *end) until(what string, cond func(party.Status) bool) party.Status {
	e.t.Helper()
	testenv.Eventually(e.t, what+" at "+e.name, func() bool { return cond(e.status()) })
	return e.last
}

// stopped waits for a Load to end, for as long as it makes progress.
func (e *end) stopped() party.Status {
	e.t.Helper()
	for before := e.status(); before.Running > 0; before = e.last {
		e.until("the load to move or stop", func(s party.Status) bool {
			return s.Running == 0 || s.Sent+s.Answered > before.Sent+before.Answered
		})
	}
	return e.last
}

// finishes waits for a Load in which nothing may fail.
func (e *end) finishes() party.Status {
	e.t.Helper()
	if s := e.stopped(); s.Failure != "" {
		e.t.Fatalf("%s: %s", e.name, s.Failure)
	}
	return e.last
}

func (e *end) ended() party.Status {
	e.t.Helper()
	return e.until("the Conn to end", func(s party.Status) bool { return s.Ended != "" })
}

// A pair is a Party of this tree, and one of a release in a process of its own.
type pair struct {
	t         *testing.T
	ours, old *end
	local     *party.Party // ours
	process   *os.Process  // the old one's
	killed    bool
}

// newPair returns two ends that have no Conn yet.
func newPair(t *testing.T, s setting) *pair {
	t.Helper()
	local, err := party.New(s.Config, s.wrappers...)
	check(t, err)
	t.Cleanup(func() { check(t, local.Close()) })
	p := &pair{t: t, local: local, ours: &end{t: t, name: "our end", ask: local.Do}}

	config, err := json.Marshal(s.Config)
	check(t, err)
	cmd := exec.Command(s.program, string(config))
	cmd.Stderr = os.Stderr
	old, err := child.Start(patient(t), cmd)
	check(t, err)
	p.process = cmd.Process
	p.old = &end{t: t, name: "the old end", ask: func(c party.Command) (party.Status, error) { return ask(t.Context(), old, c) }}
	t.Cleanup(func() {
		if err := old.Stop(); err != nil && !p.killed {
			t.Errorf("the old end: %v", err)
		}
		if t.Failed() {
			ours, _ := local.Do(party.Command{}) // asks nothing that can fail
			t.Logf("our end: %+v\nthe old end, when last asked: %+v", ours, p.old.last)
		}
	})
	return p
}

func ask(ctx context.Context, peer *child.Process, c party.Command) (s party.Status, err error) {
	question, err := json.Marshal(c)
	if err != nil {
		return s, err
	}
	ctx, cancel := context.WithTimeout(ctx, testenv.Patience)
	defer cancel()
	answer, err := peer.Ask(ctx, string(question))
	if err == nil {
		err = json.Unmarshal([]byte(answer), &s)
	}
	return s, err
}

// connect returns a pair whose Conn is as s asks, at both ends.
func connect(t *testing.T, s setting) *pair {
	t.Helper()
	p := newPair(t, s)
	client, server := p.ours, p.old
	if s.oldDials {
		client, server = server, client
	}
	client.do(party.Command{Dial: server.status().Addr})

	provider, mode, lossless := "tcp", messenger.ModeCRC, s.Delivery != messenger.Lossy
	if s.Shm {
		provider = "shm"
	}
	if s.Keyring != "" {
		mode = messenger.ModeSecure
	}
	for _, e := range p.ends() {
		c := e.until("the Conn to open", func(s party.Status) bool { return s.Conn.State == "open" }).Conn
		if c.Socket.Provider != provider || c.Mode != mode || c.Lossless != lossless {
			t.Fatalf("%s: got %+v, want %s in mode %s, lossless %t", e.name, c, provider, mode, lossless)
		}
	}
	return p
}

func (p *pair) ends() []*end { return []*end{p.ours, p.old} }

// freeze returns once every thread of the old end has stopped.
func (p *pair) freeze() {
	p.t.Helper()
	check(p.t, p.process.Signal(syscall.SIGSTOP))
	_, err := syscall.Wait4(p.process.Pid, nil, syscall.WUNTRACED, nil)
	check(p.t, err)
}

func (p *pair) thaw() {
	p.t.Helper()
	check(p.t, p.process.Signal(syscall.SIGCONT))
}

func (p *pair) kill() {
	p.t.Helper()
	p.killed = true
	check(p.t, p.process.Kill())
}

// patient bounds what must happen.
func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	t.Cleanup(cancel)
	return ctx
}
