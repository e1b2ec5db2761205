package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/msgr/bench/internal/peer"
	"github.com/asyncmsgr/msgr/internal/bench/child"
	"github.com/asyncmsgr/msgr/internal/bench/load"
)

// peerContender is a Go transport. Like msgr-bench it gets two fresh processes for each turn.
func peerContender(name, title string) *contender {
	return &contender{name: name, title: title, run: func(ctx context.Context, r *rig, w workload) (load.Result, error) {
		return r.result(ctx, w, r.self, "drive", name)
	}}
}

// peerCommand is one end of a Go transport, as this program runs it for itself.
func peerCommand(use string, run func(cmd *cobra.Command, name string, s peer.Shape) error) *cobra.Command {
	var s peer.Shape
	var largeReplies bool
	cmd := &cobra.Command{Use: use, Hidden: true, Args: cobra.ExactArgs(1), RunE: func(cmd *cobra.Command, args []string) error {
		if s.Reply = load.DefaultReplySize(s.Size); largeReplies {
			s.Size, s.Reply = s.Reply, s.Size
		}
		return run(cmd, args[0], s)
	}}
	cmd.Flags().IntVar(&s.Size, "size", 64, "")
	cmd.Flags().IntVar(&s.Depth, "depth", 1, "")
	cmd.Flags().BoolVar(&s.ByPriority, "by-priority", false, "")
	cmd.Flags().BoolVar(&largeReplies, "large-replies", false, "")
	return cmd
}

// What a server can be asked on its standard input. It answers with an integer.
const (
	askCPU    = "cpu"    // nanoseconds
	askMemory = "memory" // resident bytes, without garbage
)

func newServeCommand() *cobra.Command {
	return peerCommand("serve", func(_ *cobra.Command, name string, s peer.Shape) error {
		addr, err := peer.Serve(name, s)
		if err != nil {
			return err
		}
		fmt.Println(addr)
		for questions := bufio.NewScanner(os.Stdin); questions.Scan(); {
			answer := int64(load.ProcessCPU())
			if questions.Text() == askMemory {
				if answer, err = residentBytes(); err != nil {
					return err
				}
			}
			fmt.Println(answer)
		}
		return nil
	})
}

func residentBytes() (int64, error) {
	for range 2 { // a sync.Pool empties at the second collection
		debug.FreeOSMemory()
	}
	text, err := os.ReadFile("/proc/self/statm")
	if err != nil {
		return 0, err
	}
	var size, resident int64
	_, err = fmt.Sscan(string(text), &size, &resident)
	return resident * int64(os.Getpagesize()), err
}

func startServer(ctx context.Context, name string, s peer.Shape) (*child.Process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self, "serve", name, fmt.Sprint("--size=", max(s.Size, s.Reply)), fmt.Sprint("--large-replies=", s.Reply > s.Size),
		fmt.Sprint("--depth=", s.Depth), fmt.Sprint("--by-priority=", s.ByPriority))
	cmd.Stderr = os.Stderr
	return child.Start(ctx, cmd)
}

func ask(ctx context.Context, server *child.Process, question string) (int64, error) {
	answer, err := server.Ask(ctx, question)
	if err != nil {
		return 0, fmt.Errorf("ask the server for its %s: %w", question, err)
	}
	return strconv.ParseInt(answer, 10, 64)
}

func newDriveCommand() *cobra.Command {
	return peerCommand("drive", func(cmd *cobra.Command, name string, s peer.Shape) (err error) {
		duration, err := cmd.Flags().GetDuration("duration")
		if err != nil {
			return err
		}
		server, err := startServer(cmd.Context(), name, s)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, server.Stop()) }()
		result, err := peer.Drive(name, server.Greeting, s, duration, func() (time.Duration, error) {
			theirs, err := ask(cmd.Context(), server, askCPU)
			return load.ProcessCPU() + time.Duration(theirs), err
		})
		if err != nil {
			return err
		}
		return json.NewEncoder(os.Stdout).Encode(result)
	})
}
