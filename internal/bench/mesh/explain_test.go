package mesh

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/internal/ping"
)

// A fault changes the pairs whose two hosts, each one letter, match one of its patterns: "a*" is all from a.
type fault struct {
	patterns string
	change   func(*Result)
}

func fails(r *Result)    { *r = Result{FailedStep: "large", Error: "no\x1b[2J answer"} }
func loses(r *Result)    { r.Resent, r.BytesPerSec = 5, 1e7 }
func crawls(r *Result)   { r.BytesPerSec = 1e8 }
func lags(r *Result)     { r.MinRTT = 5000 }
func fallback(r *Result) { r.Stack = "rdma" }

func fabric(hosts string, faults ...fault) *Report {
	r := newReport(strings.Split(hosts, ""), 1<<20)
	for i := range r.Pairs {
		p := &r.Pairs[i]
		p.Result = Result{OK: true, Figures: ping.Figures{Stack: "posix", Provider: "tcp", MTU: 9000, MinRTT: 30, BytesPerSec: 1e9}}
		for _, f := range faults {
			if slices.ContainsFunc(strings.Fields(f.patterns), func(s string) bool { return s == p.From+p.To || s == p.From+"*" || s == "*"+p.To || s == "**" }) {
				f.change(&p.Result)
			}
		}
	}
	r.usual = slices.Clone(r.Pairs)
	return r
}

func TestFindingsNameTheFewestCulprits(t *testing.T) {
	const eight = "abcdefgh"
	for name, tt := range map[string]struct {
		report             *Report
		findings, suspects string
	}{
		"all is well":          {fabric(eight), "", ""},
		"ordinary spread":      {fabric(eight, fault{"a*", func(r *Result) { r.MinRTT, r.BytesPerSec, r.Resent = 300, 4e8, 0.2 }}), "", ""},
		"one of three":         {fabric("abc", fault{"c* *c", fails}), "failing[c]", "c"},
		"a firewall, inbound":  {fabric("abc", fault{"*b", fails}), "failing[b]", "b"},
		"two hosts":            {fabric(eight, fault{"b* *b f* *f", fails}), "failing[b] failing[f]", "bf"},
		"a link":               {fabric("abc", fault{"ac ca", fails}), "failing[a c]", ""},
		"a link, one way":      {fabric(eight, fault{"db", fails}), "failing[d b]", ""},
		"two links of a host":  {fabric(eight, fault{"ab ac", fails}), "failing[a b] failing[a c]", ""},
		"two cannot be told":   {fabric("ab", fault{"**", fails}), "failing[a b]", ""},
		"everything":           {fabric(eight, fault{"**", fails}), "failing[]", ""},
		"a trunk":              {fabric("abcd", fault{"ac ad bc bd ca da cb db", fails}), "failing[]", ""},
		"loss explains slow":   {fabric(eight, fault{"*c", loses}), "lossy[c]", "c"},
		"and the odd failure":  {fabric(eight, fault{"*c", loses}, fault{"ac bc", fails}), "lossy[c]", "c"},
		"loss and a wrong MTU": {fabric(eight, fault{"c* *c", loses}, fault{"g* *g", fails}), "failing[g] lossy[c]", "gc"},
		"loss everywhere":      {fabric(eight, fault{"**", loses}), "lossy[]", ""},
		"a slow sender":        {fabric(eight, fault{"e*", crawls}), "slow[e]", "e"},
		"a long link":          {fabric(eight, fault{"ah ha", lags}), "slow[a h]", ""},
		"a host without RDMA":  {fabric(eight, fault{"d* *d", fallback}), "fallback[d]", "d"},
		"an odd interface":     {fabric(eight, fault{"b*", func(r *Result) { r.MTU = 1500 }}), "mtu[b]", "b"},
	} {
		tt.report.explain(nil)
		var findings []string
		for _, f := range tt.report.Findings {
			findings = append(findings, fmt.Sprint(f.Cause)+fmt.Sprint(f.Hosts))
		}
		if got, suspects := strings.Join(findings, " "), strings.Join(tt.report.Suspects, ""); got != tt.findings || suspects != tt.suspects {
			t.Errorf("%s: got %q and suspects %q, want %q and %q", name, got, suspects, tt.findings, tt.suspects)
		}
	}
}

func TestAnAbsentHostIsNamedEvenOfTwo(t *testing.T) {
	r := fabric("ab", fault{"**", fails})
	if r.explain(map[string]error{"b": errors.New("refused")}); !slices.Equal(r.Suspects, []string{"b"}) || len(r.Findings) != 1 {
		t.Errorf("got %v, want b alone", r.Findings)
	}
}

func TestRetestsClearNoiseAndStopAtProof(t *testing.T) {
	const hosts = "abcdefgh"
	truth := fabric(hosts, fault{"a* *a", loses})
	r := fabric(hosts, fault{"a* *a gh hg", loses}, fault{"cd", lags})
	tests := 0
	r.retest(func(p Pair) Result {
		tests++
		return truth.Pair(strings.Index(hosts, p.From), strings.Index(hosts, p.To)).Result
	}, func(int, int) {})
	if want := enoughProof + 3; tests != want || !reflect.DeepEqual(r.Pairs, truth.Pairs) {
		t.Errorf("got %d retests, want %d, and\n%s\nwant\n%s", tests, want, r, truth)
	}
}

func TestMatrixHasSendersAsRows(t *testing.T) {
	r := fabric("abc", fault{"ab", fails}, fault{"ca", crawls})
	r.explain(nil)
	want := `Shortest round trip of 64 B, µs
   from \ to   1     2   3
1  a           -  FAIL  30
2  b          30     -  30
3  c          30    30   -

Throughput of 1M messages, MB/s
   from \ to     1     2     3
1  a             -  FAIL  1000
2  b          1000     -  1000
3  c          *100  1000     -

5 of 6 pairs work, over posix/tcp.
Link from a to b (failing): this way only: at the step "large": no�[2J answer
Link from c to a (slow): this way only: 100 MB/s, where the median pair has 1000
`
	if got := r.String(); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
