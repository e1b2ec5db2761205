package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/asyncmsgr/msgr/internal/bench/load"
)

// A size is a flag such as 4K.
type size int

func (s *size) Type() string   { return "size" }
func (s *size) String() string { return load.FormatSize(int(*s)) }

func (s *size) Set(text string) error {
	n, err := load.ParseSize(text)
	*s = size(n)
	return err
}

func parseSizes(texts []string) ([]int, error) {
	sizes := make([]int, len(texts))
	for i, text := range texts {
		var err error
		if sizes[i], err = load.ParseSize(text); err != nil {
			return nil, err
		}
	}
	return sizes, nil
}

// workloadFlags describe the traffic.
type workloadFlags struct {
	load.Workload
	set *pflag.FlagSet
}

// add defines all but the size and the depth, which some commands vary.
func (f *workloadFlags) add(set *pflag.FlagSet, duration time.Duration) {
	f.set = set
	set.Var((*size)(&f.ReplySize), "reply-size", "payload bytes of a reply (default: the request's below 64K, else 64)")
	set.IntVar(&f.Conns, "conns", 1, "connections")
	set.IntVar(&f.IdleConns, "idle-conns", 0, "further connections, which carry nothing")
	set.DurationVar(&f.Duration, "duration", duration, "how long to measure a workload, after the warm-up")
	set.DurationVar(&f.Warmup, "warmup", 0, "the unmeasured time before that (default: a fifth of it, at most 1s)")
	set.Int64Var(&f.Count, "count", 0, "send exactly this many messages in all, with no warm-up")
	set.StringVar((*string)(&f.Mode), "mode", string(load.Async), "async (replies go to a handler), call (goroutines block in Call) or stream (one way)")
	set.Float64Var(&f.Rate, "rate", 0, "open loop at this many messages a second, with latency from the planned send time")
	set.StringVar((*string)(&f.Alloc), "alloc", string(load.Registered), "payload memory: registered (Conn.Alloc) or heap")
	set.BoolVar(&f.Lossless, "lossless", false, "ask for a lossless session")
	set.BoolVar(&f.Verify, "verify", false, "check every byte and sequence number at both ends")
	set.DurationVar(&f.Timeout, "timeout", time.Minute, "fail when nothing has arrived for this long")
}

// addSingle defines the flags of one workload.
func (f *workloadFlags) addSingle(set *pflag.FlagSet) {
	f.Size = 64
	set.Var((*size)(&f.Size), "size", "payload bytes of a request, such as 64, 4K or 1M")
	set.IntVar(&f.Depth, "depth", 1, "messages in flight on each connection")
	f.add(set, 3*time.Second)
}

// workload completes the flags with a size and a depth, and with the defaults that depend on others.
func (f *workloadFlags) workload(size, depth int) (load.Workload, error) {
	w := f.Workload
	w.Size, w.Depth = size, depth
	w.Mode, w.Alloc = load.Mode(strings.ToLower(string(w.Mode))), load.Alloc(strings.ToLower(string(w.Alloc)))
	if !f.set.Changed("reply-size") {
		w.ReplySize = load.DefaultReplySize(size)
	}
	if !f.set.Changed("warmup") {
		w.Warmup = min(w.Duration/5, time.Second)
	}
	if f.set.Changed("count") {
		if f.set.Changed("duration") || f.set.Changed("warmup") {
			return w, errors.New("--count sends an exact number, with no --duration or --warmup; leave one out")
		}
		if w.Count < 1 {
			return w, fmt.Errorf("--count %d: use 1 or more", w.Count)
		}
	}
	return w, w.Check()
}
