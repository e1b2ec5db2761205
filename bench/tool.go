package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

// A toolPair is the two ends of a benchmark such as ucx_perftest, which take their port as -p.
type toolPair struct {
	program        string
	server, client []string
	env            []string
}

// run returns the numbers on the client's last line of numbers, and the CPU time of both ends.
func (p toolPair) run(ctx context.Context, columns int) (numbers []float64, cpu time.Duration, err error) {
	port, err := freePort()
	if err != nil {
		return nil, 0, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	command := func(args []string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, p.program, append([]string{"-p", strconv.Itoa(port)}, args...)...)
		cmd.Env = append(os.Environ(), p.env...)
		return cmd
	}
	server, client := command(p.server), command(p.client)
	served := make(chan struct{})
	go func() {
		defer close(served)
		if out, err := output(server); err != nil {
			cancel(fmt.Errorf("server: %w %s", err, out))
		}
	}()
	for !listening(port) && ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
	out, err := output(client)
	if err != nil {
		cancel(fmt.Errorf("%w %s", err, out))
	}
	<-served
	if err := context.Cause(ctx); err != nil {
		return nil, 0, err
	}
	for _, end := range []*os.ProcessState{server.ProcessState, client.ProcessState} {
		cpu += end.UserTime() + end.SystemTime()
	}
	numbers, err = lastNumbers(string(out), columns)
	return numbers, cpu, err
}

func freePort() (int, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	defer l.Close()
	return l.Addr().(*net.TCPAddr).Port, nil
}

// listening asks the kernel, because these servers would take a probe for their one client.
func listening(port int) bool {
	const listenState = "0A"
	v4, _ := os.ReadFile("/proc/net/tcp")
	v6, _ := os.ReadFile("/proc/net/tcp6") // missing without IPv6
	for line := range strings.Lines(string(v4) + string(v6)) {
		if f := strings.Fields(line); len(f) > 3 && f[3] == listenState && strings.HasSuffix(f[1], fmt.Sprintf(":%04X", port)) {
			return true
		}
	}
	return false
}

func lastNumbers(text string, columns int) (last []float64, err error) {
	for line := range strings.Lines(text) {
		fields := strings.Fields(strings.ReplaceAll(line, ",", " "))
		var numbers []float64
		for _, field := range fields {
			if n, err := strconv.ParseFloat(field, 64); err == nil {
				numbers = append(numbers, n)
			}
		}
		if len(numbers) == columns && len(fields) == columns {
			last = numbers
		}
	}
	if last == nil {
		return nil, errors.New("no line of results in: " + text)
	}
	return last, nil
}

// fillTurn calls run, which goes by count, with a count that lasts about one turn.
// run returns how many it did a second.
func (r *rig) fillTurn(key string, run func(count int) (perSecond float64, err error)) error {
	const firstCount = 100
	for {
		count := max(r.iterations[key], firstCount)
		perSecond, err := run(count)
		if err != nil {
			return err
		}
		r.iterations[key] = int(perSecond * r.duration.Seconds())
		if r.iterations[key] < 2*count {
			return nil
		}
	}
}
