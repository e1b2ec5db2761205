//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

// freeAddr returns an address for a program to listen on. A socket that is bound
// to it, and does not listen, keeps the kernel from giving its port to another.
func freeAddr(t *testing.T) string {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	check(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	ip := [4]byte{127, 0, 2, byte(1 + servers.Add(1)%250)}
	check(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
	check(t, unix.Bind(fd, &unix.SockaddrInet4{Addr: ip}))
	bound, err := unix.Getsockname(fd)
	check(t, err)
	return fmt.Sprint(net.IP(ip[:]), ":", bound.(*unix.SockaddrInet4).Port)
}

// firing returns each alert that fires, as "NAME INSTANCE".
func firing(prometheus string) (alerts []string) {
	response, err := http.Get("http://" + prometheus + "/api/v1/alerts")
	if err != nil {
		return nil
	}
	defer response.Body.Close()
	var page struct {
		Data struct {
			Alerts []struct {
				State  string
				Labels struct{ Alertname, Instance string }
			}
		}
	}
	if body, err := io.ReadAll(response.Body); err != nil || json.Unmarshal(body, &page) != nil {
		return nil
	}
	for _, a := range page.Data.Alerts {
		if a.State == "firing" {
			alerts = append(alerts, a.Labels.Alertname+" "+a.Labels.Instance)
		}
	}
	return alerts
}

// The rules are as they are shipped, and so are the timeouts, but for the one session that expires.
func TestAlertsFireInARealPrometheus(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "prometheus")
	if testing.Short() {
		t.Skip("waits for the alerts")
	}
	dir, targets := tempDir(t), []string{}
	watched := func() (flag, addr string) {
		targets = append(targets, freeAddr(t))
		return "--set metrics_listen=" + targets[len(targets)-1], targets[len(targets)-1]
	}
	clientOf := func(server *daemon) string {
		flag, addr := watched()
		here.endless(server, "--lossless --rate 50", flag)
		return addr
	}
	keyring := func(name string) string {
		path := filepath.Join(dir, name)
		start(t, program(t, "msgrctl"), "keygen", "client.admin", "--out", path).exits(0)
		return "--set keyring=" + path
	}
	killed, frozen, healthy := serve(t), serve(t), serve(t)
	ofKilled, ofFrozen, ofHealthy := clientOf(killed), clientOf(frozen), clientOf(healthy)
	flag, ofLocked := watched()
	locked := serve(t, flag, keyring("right"))
	flag, ofLeft := watched()
	left := serve(t, flag, "--set ms_session_timeout=1")
	leaver := here.endless(left, "--lossless --rate 50")
	const noDevice = "--stack rdma --set ms_async_rdma_provider=ibverbs --set ms_async_rdma_fallback=true"
	flag, ofFallen := watched()
	fallen := serve(t, flag, noDevice)

	settings, web := filepath.Join(dir, "prometheus.yml"), freeAddr(t)
	check(t, os.WriteFile(settings, fmt.Appendf(nil, "global: {scrape_interval: 1s, evaluation_interval: 1s}\nrule_files: [%q]\n"+
		"scrape_configs: [{job_name: msgr, static_configs: [{targets: [%s]}]}]\n",
		filepath.Join(testenv.Root(), "deploy", "prometheus", "alerts.yml"), `"`+strings.Join(targets, `", "`)+`"`), 0o600))
	prometheus := start(t, "prometheus", "--config.file="+settings, "--storage.tsdb.path="+filepath.Join(dir, "data"), "--web.listen-address="+web)

	killed.signal(syscall.SIGKILL)
	frozen.signal(syscall.SIGSTOP)
	fires := func(alert, instance string) {
		t.Helper()
		prometheus.until(alert+" fired", func() bool { return slices.Contains(firing(web), alert+" "+instance) })
	}
	fires("MsgrReconnecting", ofKilled)
	fires("MsgrPeerNotReading", ofFrozen)

	// A counter's rise is seen only once Prometheus has its earlier value.
	leaver.signal(syscall.SIGKILL)
	bench(t, "client --count 1 --connect", locked.addr, keyring("wrong")).exits(1)
	bench(t, "client --count 1 --connect", fallen.addr, noDevice).exits(0)
	fires("MsgrSocketFailed", ofLeft)
	fires("MsgrSessionLost", ofLeft)
	fires("MsgrPeerRefused", ofLocked)
	fires("MsgrFellBackToTCP", ofFallen)
	if alerts := firing(web); slices.ContainsFunc(alerts, func(a string) bool { return strings.HasSuffix(a, " "+ofHealthy) }) {
		t.Errorf("an alert for a healthy client: %v", alerts)
	}
}
