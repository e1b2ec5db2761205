package prom

import (
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func serve(t *testing.T, o Options) *Server {
	s := must(Listen("127.0.0.1:0", o))
	t.Cleanup(func() { s.Close() })
	return s
}

func scrape(t *testing.T, s *Server) string {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: testenv.Patience}
	resp, err := client.Get("http://" + s.Addr().String() + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	return string(must(io.ReadAll(resp.Body)))
}

func wantLines(t *testing.T, page string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if !strings.Contains(page, "\n"+line+"\n") {
			t.Errorf("no line %s", line)
		}
	}
	if t.Failed() {
		t.Log(page)
	}
}

// awkward has every kind of value, and the names and labels that need mending.
func awkward() *perfcounters.Registry {
	var (
		r       perfcounters.Registry
		count   perfcounters.Counter
		level   perfcounters.Gauge
		busy    perfcounters.Time
		wait    perfcounters.Average
		latency perfcounters.Histogram
	)
	count.Add(5)
	level.Set(-2)
	busy.Add(1500 * time.Millisecond)
	wait.Observe(time.Second)
	latency.Observe(100 * time.Nanosecond)
	latency.Observe(time.Hour)
	for _, description := range []string{"Messages", "Worded otherwise"} {
		must(r.Add(perfcounters.Section{Name: "AsyncMessenger::Worker", Numbering: perfcounters.Numbered, Counters: []perfcounters.Desc{
			{Name: "msgr_recv_messages", Description: description, Value: &count},
			{Name: "msgr_busy_time", Value: &busy},
			{Name: "wait", Value: &wait},
			{Name: "lat", Value: &latency},
		}}))
	}
	must(r.Add(perfcounters.Section{Name: "AsyncMessenger::RDMADispatcher", Counters: []perfcounters.Desc{
		{Name: "rx_bufs_total", Value: &level},
		{Name: "pinned", Unit: perfcounters.Bytes, Value: &level},
		{Name: "tx_bytes", Unit: perfcounters.Bytes, Value: &count},
		{Name: "tx.bytes", Unit: perfcounters.Bytes, Value: &count},
	}}))
	for _, peer := range []string{"a\"b\n", "\xff", "\xfe"} {
		must(r.Add(perfcounters.Section{
			Name: "peer", Labels: map[string]string{"Peer Name": peer, "section": "x"},
			Counters: []perfcounters.Desc{{Name: "n", Value: &count}},
		}))
	}
	return &r
}

func TestNamesAndValues(t *testing.T) {
	const worker, dispatcher = `section="AsyncMessenger::Worker-1"`, `{section="AsyncMessenger::RDMADispatcher"}`
	wantLines(t, scrape(t, serve(t, Options{Counters: awkward()})),
		`msgr_worker_recv_messages_total{`+worker+`} 5`,
		`msgr_worker_busy_time_seconds_total{`+worker+`} 1.5`,
		`msgr_worker_wait_seconds_sum{`+worker+`} 1`,
		`msgr_worker_lat_seconds_bucket{`+worker+`,le="6.4e-08"} 0`,
		`msgr_worker_lat_seconds_bucket{`+worker+`,le="1.28e-07"} 1`,
		`msgr_worker_lat_seconds_bucket{`+worker+`,le="68.719476736"} 1`,
		`msgr_worker_lat_seconds_bucket{`+worker+`,le="+Inf"} 2`,
		`msgr_rdma_dispatcher_rx_bufs_total_value`+dispatcher+` -2`,
		`msgr_rdma_dispatcher_pinned_bytes`+dispatcher+` -2`,
		`msgr_rdma_dispatcher_tx_bytes_total`+dispatcher+` 5`,
		`msgr_rdma_dispatcher_tx_bytes_2_total`+dispatcher+` 5`,
		`msgr_peer_n_total{label_section="x",peer_name="a\"b\n",section="peer"} 5`,
		`msgr_peer_n_total{label_section="x",peer_name="\"\\xff\"",section="peer"} 5`,
		`msgr_peer_n_total{label_section="x",peer_name="\"\\xfe\"",section="peer"} 5`,
	)
}

func TestFindingsAreCountedByCause(t *testing.T) {
	wantLines(t, scrape(t, serve(t, Options{Findings: func() []stack.Finding {
		return []stack.Finding{{Cause: stack.NoCredits, AgeSeconds: 9}, {Cause: stack.NoCredits, AgeSeconds: 2}, {Cause: "a_plugins_own"}}
	}})),
		`msgr_stalls{cause="no_credits"} 2`, `msgr_stall_age_seconds{cause="no_credits"} 9`, `msgr_stalls{cause="a_plugins_own"} 1`)
}

func noFindings() []stack.Finding { return nil }

func TestEveryCauseHasASeriesAndATestedAlert(t *testing.T) {
	read := func(path string) string { return string(must(os.ReadFile(filepath.Join(testenv.Root(), path)))) }
	causes := regexp.MustCompile(`Cause = "(\w+)"`).FindAllStringSubmatch(read("stack/status.go"), -1)
	if len(causes) == 0 {
		t.Fatal("found no causes in package stack")
	}
	page := scrape(t, serve(t, Options{Findings: noFindings}))
	rules, tests := read("deploy/prometheus/alerts.yml"), read("deploy/prometheus/alerts_test.yml")
	for _, cause := range causes {
		series := stallsName + `{cause="` + cause[1] + `"}`
		wantLines(t, page, series+" 0")
		if !strings.Contains(rules, series) || !strings.Contains(tests, `cause="`+cause[1]+`", instance="stuck"}', value: 1`) {
			t.Errorf("%s has no alert, or no test of it", series)
		}
	}
}

func TestPromtool(t *testing.T) {
	testenv.Need(t, "promtool")
	page := scrape(t, serve(t, Options{Counters: awkward(), Findings: noFindings}))
	for _, words := range []string{"check metrics", "check rules --lint-fatal alerts.yml", "test rules alerts_test.yml"} {
		cmd := exec.Command("promtool", strings.Fields(words)...)
		cmd.Dir, cmd.Stdin = filepath.Join(testenv.Root(), "deploy", "prometheus"), strings.NewReader(page)
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v\n%s", words, err, out)
		}
	}
}

func TestSilentClientDelaysNobodyAndIsDropped(t *testing.T) {
	t.Parallel()
	s := serve(t, Options{Findings: noFindings})
	silent := must(net.Dial("tcp", s.Addr().String()))
	defer silent.Close()
	wantLines(t, scrape(t, s), `msgr_stalls{cause="reconnecting"} 0`)
	if err := silent.SetDeadline(time.Now().Add(testenv.Patience)); err != nil {
		t.Fatal(err)
	}
	if _, err := io.ReadAll(silent); err != nil {
		t.Errorf("the silent client got %v, want the end of the stream", err)
	}
}

func TestTakenAddressIsAnError(t *testing.T) {
	addr := serve(t, Options{}).Addr().String()
	if _, err := Listen(addr, Options{}); err == nil || !strings.Contains(err.Error(), addr) {
		t.Errorf("got %v, want an error that names %s", err, addr)
	}
}
