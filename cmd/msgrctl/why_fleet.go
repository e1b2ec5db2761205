package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/asyncmsgr/msgr/admin"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
)

const stalledStatus = 2

var errStalled = errors.New("something is stalled")

// A story is the combined diagnosis of several services.
type story struct {
	Stalled  bool      `json:"stalled"`
	Findings []finding `json:"findings"` // root causes first
	Silent   []remark  `json:"no_answer"`
	Injected []remark  `json:"fault_injection"`

	sockets int
}

// A finding is one service's.
type finding struct {
	stack.Finding
	Socket string `json:"socket"`
	Name   string `json:"name"`
}

type remark struct {
	Socket string `json:"socket"`
	Detail string `json:"detail"`
}

// An answer is what one socket said.
type answer struct {
	findings []stack.Finding
	dump     messenger.Dump // with no connections
	err      error
}

func ask(ctx context.Context, c admin.Client) (a answer) {
	if a.findings, a.err = askFindings(ctx, c); a.err == nil {
		// Filter on a newline, which matches no peer, to get the dump without its
		// connections. Errors are ignored: a router has no such command.
		_ = c.Call(ctx, "messenger dump", map[string]any{"peer": "\n"}, &a.dump)
	}
	return a
}

// askFleet fails only if no socket answers.
func askFleet(ctx context.Context, paths []string) (story, error) {
	answers := make([]answer, len(paths))
	var wg sync.WaitGroup
	for i, path := range paths {
		wg.Go(func() { answers[i] = ask(ctx, admin.Client{Path: path}) })
	}
	wg.Wait()
	s := story{Findings: []finding{}, Silent: []remark{}, Injected: []remark{}, sockets: len(paths)}
	var errs []error
	for i, a := range answers {
		if a.err != nil {
			s.Silent, errs = append(s.Silent, remark{paths[i], a.err.Error()}), append(errs, a.err)
		}
		if a.dump.FaultInjection != "" {
			s.Injected = append(s.Injected, remark{paths[i], a.dump.FaultInjection})
		}
		for _, f := range a.findings {
			s.Findings = append(s.Findings, finding{f, paths[i], a.dump.Name})
		}
	}
	if len(errs) == len(paths) {
		return s, errors.Join(errs...)
	}
	if s.Stalled = len(s.Findings) > 0; len(paths) > 1 {
		slices.SortStableFunc(s.Findings, func(a, b finding) int { return cmp.Compare(distance(a.Finding, answers), distance(b.Finding, answers)) })
	}
	return s, nil
}

// distance returns how many hops f is from a root cause. If a peer did not reveal what
// it waits for, the chain continues with the findings from that peer's own socket.
func distance(f stack.Finding, answers []answer) (hops int) {
	for range answers {
		hops += f.Hops
		next := slices.IndexFunc(answers, func(a answer) bool { return len(a.findings) > 0 && slices.Contains(a.dump.Listeners, f.WaitsFor) })
		if next < 0 {
			break
		}
		f = answers[next].findings[0]
	}
	return hops
}

func (s story) explain(limit int) string {
	var parts []string
	for _, r := range s.Silent {
		parts = append(parts, paragraph("", fmt.Sprintf("No answer from %s: %s. If others wait for it, start there.", r.Socket, r.Detail)))
	}
	if s.sockets == 1 || !s.Stalled && len(s.Silent) == 0 {
		parts = append(parts, explainFindings(plain(s.Findings), limit))
	} else {
		parts = append(parts, s.explainEach(limit)...)
	}
	for _, r := range s.Injected {
		parts = append(parts, paragraph("", fmt.Sprintf("Fault injection is on at %s: %s.", r.Socket, r.Detail)))
	}
	return strings.Join(parts, "\n")
}

// explainEach gives the findings in runs of one socket.
func (s story) explainEach(limit int) (parts []string) {
	for rest := s.Findings; len(rest) > 0; {
		first := rest[0]
		n := slices.IndexFunc(rest, func(f finding) bool { return f.Socket != first.Socket || (f.Hops == 0) != (first.Hops == 0) })
		if n < 0 {
			n = len(rest)
		}
		role := "Waiting"
		if first.Hops == 0 {
			role = "Root cause"
		}
		title := strings.Join(strings.Fields(fmt.Sprintf("== %s: %s at %s", role, first.Name, first.Socket)), " ")
		parts, rest = append(parts, printable(title)+"\n"+explainFindings(plain(rest[:n]), limit)), rest[n:]
	}
	return parts
}

func plain(findings []finding) (all []stack.Finding) {
	for _, f := range findings {
		all = append(all, f.Finding)
	}
	return all
}

func writeJSON[T any](out io.Writer, value T) error {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
