package mesh

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/messenger"
)

func TestListsAsPeopleTypeThem(t *testing.T) {
	var many []string
	for i := range maxHosts + 1 {
		many = append(many, fmt.Sprint("a:", i+1))
	}
	for list, want := range map[string]string{
		" a:1, b:1 ,,\nc:1,":        "[a:1 b:1 c:1] <nil>",
		"A:1,b:1,a:01":              "[A:1 b:1] <nil>",
		"[::1]:1,[0::1]:1,[::1]:2":  "[[::1]:1 [::1]:2] <nil>",
		"a:1,a:1":                   "two or more",
		"":                          "two or more",
		"a:1,b":                     `"b" is not HOST:PORT`,
		"a:1,b:0":                   `"b:0" is not HOST:PORT`,
		"a:1,:1":                    `":1" is not HOST:PORT`,
		"a:1,b\x1b:1":               `"b\x1b:1" is not HOST:PORT`,
		strings.Join(many, ","):     "the limit is 256",
		strings.Join(many[1:], ","): "a:257] <nil>",
	} {
		if got := fmt.Sprint(ParseHosts([]string{list})); !strings.Contains(got, want) {
			t.Errorf("hosts %.40q: got %.200s, want %s", list, got, want)
		}
	}
	for list, want := range map[string]string{
		"192.0.2.0/24, 2001:db8::/64,": "[192.0.2.0/24 2001:db8::/64] <nil>",
		"192.0.2.7":                    "[192.0.2.7/32] <nil>",
		"192.0.2.0/33":                 "is not a range",
		"::ffff:192.0.2.0/120":         "is not a range",
		" ,":                           "give a range",
	} {
		if got := fmt.Sprint(ParseRanges([]string{list})); !strings.Contains(got, want) {
			t.Errorf("ranges %q: got %s, want %s", list, got, want)
		}
	}
}

func FuzzLists(f *testing.F) {
	f.Add("a:1, [::1]:2")
	f.Add("192.0.2.0/24,::1")
	f.Fuzz(func(t *testing.T, list string) {
		hosts, err := ParseHosts([]string{list})
		if twice, _ := ParseHosts([]string{list, list}); err == nil && !slices.Equal(twice, hosts) {
			t.Errorf("got %q from the list, and %q from two of it", hosts, twice)
		}
		ranges, _ := ParseRanges([]string{list})
		for _, r := range ranges {
			if !r.IsValid() {
				t.Errorf("got the range %v", r)
			}
		}
	})
}

func FuzzOrder(f *testing.F) {
	f.Add([]byte(`{"version":1,"target":"a:1","size":1024,"duration_ns":1,"timeout_ns":1}`))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		o, err := parseOrder(encoded)
		most := Test{Size: maxSize, Duration: maxDuration, Timeout: maxTimeout}.plan().Longest()
		if longest := o.plan().Longest(); err == nil && (o.Size > maxSize || longest <= 0 || longest > most) {
			t.Errorf("took %+v, which is past the limits", o)
		}
	})
}

func FuzzResult(f *testing.F) {
	f.Add([]byte(`{"ok":true,"stack":"\u001b","mtu":-1,"min_rtt_us":1e15,"bytes_per_sec":1e-300,"resent_percent":7}`))
	f.Add([]byte(`{"failed_step":"\u001b","error":"\u001b"}`))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		result, err := parseResult(&messenger.Message{Type: typeResult, Front: encoded})
		if err != nil {
			return
		}
		r := fabric("abcd", fault{"a*", func(r *Result) { *r = result }})
		r.explain(nil)
		if _, err := json.Marshal(r); err != nil || strings.ContainsRune(r.String(), '\x1b') {
			t.Errorf("got %v, and %q", err, r)
		}
	})
}
