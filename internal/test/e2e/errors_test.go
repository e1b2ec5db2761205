//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestMistakesAreNamed(t *testing.T) {
	t.Parallel()
	dir := tempDir(t)
	check(t, os.WriteFile(filepath.Join(dir, "typo.conf"), []byte("[global]\nms_type = async+rmda\n"), 0o600))
	check(t, os.WriteFile(filepath.Join(dir, "new.json"), []byte(`{"format_version": 2}`), 0o600))
	live, dead := serve(t, "--set ms_max_message_size=1M"), serve(t)
	dead.signal(syscall.SIGTERM)
	dead.exits(0)
	expand := strings.NewReplacer("DIR", dir, "LIVE", live.addr, "DEAD", dead.addr).Replace

	for args, wants := range map[string][]string{
		"rnu":                                   {`"rnu"`, "\nrun\n"},
		"--stack rmda":                          {`"rmda"`, "nearest is async+rdma"},
		"run --stack posxi":                     {`"posxi"`, "nearest is async+posix"},
		"server --listen LIVE --set ms_tpye=x":  {`"ms_tpye"`, "nearest is ms_type"},
		"run --set ms_async_rdma_provider=smh":  {`"smh"`, "nearest is shm"},
		"run --set ms_inject_socket_failures=x": {"ms_inject_socket_failures", `"x"`},
		"run --set ms_type":                     {"KEY=VALUE"},
		"run --config DIR/typo.conf":            {"typo.conf", "ms_type", "nearest is async+rdma"},
		"run --config DIR/none":                 {"DIR/none", "no such file"},
		"run --name a":                          {"TYPE.ID"},
		"run --sise 4K":                         {"--sise", "run --help"},
		"run --size 4X":                         {"--size", "4K"},
		"run --size 512M":                       {"ms_max_message_size=512M"},
		"run --depth 0":                         {"--depth 0"},
		"run --conns -1":                        {"--conns -1"},
		"run --count 0":                         {"--count 0"},
		"run --count 5 --duration 1s":           {"--count", "--duration"},
		"run --rate NaN":                        {"--rate NaN"},
		"run --mode cal":                        {`"cal"`, "call"},
		"run --alloc stack":                     {`"stack"`, "heap"},
		"run --handler-delay -1s":               {"--handler-delay -1s"},
		"run --save DIR/none/a":                 {"--save", "DIR/none/a"},
		"run --cpuprofile DIR/none/a":           {"--cpuprofile", "DIR/none/a"},
		"server":                                {"--listen"},
		"server --listen LIVE":                  {"LIVE", "in use"},
		"client":                                {"--connect"},
		"client --connect DEAD":                 {"DEAD", "refused"},
		"client --connect LIVE --size 2M":       {"ms_max_message_size there"},
		"sweep --sizes 64,big":                  {"--sizes", `"big"`},
		"sweep --rounds 0":                      {"--rounds 0"},
		"sweep --plot DIR/a.gif":                {".svg or .png"},
		"server --listen LIVE --mesh-allow lan": {"--mesh-allow", `"lan"`, "/24"},
		"mesh --hosts LIVE,LIVE":                {"--hosts", "two or more"},
		"mesh --hosts LIVE,DEAD --size 1G":      {"--size 1G", "64M"},
		"mesh --hosts LIVE,DEAD --plot DIR/a":   {".svg or .png"},
		"compare DIR/new.json":                  {"BEFORE.json AFTER.json"},
		"compare DIR/new.json DIR/new.json":     {"new.json", "format version 2"},
		"compare DIR/typo.conf DIR/new.json":    {"typo.conf", "--save"},
	} {
		t.Run(args, func(t *testing.T) {
			p := bench(t, expand(args)).exits(1)
			for _, want := range wants {
				wantText(t, p.stderr.String(), expand(want))
			}
			if got := p.stdout.String(); got != "" {
				t.Errorf("got %q on standard output, want nothing", got)
			}
		})
	}
}

func TestMsgrctlExitStatus(t *testing.T) {
	t.Parallel()
	server := serve(t)
	for args, want := range map[string]int{
		"daemon SOCKET perf dump":     0,
		"daemon SOCKET perf dunp":     1,
		"daemon SOCKET.none version":  1,
		"why SOCKET":                  0,
		"why SOCKET.none":             1,
		"config show --name osd.1":    0,
		"router --listen 127.0.0.1:0": 1, // it has no allow-list
	} {
		p := here.start(t, "msgrctl", strings.ReplaceAll(args, "SOCKET", server.socket)).exits(want)
		if answered, complained := p.stdout.String() != "", p.stderr.String() != ""; answered != (want == 0) || complained == answered {
			t.Errorf("%s: got %q and the error %q with status %d", args, &p.stdout, &p.stderr, want)
		}
	}
}
