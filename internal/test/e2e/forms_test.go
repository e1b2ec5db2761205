//go:build linux

package e2e

import (
	"compress/gzip"
	"encoding/json"
	"io"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

func TestBareCommandPrintsOneTable(t *testing.T) {
	t.Parallel()
	flags := "--count 20"
	if *long {
		flags = ""
	}
	p := bench(t, flags).exits(0)
	table := p.stdout.String()
	for _, via := range []transport{posix, shm} {
		for _, shape := range []string{"64 x 1", "64 x 64", "4K x 64", "1M x 8"} {
			if row := `(?m)^` + via.stack + ` +` + via.provider + ` +` + shape + ` +[\d.]*[1-9]`; !regexp.MustCompile(row).MatchString(table) {
				t.Errorf("no row matches %s", row)
			}
		}
	}
	wantText(t, table, "0 errors, 0 lost, 0 duplicated, 0 corrupt", "nothing about an RDMA card")
	if got := strings.Count(table, "msg/s"); got != 1 {
		t.Errorf("got %d tables, want 1", got)
	}
	if !strings.Contains(table, "ibverbs") {
		wantText(t, p.stderr.String(), "Not measured: rdma/ibverbs")
	}
	if strings.Contains(p.stderr.String(), "\r") {
		t.Error("progress was drawn on a pipe")
	}
}

func TestJSONHasThePromisedKeys(t *testing.T) {
	onEachStack(t, func(t *testing.T, via transport) {
		p := bench(t, "run --json --size 4K --depth 3 --conns 2 --duration 300ms", via.flags)
		r := p.succeeds(via)
		object := decode[map[string]json.RawMessage](t, p.stdout.String())
		number := func(key string) float64 { return decode[float64](t, string(object[key])) }
		for key, want := range map[string]float64{
			"size": 4096, "depth": 3, "conns": 2, "format_version": 1,
			"errors": 0, "lost": 0, "duplicated": 0, "corrupt": 0, "reconnects": 0,
			"ops_per_sec": number("ops") / r.Seconds, "bytes_per_sec": 4096 * number("ops") / r.Seconds,
		} {
			if got := number(key); math.Abs(got-want) > want/1000 {
				t.Errorf("%s is %g, want %g", key, got, want)
			}
		}
		if a, b, c := number("p50_us"), number("p99_us"), number("p999_us"); a <= 0 || a > b || b > c || number("cpu_us_per_op") <= 0 {
			t.Errorf("got %s, want rising percentiles and some CPU time", &p.stdout)
		}
	})
}

func TestFlagsShapeTheTraffic(t *testing.T) {
	onEachStack(t, func(t *testing.T, via transport) {
		for flags, change := range map[string]func(*result){
			"":                           func(*result) {},
			"--size 0":                   func(r *result) { r.Size, r.ReplySize = 0, 0 },
			"--size 65535":               func(r *result) { r.Size, r.ReplySize = 65535, 65535 },
			"--size 64K":                 func(r *result) { r.Size = 64 << 10 },
			"--size 1M --alloc heap":     func(r *result) { r.Size, r.Alloc = 1<<20, "heap" },
			"--reply-size 256K":          func(r *result) { r.ReplySize = 256 << 10 },
			"--conns 3 --idle-conns 2":   func(r *result) { r.Conns, r.IdleConns = 3, 2 },
			"--mode call --depth 8":      func(r *result) { r.Mode, r.Depth = "call", 8 },
			"--mode stream --lossless":   func(r *result) { r.Mode, r.ReplySize, r.Lossless = "stream", 0, true },
			"--rate 1000":                func(r *result) { r.Rate = 1000 },
			"--verify=false --depth 200": func(r *result) { r.Verify, r.Depth = false, 200 },
		} {
			got := bench(t, "run --json --verify --count 101", via.flags, flags).succeeds(via)
			want := result{
				Stack: via.stack, Provider: via.provider, Security: "crc", Mode: "async", Alloc: "registered",
				Size: 64, ReplySize: 64, Depth: 1, Conns: 1, Verify: true, Ops: 101, Reason: got.Reason, Seconds: got.Seconds,
			}
			if change(&want); got != want {
				t.Errorf("%s:\ngot  %+v\nwant %+v", flags, got, want)
			}
			if got.Rate > 0 && got.Seconds < 100/got.Rate {
				t.Errorf("%s: done in %g s, which is ahead of the plan", flags, got.Seconds)
			}
		}
	})
}

func TestServerCountsWhatItsClientsReport(t *testing.T) {
	onEachStack(t, func(t *testing.T, via transport) {
		server := serve(t, via.flags)
		const count, control = 1000, 10 // a run also has its plan, and asks for tallies
		for i, lossless := range []bool{false, true} {
			flag := map[bool]string{true: "--lossless"}[lossless]
			if r := bench(t, "client --json --count 1000 --depth 16 --connect", server.addr, via.flags, flag).succeeds(via); r.Ops != count || r.Lossless != lossless {
				t.Errorf("got %+v, want %d messages with lossless %v", r, count, lossless)
			}
			if got := server.counter("msgr_recv_messages") / (i + 1); got < count || got > count+control {
				t.Errorf("the server received %d messages for each run, want %d and a few", got, count)
			}
		}
	})
}

func TestServerEndsCleanlyOnSIGTERM(t *testing.T) {
	onEachStack(t, func(t *testing.T, via transport) {
		server := serve(t, via.flags)
		client := here.endless(server, "--lossless --depth 16", via.flags)
		server.signal(syscall.SIGTERM)
		server.exits(0)
		if _, err := os.Lstat(server.socket); err == nil {
			t.Error("the admin socket was left behind")
		}
		if r := client.exits(1).result(); r.Errors != 1 || r.Failure == "" || r.Duplicated+r.Corrupt != 0 {
			t.Errorf("got %+v, want one error and its cause", r)
		}
	})
}

// What is in flight takes longer to arrive than an interrupted run waits in silence.
func TestInterruptedClientWaitsForASlowServer(t *testing.T) {
	t.Parallel()
	here.endless(serve(t, "--handler-delay 20ms"), "--depth 200").stop(posix)
}

func TestOptionsReachTheServerOfARun(t *testing.T) {
	t.Parallel()
	file := filepath.Join(tempDir(t), "ceph.conf")
	check(t, os.WriteFile(file, []byte("[osd.7]\nms type = async+rdma\nms async rdma provider = shm\nms_async_rdma_peer_credits = 16\n"), 0o600))
	run := here.daemon(t, "msgr-bench", "run --json --duration 1h --warmup 0s --rate 1000 --name osd.7 --set ms_max_message_size=3M --config", file)
	server := &daemon{process: run.process, socket: run.socket + ".server"}
	server.receives(10)
	for _, d := range []*daemon{run, server} {
		d.receives(1)
		got := decode[map[string]string](t, d.ask("daemon", "config", "show"))
		if got["ms_max_message_size"] != "3145728" || got["ms_async_rdma_peer_credits"] != "16" {
			t.Errorf("%s has %v, want the flag's and the file's values", d.socket, got)
		}
	}
	run.stop(shm)
}

func TestEnvironmentChoosesTheStack(t *testing.T) {
	t.Parallel()
	env := host{"env", "MSGR_MS_TYPE=async+rdma", "MSGR_MS_ASYNC_RDMA_PROVIDER=shm"}
	env.start(t, "msgr-bench", "run --json --count 10").succeeds(shm)
	env.start(t, "msgr-bench", "run --json --count 10 --stack posix").succeeds(posix)
}

func TestFallbackIsShown(t *testing.T) {
	t.Parallel()
	client := "client --count 10 --connect " + serve(t, posix.flags).addr + " " + shm.flags
	wantText(t, bench(t, client).exits(1).stderr.String(), "ms_async_rdma_fallback")

	client += " --set ms_async_rdma_fallback=true"
	r := bench(t, client, "--json").succeeds(transport{stack: "rdma", provider: "tcp"})
	if r.Reason == "" {
		t.Error("the result has no reason")
	}
	wantText(t, bench(t, client).exits(0).stdout.String(), "fell back to TCP: "+r.Reason)
}

func TestBothProcessesAreProfiled(t *testing.T) {
	t.Parallel()
	path := filepath.Join(tempDir(t), "cpu")
	bench(t, "run --json --count 1000 --cpuprofile", path).succeeds(posix)
	for _, path := range []string{path, path + ".server"} {
		zipped, err := gzip.NewReader(strings.NewReader(readFile(t, path)))
		check(t, err)
		profile, err := io.ReadAll(zipped)
		check(t, err)
		wantText(t, string(profile), "samples", "nanoseconds")
	}
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	return string(text)
}

func TestProgressShowsOnATerminal(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "script")
	line := program(t, "msgr-bench") + " run --count 100 --rate 200"
	screen := start(t, "script", "--quiet", "--return", "--command", line, os.DevNull).exits(0).stdout.String()
	if !regexp.MustCompile(`(?s)posix +64 x 1 +\d+%.*100 messages arrived`).MatchString(screen) {
		t.Errorf("got %q, want a progress bar and then the table", screen)
	}
}
