package consumers

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

const collectdConf = `
Hostname "host"
FQDNLookup false
Interval 1
BaseDir %[1]q
LoadPlugin ceph
LoadPlugin csv
<Plugin csv>
	DataDir "stdout"
</Plugin>
<Plugin ceph>
	<Daemon "app">
		SocketPath %[2]q
	</Daemon>
</Plugin>
`

func TestCollectd(t *testing.T) {
	testenv.Need(t, "collectd")
	onEachStack(t, func(t *testing.T, msType string) {
		server := served(t, msType).server
		var dump map[string]map[string]json.RawMessage
		must(t, server.admin.Call(t.Context(), "perf dump", nil, &dump))
		counters := 0
		for _, section := range dump {
			counters += len(section)
		}

		dir := t.TempDir()
		conf := filepath.Join(dir, "collectd.conf")
		must(t, os.WriteFile(conf, fmt.Appendf(nil, collectdConf, dir, server.admin.Path), 0o600))
		values := collect(t, conf, counters)
		if got := values["host/ceph-app/ceph_rate-AsyncMessengerWorker0.msgrRecvMessages"]; got != "100" {
			t.Errorf("collectd has %q messages received, want 100, among %v", got, values)
		}
	})
}

// collect runs collectd until it has written that many different series. It
// shortens names, and drops the rest of a dump at a number that it does not expect.
func collect(t *testing.T, conf string, series int) map[string]string {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, "collectd", "-f", "-C", conf)
	var log strings.Builder
	cmd.Stderr = &log
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())

	values, putval := make(map[string]string), regexp.MustCompile(`^PUTVAL (\S+) \S+ [0-9.]+:(\S+)$`)
	for lines := bufio.NewScanner(out); len(values) < series && lines.Scan(); {
		if fields := putval.FindStringSubmatch(lines.Text()); fields != nil {
			values[fields[1]] = fields[2]
		}
	}
	cancel()
	_ = cmd.Wait() // killed
	if len(values) < series || strings.Contains(log.String(), "ceph plugin:") {
		t.Fatalf("collectd wrote %d series of %d, and logged:\n%s", len(values), series, &log)
	}
	return values
}
