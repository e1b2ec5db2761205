package mesh

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/asyncmsgr/msgr/messenger"
)

const (
	retestsPerHost = 8 // on average, which bounds the time that they take
	enoughProof    = 4 // retests of one host that come out bad again
)

// A Pair is one direction between two hosts, which are named as they were given.
type Pair struct {
	From string `json:"from"`
	To   string `json:"to"`
	Result
}

// A Report is the outcome of a Run.
type Report struct {
	Rail     string    `json:"rail,omitempty"` // the one that was used, in a member of Rails
	Hosts    []string  `json:"hosts"`
	Size     int       `json:"size"`
	Pairs    []Pair    `json:"pairs"` // by From and then To, in the order of Hosts
	Suspects []string  `json:"suspects"`
	Findings []Finding `json:"findings"`

	// Rails has the same test on each rail alone. Suspects and Findings include theirs.
	Rails []*Report `json:"rails,omitempty"`

	// usual are the pairs before any retest, whose medians all are judged by. A pair does
	// better alone, so later medians would make those that were not retested look slow.
	usual []Pair
}

// Pair returns the pair from one of Hosts to another, by their indexes.
func (r *Report) Pair(from, to int) *Pair {
	if to > from {
		to-- // no host tests itself
	}
	return &r.Pairs[from*(len(r.Hosts)-1)+to]
}

// Err says how many pairs failed, if any did.
func (r *Report) Err() (err error) {
	if failed := len(filter(r.Pairs, Pair.failed)); failed > 0 {
		err = fmt.Errorf("%d of %d pairs failed%s", failed, len(r.Pairs), onRail(r.Rail))
	}
	for _, rail := range r.Rails {
		err = errors.Join(err, rail.Err())
	}
	return err
}

func newReport(hosts []string, size int) *Report {
	r := &Report{Hosts: hosts, Size: size}
	for _, from := range hosts {
		for _, to := range hosts {
			if from != to {
				r.Pairs = append(r.Pairs, Pair{From: from, To: to})
			}
		}
	}
	return r
}

// A sender is a host as the taker of orders.
type sender struct {
	conn *messenger.Conn
	err  error // why it takes none
}

// Run has each of hosts test every other, and tells progress how many tests are done, of how many.
// It leaves its Conns for m's Close. It fails only if ctx ends.
func Run(ctx context.Context, m *messenger.Messenger, hosts []string, test Test, progress func(done, total int)) (*Report, error) {
	progress(0, len(hosts)*(len(hosts)-1))
	senders := make([]sender, len(hosts))
	forEach(len(hosts), func(i int) { senders[i].conn, senders[i].err = enlist(ctx, m, hosts[i], test) })
	report := testAll(ctx, senders, hosts, test, progress)
	for _, test.Rail = range report.railNames() {
		report.addRail(testAll(ctx, senders, hosts, test, progress))
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return report, nil
}

// railNames returns every rail that some pair has, up to a number that no fabric reaches.
func (r *Report) railNames() (names []string) {
	const most = 64
	for _, p := range r.Pairs {
		names = append(names, p.Rails...)
	}
	slices.Sort(names)
	names = slices.Compact(names)
	return names[:min(len(names), most)]
}

func (r *Report) addRail(rail *Report) {
	r.Rails = append(r.Rails, rail)
	for _, f := range rail.Findings {
		f.Rail = rail.Rail
		r.Findings = append(r.Findings, f)
	}
	for _, host := range rail.Suspects {
		if !slices.Contains(r.Suspects, host) {
			r.Suspects = append(r.Suspects, host)
		}
	}
}

func testAll(ctx context.Context, senders []sender, hosts []string, test Test, progress func(done, total int)) *Report {
	n, report := len(hosts), newReport(hosts, test.Size)
	report.Rail = test.Rail

	// In a round each host sends to one and receives from one, so no two tests share a direction of a host's link.
	for round := 1; round < n && ctx.Err() == nil; round++ {
		forEach(n, func(from int) {
			pair := report.Pair(from, (from+round)%n)
			pair.Result = senders[from].test(ctx, pair.To, test)
		})
		progress(round*n, len(report.Pairs))
	}

	report.usual = slices.Clone(report.Pairs)
	report.retest(func(p Pair) Result { return senders[slices.Index(hosts, p.From)].test(ctx, p.To, test) }, progress)

	absent := map[string]error{}
	for i, s := range senders {
		absent[hosts[i]] = s.err
	}
	report.explain(absent)
	return report
}

// retest takes the pairs that stand out, one at a time. The other tests of its round,
// or a busy moment, may have held a pair back, but cannot have sped it up.
func (r *Report) retest(test func(Pair) Result, progress func(done, total int)) {
	trip, rate, loss := r.Metrics()
	standsOut := func(p Pair) bool { return trip.Bad(p) || rate.Bad(p) || loss.Bad(p) }
	done, total := len(r.Pairs), len(r.Pairs)+len(filter(r.Pairs, standsOut))
	left, proof := retestsPerHost*len(r.Hosts), map[string]int{}
	for i, first := range r.Pairs {
		if !standsOut(first) {
			continue
		}
		if p := &r.Pairs[i]; left > 0 && max(proof[p.From], proof[p.To]) < enoughProof {
			left--
			if p.Result = test(first); p.OK {
				p.MinRTT, p.BytesPerSec = min(p.MinRTT, first.MinRTT), max(p.BytesPerSec, first.BytesPerSec)
			}
			if standsOut(*p) {
				proof[p.From]++
				proof[p.To]++
			}
		}
		done++
		progress(done, total)
	}
}

func forEach(n int, do func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { do(i) })
	}
	wg.Wait()
}

// enlist connects to a host, and makes sure that it takes orders.
func enlist(ctx context.Context, m *messenger.Messenger, host string, test Test) (*messenger.Conn, error) {
	conn, err := m.Dial(ctx, host)
	if err != nil {
		return nil, err
	}
	result, err := give(ctx, conn, order{Test: test}, test.Timeout)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return nil, fmt.Errorf("no answer to an order in %v; run a msgr-bench server there that has --mesh-allow", test.Timeout)
	case err == nil && !result.OK:
		return nil, errors.New(result.Error)
	}
	return conn, err
}

// test gives up on a sender that fails to answer, so that a frozen one is waited for only once.
func (s *sender) test(ctx context.Context, target string, test Test) (result Result) {
	if s.err == nil {
		result, s.err = give(ctx, s.conn, order{Target: target, Test: test}, test.plan().Longest()+test.Timeout)
	}
	if s.err != nil {
		return failure(stepOrder, s.err)
	}
	return result
}

func give(ctx context.Context, conn *messenger.Conn, o order, patience time.Duration) (Result, error) {
	o.Version = protocolVersion
	front, err := json.Marshal(o)
	if err != nil {
		return Result{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	reply, err := conn.Call(ctx, &messenger.Message{Type: typeOrder, Front: front})
	if err != nil {
		return Result{}, err
	}
	defer reply.Release()
	return parseResult(reply)
}
