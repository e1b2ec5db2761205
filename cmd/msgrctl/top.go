package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/spf13/cobra"
	"golang.org/x/term"
)

const (
	shortestInterval = 100 * time.Millisecond
	printedWidth     = 80
	printedHeight    = 1 << 30 // all rows, with room for sums
)

func newTopCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "top SOCKET...",
		Short: "Watch the rates, latencies, pools, stalls and peers of services",
		Long: `Watch one or more services. Rates and latencies cover the last interval.
Stalled and busy peers come first. Press q to quit.

With --count, or when the output is not a terminal, the tables are printed in
full, one set after another.`,
		Example: "  msgrctl top /run/app/*.asok",
		Args:    needArgs(1, math.MaxInt),
	}
	interval := cmd.Flags().DurationP("interval", "d", time.Second, "time between updates")
	count := cmd.Flags().UintP("count", "n", 0, "print this many updates and exit (1 if the output is not a terminal)")
	asJSON := cmd.Flags().Bool("json", false, "print each update as a line of JSON")
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		if *interval < shortestInterval {
			return fmt.Errorf("--interval is %v; give at least %v", *interval, shortestInterval)
		}
		services, out := newServices(paths), cmd.OutOrStdout()
		if file, ok := out.(*os.File); ok && *count == 0 && !*asJSON && term.IsTerminal(int(file.Fd())) {
			return showLive(cmd.Context(), services, *interval)
		}
		return printUpdates(cmd.Context(), out, services, *interval, max(*count, 1), *asJSON)
	}
	return cmd
}

// printUpdates fails if a service did not answer the last poll.
func printUpdates(ctx context.Context, out io.Writer, services []*service, interval time.Duration, count uint, asJSON bool) error {
	pollAll := func(after time.Duration) {
		var wg sync.WaitGroup
		for _, s := range services {
			wg.Go(func() { s.record(pollAfter(ctx, after, s.client)) })
		}
		wg.Wait()
	}
	pollAll(0)
	for range count {
		if pollAll(interval); ctx.Err() != nil {
			return nil
		}
		var err error
		if asJSON {
			err = writeJSON(out, newUpdate(services))
		} else {
			_, err = fmt.Fprintf(out, "%s\n\n", layOut(topTables(services), printedWidth, printedHeight, false))
		}
		if err != nil {
			return err
		}
	}
	var errs []error
	for _, s := range services {
		errs = append(errs, s.now.err)
	}
	return errors.Join(errs...)
}

func showLive(ctx context.Context, services []*service, interval time.Duration) error {
	polling, cancel := context.WithCancel(ctx)
	defer cancel()
	view := &liveView{ctx: polling, services: services, interval: interval}
	_, err := tea.NewProgram(view, tea.WithContext(ctx), tea.WithoutSignalHandler()).Run()
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// A liveView polls each service by itself, so that a frozen one delays no other.
type liveView struct {
	ctx           context.Context
	services      []*service
	interval      time.Duration
	width, height int
}

type polled struct {
	service *service
	poll    poll
}

func (v *liveView) next(s *service, after time.Duration) tea.Cmd {
	return func() tea.Msg { return polled{s, pollAfter(v.ctx, after, s.client)} }
}

func (v *liveView) Init() tea.Cmd {
	var polls []tea.Cmd
	for _, s := range v.services {
		polls = append(polls, v.next(s, 0))
	}
	return tea.Batch(polls...)
}

func (v *liveView) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	switch msg := msg.(type) {
	case polled:
		msg.service.record(msg.poll)
		return v, v.next(msg.service, v.interval)
	case tea.WindowSizeMsg:
		v.width, v.height = msg.Width, msg.Height
	case tea.KeyPressMsg:
		if slices.Contains([]string{"q", "esc", "ctrl+c"}, strings.ToLower(msg.String())) {
			return v, tea.Quit
		}
	}
	return v, nil
}

func (v *liveView) View() tea.View {
	title := fmt.Sprintf("msgrctl top, every %v. Press q to quit.\n", v.interval)
	view := tea.NewView(title + layOut(topTables(v.services), v.width, v.height-1, true))
	view.AltScreen = true
	return view
}
