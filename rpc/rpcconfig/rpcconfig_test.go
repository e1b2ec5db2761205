package rpcconfig_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	pb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/msgr/admin"
	"github.com/asyncmsgr/msgr/config"
	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/rpc"
	"github.com/asyncmsgr/msgr/rpc/rpcconfig"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func load(t *testing.T, yaml string) *config.Config {
	path := filepath.Join(t.TempDir(), "app.yaml")
	if err := os.WriteFile(path, []byte(yaml), 0o600); err != nil {
		t.Fatal(err)
	}
	return must(config.Load(config.Sources{File: path}))
}

const onShm = "ms_type: rdma\nms_async_rdma_provider: shm\n"

func startServer(t *testing.T, yaml string) (*rpcconfig.Server, string) {
	s := must(rpcconfig.StartServer(load(t, "public_addr: 127.0.0.1\n"+yaml), config.Program{}, rpc.ServerOptions{}))
	t.Cleanup(func() { s.Close() })
	pb.RegisterHealthServer(s, health.NewServer())
	return s, must(s.Listen(t.Context())).String()
}

func startClient(t *testing.T, yaml string) *rpcconfig.Client {
	c := must(rpcconfig.StartClient(load(t, yaml), config.Program{}, rpc.ClientOptions{}))
	t.Cleanup(func() { c.Close() })
	return c
}

func TestBothSidesStartFromFilesAndAreMonitored(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	s, addr := startServer(t, onShm+"metrics_listen: 127.0.0.1:0\nadmin_socket: "+socket)
	_, second := startServer(t, onShm)
	c := startClient(t, fmt.Sprintf("%sms_rpc_target: [%q, %q]", onShm, addr, second))
	testenv.Eventually(t, "calls to reach both servers", func() bool {
		must(pb.NewHealthClient(c).Check(t.Context(), &pb.HealthCheckRequest{}))
		return len(c.Messenger().Dump().Conns) == 2
	})
	if got := c.Messenger().Dump().Conns[0].Socket.Provider; got != "shm" {
		t.Errorf("the calls go over %q, want shm", got)
	}
	onward := must(s.NewClient(addr, rpc.ClientOptions{}))
	defer onward.Close()
	if _, err := pb.NewHealthClient(onward).Check(t.Context(), &pb.HealthCheckRequest{Service: "none"}); status.Code(err) != codes.NotFound {
		t.Fatalf("got %v, want NotFound", err)
	}

	const method = "grpc.health.v1.Health/Check"
	testenv.Eventually(t, "perf dump to show the call at both ends", func() bool {
		var dump map[string]struct {
			NotFound int     `json:"status_not_found"`
			P50      float64 `json:"latency_p50"`
		}
		if err := (admin.Client{Path: socket}).Call(t.Context(), "perf dump", nil, &dump); err != nil {
			t.Fatal(err)
		}
		served, made := dump["rpc::Server-"+method], dump["rpc::Client-"+method]
		return served.NotFound == 1 && made.NotFound == 1 && served.P50 > 0 && made.P50 > 0
	})
	scrape, err := http.Get("http://" + s.Service.MetricsAddr().String() + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer scrape.Body.Close()
	page := string(must(io.ReadAll(scrape.Body)))
	for _, want := range []string{
		`msgr_rpc_server_status_not_found_total{section="rpc::Server-` + method + `"} 1`,
		`msgr_rpc_client_calls_total{section="rpc::Client-` + method + `"} 1`,
		`msgr_rpc_server_latency_seconds_count{section="rpc::Server-` + method + `"}`,
	} {
		if !strings.Contains(page, want) {
			t.Errorf("/metrics lacks %s", want)
		}
	}

	if err := s.Shutdown(t.Context()); err != nil {
		t.Error(err)
	}
	if _, err := os.Stat(socket); err == nil {
		t.Error("the admin socket is still there")
	}
}

func TestEachLimitComesFromTheFile(t *testing.T) {
	for _, tt := range []struct{ server, client, want string }{
		{server: "ms_rpc_max_recv_size: 10", want: "vs. 10)"},
		{server: "ms_rpc_max_send_size: 1", want: "send message larger"},
		{server: "ms_rpc_max_calls: 1", want: "MaxCalls"},
		{server: "ms_rpc_max_calls_per_peer: 1", want: "MaxCallsPerPeer"},
		{server: "ms_rpc_max_bytes: 10K", want: "MaxBytes"},
		{client: "ms_rpc_max_recv_size: 1", want: "received message larger"},
		{client: "ms_rpc_max_send_size: 10", want: "vs. 10)"},
	} {
		_, addr := startServer(t, tt.server)
		c := pb.NewHealthClient(startClient(t, "ms_rpc_target: "+addr+"\n"+tt.client))
		var err error
		for i := 0; i < 2 && err == nil; i++ { // each stays open
			var watch pb.Health_WatchClient
			if watch, err = c.Watch(t.Context(), &pb.HealthCheckRequest{Service: "a name of some length"}); err == nil {
				_, err = watch.Recv()
			}
		}
		if status.Code(err) != codes.ResourceExhausted || !strings.Contains(err.Error(), tt.want) {
			t.Errorf("%+v: got %v", tt, err)
		}
	}
}

func TestWhatWouldBeIgnoredIsAnError(t *testing.T) {
	c := load(t, "")
	_, noTarget := rpcconfig.StartClient(c, config.Program{}, rpc.ClientOptions{})
	_, twice := rpcconfig.StartServer(c, config.Program{}, rpc.ServerOptions{Messenger: messenger.Options{Name: "osd.1"}})
	_, negative := rpcconfig.StartServer(c, config.Program{}, rpc.ServerOptions{MaxCalls: -1})
	for want, err := range map[string]error{"ms_rpc_target": noTarget, "Messenger field": twice, "MaxCalls": negative} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %s", err, want)
		}
	}
}
