package mesh

import (
	"fmt"
	"slices"
)

// A Cause is the kind of a Finding.
type Cause string

// The causes.
const (
	Failing  Cause = "failing"
	Fallback Cause = "fallback"
	Lossy    Cause = "lossy"
	Slow     Cause = "slow"
	OddMTU   Cause = "mtu"
)

// A Finding names what explains some bad pairs.
type Finding struct {
	Cause  Cause    `json:"cause"`
	Hosts  []string `json:"hosts"` // one host; the two ends of a link; or none, if no part stands out
	Detail string   `json:"detail"`
	Rail   string   `json:"rail,omitempty"`
}

// An inquiry accounts for the bad pairs with as few findings as it can.
type inquiry struct {
	*Report
	open []Pair // those that no finding covers yet
}

// explain sets the Findings and the Suspects. absent says why a host took no orders.
func (r *Report) explain(absent map[string]error) {
	r.Suspects, r.Findings = []string{}, []Finding{}
	q := inquiry{r, slices.Clone(r.Pairs)}
	for _, host := range r.Hosts {
		if err := absent[host]; err != nil {
			q.blame(host, Failing, "it cannot be given orders: "+err.Error())
		}
	}
	// All hosts come before any link, so that the odd failure of a lossy host is not put down to one.
	symptoms := r.symptoms()
	for _, s := range symptoms {
		q.blameHosts(s)
	}
	for _, s := range symptoms {
		q.blameLinks(s)
	}
	q.compareMTUs()
}

func (q *inquiry) blame(host string, cause Cause, detail string) {
	q.Findings = append(q.Findings, Finding{Cause: cause, Hosts: []string{host}, Detail: detail})
	if !slices.Contains(q.Suspects, host) {
		q.Suspects = append(q.Suspects, host)
	}
	q.open = slices.DeleteFunc(q.open, func(p Pair) bool { return p.has(host) })
}

func (p Pair) has(host string) bool { return p.From == host || p.To == host }

// A tally counts the open pairs of one host in one direction.
type tally struct{ bad, all int }

// convicts reports whether the bad pairs are too many to be links that happen to share a host.
func (t tally) convicts() bool { return t.bad >= 2 && 4*t.bad >= 3*t.all }

// blameHosts takes the host with the most bad pairs, sets its pairs aside, and looks again.
func (q *inquiry) blameHosts(s symptom) {
	for slices.ContainsFunc(q.open, func(p Pair) bool { return !s.shows(p) }) { // else no host differs from the rest
		from, to := map[string]tally{}, map[string]tally{}
		for _, p := range q.open {
			if bad := s.shows(p); bad || p.OK { // a pair that failed clears no host of being slow
				from[p.From], to[p.To] = from[p.From].add(bad), to[p.To].add(bad)
			}
		}
		worst, most := "", 0
		for _, host := range q.Hosts {
			if bad := from[host].bad + to[host].bad; bad > most && (from[host].convicts() || to[host].convicts()) {
				worst, most = host, bad
			}
		}
		if most == 0 {
			return
		}
		bad := filter(q.open, func(p Pair) bool { return p.has(worst) && s.shows(p) })
		q.blame(worst, s.cause, fmt.Sprintf("to %d of %d hosts, and from %d of %d: %s",
			from[worst].bad, from[worst].all, to[worst].bad, to[worst].all, s.describe(bad)))
	}
}

func (t tally) add(bad bool) tally {
	if t.all++; bad {
		t.bad++
	}
	return t
}

// blameLinks names the links that are left, unless they are so many that the fault must be in what they share.
func (q *inquiry) blameLinks(s symptom) {
	bad := filter(q.open, s.shows)
	widespread := len(bad) > len(q.Hosts)
	if widespread {
		q.Findings = append(q.Findings, Finding{Cause: s.cause, Hosts: []string{}, Detail: fmt.Sprintf("%d of %d pairs: %s", len(bad), len(q.open), s.describe(bad))})
	}
	q.open = slices.DeleteFunc(q.open, s.shows)
	for !widespread && len(bad) > 0 {
		from, to := bad[0].From, bad[0].To
		onLink := func(p Pair) bool { return p.has(from) && p.has(to) }
		link, ways := filter(bad, onLink), "this way only"
		if len(link) > 1 {
			ways = "both ways"
		}
		q.Findings = append(q.Findings, Finding{Cause: s.cause, Hosts: []string{from, to}, Detail: ways + ": " + s.describe(link)})
		bad = slices.DeleteFunc(bad, onLink)
	}
}

// compareMTUs names each host whose interface differs from that of most hosts. No pair
// need show it, because TCP settles on the smaller MTU of its two ends.
func (q *inquiry) compareMTUs() {
	mtu := func(p Pair) int { return p.MTU }
	var hosts []Pair // a typical pair from each
	for sent := range slices.Chunk(q.Pairs, len(q.Hosts)-1) {
		if typical, count := commonest(filter(sent, func(p Pair) bool { return p.MTU > 0 }), mtu); count > 0 {
			hosts = append(hosts, typical)
		}
	}
	usual, count := commonest(hosts, mtu)
	for _, p := range hosts {
		if p.MTU != usual.MTU && 2*count > len(hosts) {
			q.blame(p.From, OddMTU, fmt.Sprintf("its interface has an MTU of %d, where %d hosts have %d", p.MTU, count, usual.MTU))
		}
	}
}
