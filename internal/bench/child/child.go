// Package child runs a benchmark's server as a second process that cannot
// outlive the first.
//
// The child prints one line when it is ready, and ends when its standard input
// does. The kernel closes that pipe however the parent dies.
package child

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// exitPatience is how long a child may take to end before it is killed.
const exitPatience = 5 * time.Second

// A Process is a running child.
type Process struct {
	Greeting string // its first line

	cmd    *exec.Cmd
	input  io.WriteCloser
	output *bufio.Reader
}

// Start runs cmd and waits for its first line. The caller must Stop it.
func Start(ctx context.Context, cmd *exec.Cmd) (*Process, error) {
	// In a group of its own, so that Ctrl-C lets the parent finish with it first.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &Process{cmd: cmd, input: input, output: bufio.NewReader(output)}
	if p.Greeting, err = p.readLine(ctx); err != nil {
		return nil, fmt.Errorf("the server did not start: %w", cmp.Or(context.Cause(ctx), p.Stop(), err))
	}
	return p, nil
}

// Ask sends the child a line, and returns the one that it answers with.
func (p *Process) Ask(ctx context.Context, question string) (string, error) {
	if _, err := fmt.Fprintln(p.input, question); err != nil {
		return "", err
	}
	return p.readLine(ctx)
}

func (p *Process) readLine(ctx context.Context) (string, error) {
	defer context.AfterFunc(ctx, p.kill)()
	line, err := p.output.ReadString('\n')
	return strings.TrimSpace(line), err
}

func (p *Process) kill() { _ = p.cmd.Process.Kill() } // fails only if it has ended

// Stop ends the child and waits for it.
func (p *Process) Stop() error {
	p.input.Close()
	defer time.AfterFunc(exitPatience, p.kill).Stop()
	return p.cmd.Wait()
}

// WithParent returns a context for the child, which ends when the parent stops it or dies.
func WithParent(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, os.Stdin) // any end will do
	}()
	return ctx
}
