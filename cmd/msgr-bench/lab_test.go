package main

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/internal/bench/child"
	"github.com/asyncmsgr/msgr/internal/bench/load"
	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

// wantRun makes a verified run of count messages through a device.
func wantRun(t *testing.T, args, device string, count int64) load.Result {
	t.Helper()
	out := output(t, command(t, fmt.Sprint(args, " --stack rdma --json --verify --count ", count)))
	var r load.Result
	if err := json.Unmarshal([]byte(out), &r); err != nil {
		t.Fatalf("%v in %q", err, out)
	}
	if r.Err() != nil || r.Ops != count || r.Stack != "rdma" || r.Provider != "ibverbs" || !strings.HasPrefix(r.Reason, device) {
		t.Errorf("%s: got %+v, want %d sound messages through %s", args, r, count, device)
	}
	return r
}

// acrossTheLink starts a server on rxe1, and returns the arguments of a client on rxe0.
func acrossTheLink(t *testing.T) string {
	t.Helper()
	addr0, addr1 := testenv.Lab(t)
	cmd := command(t, "server --child --stack rdma --listen "+addr1+":0")
	server, err := child.Start(t.Context(), cmd)
	if err != nil {
		t.Fatalf("%v\n%s", err, cmd.Stderr)
	}
	t.Cleanup(func() {
		if err := server.Stop(); err != nil || !strings.Contains(fmt.Sprint(cmd.Stderr), "rxe1/1") {
			t.Errorf("the server ended with %v, want it to have used rxe1:\n%s", err, cmd.Stderr)
		}
	})
	return "client --set ms_bind_before_connect=true --set public_addr=" + addr0 +
		" --connect " + strings.TrimPrefix(server.Greeting, "listening on ")
}

func TestLabMeshCrossesTheLinkBothWays(t *testing.T) {
	addr0, addr1 := testenv.Lab(t)
	var hosts []string
	for _, addr := range []string{addr0, addr1} {
		cmd := command(t, fmt.Sprintf("server --child --stack rdma --set ms_bind_before_connect=true --set public_addr=%s --mesh-allow %s,%s", addr, addr0, addr1))
		server, err := child.Start(t.Context(), cmd)
		if err != nil {
			t.Fatalf("%v\n%s", err, cmd.Stderr)
		}
		defer server.Stop() //nolint:errcheck // acrossTheLink checks how a server ends
		hosts = append(hosts, strings.TrimPrefix(server.Greeting, "listening on "))
	}
	got := output(t, command(t, "mesh --stack rdma --size 256K --timeout 1m --hosts "+strings.Join(hosts, ",")))
	if want := "2 of 2 pairs work, over rdma/ibverbs."; !strings.Contains(got, want) {
		t.Errorf("got %s, want %q in it", got, want)
	}
}

func TestLabBareCommandMeasuresTheDeviceToo(t *testing.T) {
	testenv.Lab(t)
	table := output(t, command(t, "--rounds 1 --count 20"))
	for _, transport := range []string{"posix +tcp", "rdma +shm", "rdma +ibverbs"} {
		if got := len(regexp.MustCompile(`(?m)^`+transport+` .* x \d+ +[\d.]*[1-9]`).FindAllString(table, -1)); got != 4 {
			t.Errorf("got %d rows with a rate for %s, want 4:\n%s", got, transport, table)
		}
	}
	if !strings.Contains(table, "Soft-RoCE") {
		t.Error("the table does not say that the device is no card")
	}
}

func TestLabRunUsesTheDeviceThatIsNamed(t *testing.T) {
	testenv.Lab(t)
	wantRun(t, "run", "rxe0", 100)
	wantRun(t, "run --set ms_async_rdma_device_name=rxe1", "rxe1", 100)
}

func TestLabBetweenTwoDevices(t *testing.T) {
	client := acrossTheLink(t)
	wantRun(t, client+" --size 1M --reply-size 100K --depth 4", "rxe0", 20)
	wantRun(t, client+" --mode call --conns 2 --depth 4 --alloc heap --size 100K", "rxe0", 50)
	if r := wantRun(t, client+" --lossless --depth 4 --set ms_inject_socket_failures=50", "rxe0", 1000); r.Reconnects == 0 {
		t.Error("no socket broke")
	}
}

func TestLabNothingIsLostUnderPacketLoss(t *testing.T) {
	client := acrossTheLink(t)
	tc := func(args string) string { return output(t, exec.Command("tc", strings.Fields(args)...)) }
	links := []string{"eth0", "eth1"}
	for _, link := range links {
		tc("qdisc add dev " + link + " root netem loss 2%")
		defer tc("qdisc del dev " + link + " root")
	}
	wantRun(t, client+" --lossless --size 4K --depth 16", "rxe0", 1000)
	wantRun(t, client+" --lossless --size 100K --depth 4", "rxe0", 30)
	for _, link := range links {
		if stats := tc("-s qdisc show dev " + link); !regexp.MustCompile(`dropped [1-9]`).MatchString(stats) {
			t.Errorf("%s dropped no packet: %s", link, stats)
		}
	}
}
