package config

import (
	"strings"
	"testing"
)

func TestRailsAsUsersWriteThem(t *testing.T) {
	for _, list := range []string{"127.0.0.1,127.0.1.1/24", " 127.0.0.1 , 127.0.1.1/24,", "127.0.0.1 127.0.1.1/24", "127.0.0.1;127.0.1.1/24"} {
		var got []string
		for _, section := range start(t, Program{}, "ms_rails="+list).Counters.Snapshot() {
			if rail := section.Labels["rail"]; rail != "" {
				got = append(got, rail)
			}
		}
		if want := "127.0.0.1 127.0.1.1"; strings.Join(got, " ") != want {
			t.Errorf("%q: got the rails %q, want %s", list, got, want)
		}
	}
}

func TestBadRailsAreExplained(t *testing.T) {
	for list, want := range map[string]string{
		"eth0":                "use an IP address of this host",
		"127.0.0.1:6800":      "with no port",
		"127.0.0.1/33":        "such as 10.1.0.5",
		"203.0.113.77":        "not an address of this host",
		"127.0.0.1,127.0.0.1": "twice",
	} {
		c, err := Load(Sources{Set: []string{"ms_rails=" + list}})
		if err == nil {
			_, err = c.NewStack(nil, nil)
		}
		wantError(t, list, err, "ms_rails", want)
	}
}
