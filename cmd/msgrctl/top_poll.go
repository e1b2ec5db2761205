package main

import (
	"context"
	"encoding/json"
	"errors"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/asyncmsgr/msgr/admin"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma"
	"github.com/asyncmsgr/msgr/stack/router"
)

const (
	pollTimeout   = 3 * time.Second
	workerSection = "AsyncMessenger::Worker-"
	routerSection = "Router"
)

// A service is one socket that top watches, with its last two polls.
type service struct {
	number      string // stands for the service in the lower tables
	label       string
	client      admin.Client
	before, now poll
}

// newServices labels the sockets by their file names, if those differ.
func newServices(paths []string) []*service {
	uses := make(map[string]int)
	for _, path := range paths {
		uses[filepath.Base(path)]++
	}
	var services []*service
	for i, path := range paths {
		label := path
		if base := filepath.Base(path); uses[base] == 1 {
			label = base
		}
		services = append(services, &service{
			number: strconv.Itoa(i + 1), label: strings.TrimSuffix(label, ".asok"), client: admin.Client{Path: path},
		})
	}
	return services
}

func (s *service) record(p poll) { s.before, s.now = s.now, p }

// A poll is what a service said at one moment. at is zero if it did not answer.
type poll struct {
	at  time.Time
	err error

	counters   map[string]map[string]json.RawMessage
	histograms map[string]map[string]struct{ Values [][]uint64 }
	findings   []stack.Finding
	diagnosed  bool
	dump       struct {
		messenger.Dump
		RDMA rdma.Dump
	}
	dumpedAt time.Time
	router   *router.Dump // nil unless the service is one
}

func pollAfter(ctx context.Context, wait time.Duration, c admin.Client) poll {
	select {
	case <-time.After(wait):
	case <-ctx.Done():
	}
	ctx, cancel := awaitAnswer(ctx, pollTimeout)
	defer cancel()
	var p poll
	if err := c.Call(ctx, "perf dump", nil, &p.counters); err != nil {
		return poll{err: err}
	}
	p.at = time.Now()
	histogramsErr := c.Call(ctx, "perf histogram dump", nil, &p.histograms)
	var findingsErr error
	p.findings, findingsErr = askFindings(ctx, c)
	p.diagnosed, p.dumpedAt = findingsErr == nil, time.Now()
	dumpErr, routerErr := c.Call(ctx, "messenger dump", nil, &p.dump), c.Call(ctx, "router dump", nil, &p.router)
	for _, err := range []error{histogramsErr, findingsErr, dumpErr, routerErr} {
		// No one kind of service has all the commands.
		if _, refused := errors.AsType[*admin.Error](err); err != nil && !refused {
			return poll{err: err}
		}
	}
	return p
}

// total sums a counter over the sections of a family; found is false if none has it.
func (p poll) total(family, name string) (sum uint64, found bool) {
	for section, counters := range p.counters {
		var n uint64
		if strings.HasPrefix(section, family) && json.Unmarshal(counters[name], &n) == nil {
			sum, found = sum+n, true
		}
	}
	return sum, found
}

// latency sums a histogram over the messengers.
func (p poll) latency(name string) *perfcounters.Distribution {
	d := new(perfcounters.Distribution)
	for section, histograms := range p.histograms {
		rows := histograms[name].Values
		if !strings.HasPrefix(section, workerSection) || len(rows) != 1+perfcounters.HistogramRows {
			continue
		}
		for row, counts := range rows[1:] { // the first is for negative times
			for col, n := range counts[:min(len(counts), perfcounters.HistogramColumns)] {
				d.Buckets[row][col] += n
			}
		}
	}
	return d
}
