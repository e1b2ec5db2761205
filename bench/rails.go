package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/msgr/internal/bench/load"
)

func newRailsCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:   "rails",
		Short: "Measure one Conn over two links between network namespaces; needs root",
		Long: "Measure one Conn over two veth pairs between network namespaces, beside one link without ms_rails. It needs root.\n\n" +
			"The goals are equal and unequal, on links that tc tbf shapes, and small, for a round trip on links that it does not.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd, railsSuite()) },
	}
}

func railsSuite() (s suite) {
	add := func(goal string, w workload, bound float64, one, several links) {
		s.addRatio(newRatio(goal, trial{several.contender(), w}, trial{one.contender(), w}, w.metric(), bound))
	}
	add("equal", shape(1<<20, 8), 1.8, links{1000}, links{1000, 1000})
	add("unequal", shape(1<<20, 8), 0.85, links{1250}, links{250, 1000})
	add("small", shape(64, 1), 1.1, links{0}, links{0, 0})
	return s
}

// links are the rates between two hosts in Mbit/s, or 0 for no limit. The first is dialled.
type links []int

func (l links) contender() *contender {
	c := &contender{name: "plain", title: "one link", needs: "tc", run: l.run}
	if c.ours = len(l) > 1; c.ours {
		c.name, c.title = "rails", "two rails"
	}
	if l[0] > 0 {
		c.title += fmt.Sprintf(" of %s Mbit/s", strings.ReplaceAll(strings.Trim(fmt.Sprint(l), "[]"), " ", " and "))
	}
	return c
}

func (l links) run(ctx context.Context, r *rig, w workload) (_ load.Result, err error) {
	hosts := [2]string{fmt.Sprint("msgr-bench-near-", os.Getpid()), fmt.Sprint("msgr-bench-far-", os.Getpid())}
	for _, host := range hosts {
		if err := runLines(ctx, "ip netns add "+host); err != nil {
			return load.Result{}, fmt.Errorf("%w; run this as root", err)
		}
		defer func() { err = errors.Join(err, runLines(context.WithoutCancel(ctx), "ip netns delete "+host)) }()
	}
	if err := runLines(ctx, l.wiring(hosts)...); err != nil {
		return load.Result{}, err
	}
	on := func(side int, words ...string) []string {
		words = slices.Concat([]string{"ip", "netns", "exec", hosts[side], r.binary}, words, []string{"--json"})
		for _, setting := range r.set {
			words = append(words, "--set="+setting)
		}
		if len(l) > 1 {
			words = append(words, "--set=ms_rails="+linkAddress(0, side)+","+linkAddress(1, side))
		}
		return words
	}
	address := linkAddress(0, 1) + ":6800"
	stop, err := startListening(ctx, on(1, "server", "--listen="+address))
	if err != nil {
		return load.Result{}, err
	}
	defer stop()
	return r.result(ctx, w, on(0, "client", "--connect="+address)...)
}

func linkAddress(link, side int) string { return fmt.Sprintf("198.18.%d.%d", link, side+1) }

func (l links) wiring(hosts [2]string) (lines []string) {
	for link, rate := range l {
		lines = append(lines, fmt.Sprintf("ip -n %s link add rail%d type veth peer name rail%[2]d netns %s", hosts[0], link, hosts[1]))
		for side, host := range hosts {
			lines = append(lines,
				fmt.Sprintf("ip -n %s address add %s/24 dev rail%d", host, linkAddress(link, side), link),
				fmt.Sprintf("ip -n %s link set rail%d up", host, link))
			if rate > 0 {
				lines = append(lines, fmt.Sprintf("tc -n %s qdisc add dev rail%d root tbf rate %dmbit burst 256k latency 50ms", host, link, rate))
			}
		}
	}
	return lines
}

func runLines(ctx context.Context, lines ...string) error {
	for _, line := range lines {
		words := strings.Fields(line)
		if _, err := output(exec.CommandContext(ctx, words[0], words[1:]...)); err != nil {
			return err
		}
	}
	return nil
}

// startListening returns once the server has printed its address.
func startListening(ctx context.Context, words []string) (stop func(), err error) {
	var complaint strings.Builder
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	cmd.Stderr, cmd.SysProcAttr = &complaint, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	stop = func() { _, _ = cmd.Process.Kill(), cmd.Wait() } // it holds nothing worth a clean end
	if _, err := bufio.NewReader(out).ReadString('\n'); err != nil {
		stop()
		return nil, fmt.Errorf("the server did not start: %s", complaint.String())
	}
	return stop, nil
}
