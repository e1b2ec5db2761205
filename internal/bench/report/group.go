package report

import (
	"fmt"
	"strings"

	"github.com/asyncmsgr/msgr/internal/bench/load"
)

// A Case is what two results must share to be rounds of one measurement.
type Case struct {
	Stack, Provider, Security string
	load.Shape
}

// Transport names the stack and the provider.
func (c Case) Transport() string { return c.Stack + "/" + c.Provider }

// Workload describes the traffic, leaving out what is as the defaults have it.
func (c Case) Workload() string {
	words := []string{fmt.Sprintf("%s x %d", load.FormatSize(c.Size), c.Depth)}
	add := func(differs bool, word string) {
		if differs {
			words = append(words, word)
		}
	}
	add(c.Mode != load.Async, string(c.Mode))
	add(c.Mode != load.Stream && c.ReplySize != load.DefaultReplySize(c.Size), "reply "+load.FormatSize(c.ReplySize))
	add(c.Conns != 1, fmt.Sprintf("%d conns", c.Conns))
	add(c.IdleConns != 0, fmt.Sprintf("%d idle", c.IdleConns))
	add(c.Rate != 0, fmt.Sprintf("at %g/s", c.Rate))
	add(c.Alloc != load.Registered, string(c.Alloc))
	add(c.Lossless, "lossless")
	add(c.Verify, "verify")
	add(c.Security != "crc" && c.Security != "", c.Security)
	return strings.Join(words, ", ")
}

// A Group is the rounds of one Case.
type Group struct {
	Case
	Rounds []load.Result
}

// Groups gathers results by Case, in order of first appearance.
func Groups(results []load.Result) []Group {
	var groups []Group
	index := map[Case]int{}
	for _, r := range results {
		c := Case{r.Stack, r.Provider, r.Security, r.Shape}
		i, seen := index[c]
		if !seen {
			i, index[c] = len(groups), len(groups)
			groups = append(groups, Group{Case: c})
		}
		groups[i].Rounds = append(groups[i].Rounds, r)
	}
	return groups
}

// A Metric is one quantity of a Result.
type Metric struct {
	Name          string
	LowerIsBetter bool
	Of            func(load.Result) float64
}

// The metrics.
var (
	P50        = Metric{"p50 us", true, func(r load.Result) float64 { return r.P50 }}
	P99        = Metric{"p99 us", true, func(r load.Result) float64 { return r.P99 }}
	P999       = Metric{"p99.9 us", true, func(r load.Result) float64 { return r.P999 }}
	Rate       = Metric{"msg/s", false, func(r load.Result) float64 { return r.OpsPerSec }}
	Throughput = Metric{"MB/s", false, func(r load.Result) float64 { return r.BytesPerSec / 1e6 }}
	CPU        = Metric{"CPU us/msg", true, func(r load.Result) float64 { return r.CPUPerOp }}
)

// Sample returns the metric of each round.
func (m Metric) Sample(rounds []load.Result) Sample {
	s := make(Sample, len(rounds))
	for i, r := range rounds {
		s[i] = m.Of(r)
	}
	return s
}
