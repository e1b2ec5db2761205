package cephmon

import (
	"net"
	"strings"
	"testing"
)

func TestParseMonHost(t *testing.T) {
	for value, want := range map[string]string{
		"10.0.0.1":                           "10.0.0.1:3300",
		"10.0.0.1, 10.0.0.2;10.0.0.3\t":      "10.0.0.1:3300 10.0.0.2:3300 10.0.0.3:3300",
		"10.0.0.1:6789,10.0.0.1:3300":        "10.0.0.1:3300",
		"v2:10.0.0.1:6789 any:10.0.0.2:40/0": "10.0.0.1:6789 10.0.0.2:40",
		"[v2:10.0.0.1:3300/0,v1:10.0.0.1:6789/0] [v1:10.0.0.2:6789,v2:10.0.0.2:3301]": "10.0.0.1:3300 10.0.0.2:3301",
		"[ V2:10.0.0.1:40 ],[10.0.0.2]":                                               "10.0.0.1:40 10.0.0.2:3300",
		"Mon-1.example.com mon2:40 v2:mon3":                                           "mon-1.example.com:3300 mon2:40 mon3:3300",
		"fd00::1 [fd00::2] [fd00::3]:40 v2:[fd00::4]":                                 "[fd00::1]:3300 [fd00::2]:3300 [fd00::3]:40 [fd00::4]:3300",
		"[v2:[fd00::1]:3300/0,v1:[fd00::1]:6789/0],[[::2]:4]":                         "[fd00::1]:3300 [::2]:4",
	} {
		if got, err := ParseMonHost(value); strings.Join(got, " ") != want {
			t.Errorf("ParseMonHost(%q) = %q, %v; want %s", value, got, err, want)
		}
	}
}

func TestParseMonHostErrors(t *testing.T) {
	for value, want := range map[string]string{
		"":                 "no msgr2 address",
		"v1:10.0.0.1:6789": "msgr1 is not spoken",
		"a,10.0.0.1:70000": `"10.0.0.1:70000" in mon_host`,
		"v3:10.0.0.1:3300": `"v3:10.0.0.1:3300" in mon_host`,
		"http://mon":       `"http://mon" in mon_host`,
	} {
		if _, err := ParseMonHost(value); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseMonHost(%q): %v, want %q", value, err, want)
		}
	}
}

func FuzzParseMonHost(f *testing.F) {
	f.Add("[v2:[fd00::1]:3300/0,v1:10.0.0.1:6789/0] mon")
	f.Fuzz(func(t *testing.T, value string) {
		addrs, _ := ParseMonHost(value)
		for _, addr := range addrs {
			if _, _, err := net.SplitHostPort(addr); err != nil {
				t.Errorf("ParseMonHost(%q) gave %v", value, err)
			}
		}
	})
}
