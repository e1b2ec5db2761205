package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

// The drill causes each incident among real processes, and checks the cause and the culprit.

// says waits until `msgrctl why` gives the cause, with all of words.
func (d *daemon) says(cause string, words ...string) {
	d.t.Helper()
	var why string
	defer func() {
		if d.t.Failed() {
			d.t.Logf("msgrctl why: %s", why)
		}
	}()
	d.until(fmt.Sprint("`msgrctl why` said ", cause, words), func() bool {
		why = strings.Join(strings.Fields(d.ask("why")), " ")
		for _, word := range words {
			if !strings.Contains(why, word) {
				return false
			}
		}
		return strings.Contains(why, "("+cause+")")
	})
}

func TestDrillOfTheNetwork(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "nft", "tc")
	drop := func(match string) []string {
		return []string{"nft", "add table ip t; add chain ip t c { type filter hook prerouting priority 0; }; add rule ip t c " + match + " drop"}
	}
	for name, tt := range map[string]struct {
		fault    []string // for the server's host
		onClient bool
		load     string
		cause    string
		words    string
	}{
		"loss":           {fault: drop("numgen random mod 100 < 8"), load: "--size 16K --depth 8", cause: "network_losing", words: "segments had to be sent again"},
		"MTU black hole": {fault: drop("meta length gt 1000"), load: "--size 16K", cause: "network_losing", words: "MTU"},
		"dead path":      {fault: drop("ip protocol tcp"), load: "--size 64", cause: "network_losing", words: "its host is down, or the path is"},
		"own firewall": {fault: []string{"nft", "add table ip t; add chain ip t c { type filter hook output priority 0; }; add rule ip t c meta length gt 1000 drop"},
			onClient: true, load: "--size 16K", cause: "network_losing", words: "do not leave this host"},
		"slow link": {fault: strings.Fields("tc qdisc add dev cable root tbf rate 8mbit burst 20k limit 2m"), onClient: true,
			load: "--size 1M --depth 8", cause: "network_slow", words: "The peer has room for more"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			near, far := newNamespace(t), newNamespace(t)
			wire(t, "cable", near, "192.0.2.1", far, "192.0.2.2")
			near.ip(t, "link set cable gso_max_segs 1") // or a rule sees many segments as one packet
			server := far.serve(t, "192.0.2.2:6800")
			load, at := tt.load, far
			if tt.onClient {
				at = near
			}
			inject := func() { start(t, append(append([]string{}, at.host...), tt.fault...)...).exits(0) }
			var client *daemon
			if name == "MTU black hole" { // it is there from the start
				inject()
				client = near.daemon(t, "msgr-bench", "client --duration 1h --timeout 1h --connect", server.addr, load)
			} else {
				client = near.endless(server, load)
				inject()
			}
			client.says(tt.cause, server.addr, tt.words)
			if why := client.ask("why"); strings.Contains(why, "(peer_not_reading)") {
				t.Errorf("the peer is blamed too:\n%s", why)
			}
		})
	}
}

func TestDrillOfAFrozenAndABusyPeer(t *testing.T) {
	t.Parallel()
	frozen, busy := serve(t, "--name osd.F"), serve(t, "--name osd.B --handler-delay 1h")
	patient := here.daemon(t, "msgr-bench", "client --mode call --depth 500 --duration 1h --timeout 1h --connect", busy.addr)
	left := here.endless(frozen)
	frozen.signal(syscall.SIGSTOP)
	left.says("peer_not_reading", "osd.F", "The peer's kernel acknowledges", "frozen")
	patient.says("calls_unanswered", "osd.B has not answered 500 calls", "It reports", "(handler_slow)")

	ctl := program(t, "msgrctl")
	story := start(t, ctl, "why", "--check", "--timeout=5s", patient.socket, frozen.socket, busy.socket).exits(2).stdout.String()
	silent, root, waiting := strings.Index(story, "No answer from"), strings.Index(story, "== Root cause: osd.B"), strings.Index(story, "== Waiting")
	if silent < 0 || root < silent || waiting < root {
		t.Errorf("the story is out of order:\n%s", story)
	}
	told := decode[struct {
		Findings []struct {
			Cause, Socket string
			WaitsFor      string `json:"waits_for"`
		}
	}](t, start(t, ctl, "why", "--json", patient.socket, busy.socket).exits(0).stdout.String()).Findings
	if len(told) != 2 || told[0].Socket != busy.socket || told[1].WaitsFor != busy.addr {
		t.Errorf("got %+v", told)
	}

	type ops struct {
		Count int `json:"num_ops"`
		Ops   []struct{ Age float64 }
	}
	for _, d := range []*daemon{patient, busy} {
		if got := decode[ops](t, d.ask("daemon", "dump_ops_in_flight")); got.Count < 100 || got.Ops[0].Age < 1 {
			t.Errorf("%d ops in flight", got.Count)
		}
	}
	wantText(t, busy.ask("daemon", "goroutines"), "load.(*Server).serve")
	wantText(t, patient.ask("top", "-d", "100ms"), "SLOWEST PEERS", " 500 ")
	wantText(t, patient.ask("top", "-d", "100ms", "--json"), `"calls":500`, `"name":"osd.B"`)
	if some, none := patient.ask("daemon", "messenger", "dump", "osd.B"), patient.ask("daemon", "messenger", "dump", "osd.X"); !strings.Contains(some, busy.addr) || strings.Contains(none, busy.addr) {
		t.Errorf("the filter gives\n%s\nand\n%s", some, none)
	}
}

func TestDrillOfARestartIsInTheHistory(t *testing.T) {
	t.Parallel()
	server := serve(t)
	client := here.endless(server, "--lossless --depth 8")
	client.ask("daemon", "config", "set", "ms_inject_delay_probability", "0.001")
	wantText(t, client.ask("why"), "Fault injection is on")
	server.signal(syscall.SIGKILL)
	client.says("reconnecting", "a restart loses the kept messages")
	client.until("the stall was recorded", func() bool { return strings.Contains(client.ask("history", "--since", "1m"), " stall ") })
	wantText(t, client.ask("history"), " option\n", " fault ", server.addr)
	wantText(t, client.ask("history", "--since", "1ns"), "Nothing")
	here.serve(t, server.addr)
	wantText(t, client.exits(1).stderr.String(), "session lost", "undelivered=")
}

func TestDrillAtTheDescriptorLimit(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "prlimit")
	server := host{"prlimit", "--nofile=40"}.serve(t, "127.0.0.1:0")
	here.start(t, "msgr-bench", "client --conns 60 --set ms_connection_ready_timeout=60 --connect", server.addr)
	for range 10 { // more often than there are spares
		server.says("descriptors_exhausted", "Its limit is 40")
	}
}
