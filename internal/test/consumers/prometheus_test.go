package consumers

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack/posix"
	"github.com/asyncmsgr/msgr/stack/router"
)

func (s service) scrape(t *testing.T) string {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: testenv.Patience}
	response, err := client.Get("http://" + s.MetricsAddr().String() + "/metrics")
	must(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	must(t, err)
	return string(page)
}

// route adds a router with one source to the service's counters.
func (s service) route(t *testing.T) {
	rule, err := router.ParseRule("127.0.0.1")
	must(t, err)
	tcp := posix.New(posix.Options{})
	t.Cleanup(func() { tcp.Close() })
	r, err := router.Listen(t.Context(), "127.0.0.1:0", router.Options{Stack: tcp, Allow: []router.Rule{rule}, Counters: s.Counters})
	must(t, err)
	t.Cleanup(func() { r.Close() })
	source, err := router.NewStack(tcp, []string{r.Addr().String()})
	must(t, err)
	destination, err := tcp.Listen(t.Context(), "127.0.0.1:0")
	must(t, err)
	_, err = source.Dial(t.Context(), destination.Addr().String())
	must(t, err)
}

func TestPromtoolHasNoComplaint(t *testing.T) {
	onEachStack(t, func(t *testing.T, msType string) {
		server := served(t, msType).server
		server.route(t)
		page := server.scrape(t)
		if !strings.Contains(page, "\nmsgr_router_peer_credits_free{") {
			t.Error("the router's sources have no series")
		}
		if want := `msgr_worker_recv_messages_total{section="` + worker + `"} 100` + "\n"; !strings.Contains(page, want) {
			t.Errorf("no line %sin\n%s", want, page)
		}
		if out := run(t, page, "promtool", "check", "metrics"); out != "" {
			t.Errorf("promtool says:\n%s", out)
		}
	})
}

// The rules' own tests make up their series, so they would pass with a misspelt one.
func TestAlertsNameOnlySeriesThatExist(t *testing.T) {
	rules, err := os.ReadFile(filepath.Join(testenv.Root(), "deploy", "prometheus", "alerts.yml"))
	must(t, err)
	exprs := regexp.MustCompile(`expr: (.*)`).FindAllStringSubmatch(string(rules), -1)
	if want := strings.Count(string(rules), "- alert:"); len(exprs) != want || want == 0 {
		t.Fatalf("found %d expressions for %d alerts", len(exprs), want)
	}
	onEachStack(t, func(t *testing.T, msType string) {
		page := start(t, msType, nil).scrape(t)
		for _, expr := range exprs {
			series, simple := strings.CutSuffix(expr[1], " > 0")
			series = strings.TrimSuffix(strings.TrimPrefix(series, "increase("), "[5m])")
			isZero := regexp.MustCompile(`\n` + regexp.QuoteMeta(series) + `(\{section=".*"\})? 0\n`).MatchString(page)
			if elsewhere := strings.HasPrefix(series, "msgr_rdma_") && !strings.Contains(msType, "rdma"); !simple || !isZero && !elsewhere {
				t.Errorf("%s does not compare a series that an idle service has as 0", expr[1])
			}
		}
	})
}
