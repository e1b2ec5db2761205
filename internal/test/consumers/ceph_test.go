package consumers

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestCephDaemon(t *testing.T) {
	onEachStack(t, func(t *testing.T, msType string) {
		path := served(t, msType).server.admin.Path
		for _, tt := range []struct{ words, want string }{
			{"perf dump " + worker + " msgr_recv_messages", `"msgr_recv_messages": 100`},
			{"messenger dump", `"received_messages": 100`},
			{"messenger diagnose", `"findings": []`},
			{"config set ms_inject_socket_failures 1000000", `"success"`},
			{"config get ms_inject_socket_failures", `"ms_inject_socket_failures": "1000000"`},
			{"perf reset all", `"success"`},
			{"perf dump " + worker + " msgr_recv_messages", `"msgr_recv_messages": 0`},
		} {
			got := run(t, "", append([]string{"ceph", "daemon", path}, strings.Fields(tt.words)...)...)
			if !json.Valid([]byte(got)) || !strings.Contains(got, tt.want) {
				t.Errorf("%s: got %s, want JSON with %s", tt.words, got, tt.want)
			}
		}
	})
}

func TestCephDaemonperf(t *testing.T) {
	onEachStack(t, func(t *testing.T, msType string) {
		p := served(t, msType)
		p.load(t)
		out := run(t, "", "ceph", "daemonperf", p.server.admin.Path, "1", "2")
		plain := regexp.MustCompile(`\x1b\[[0-9;]*m|\|`).ReplaceAllString(out, " ")
		lines := strings.Split(strings.TrimSpace(plain), "\n")
		if len(lines) != 4 {
			t.Fatalf("got\n%s\nwant sections, titles and two rows", plain)
		}
		titles, row := strings.Fields(lines[1]), strings.Fields(lines[3])
		busy := []string{"recv", "send", "rx_b", "tx_b", "conn"}
		if msType == "async+rdma" {
			busy = append(busy, "qps", "rxb", "txb")
		}
		for _, nick := range busy {
			if i := slices.Index(titles, nick); i < 0 || len(row) != len(titles) || row[i] == "0" {
				t.Errorf("got\n%s\nwant a column %s that is not 0", plain, nick)
			}
		}
	})
}
