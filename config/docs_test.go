package config

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/internal/callcount"
	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack/posix"
	"github.com/asyncmsgr/msgr/stack/router"
)

var update = flag.Bool("update", false, "rewrite the generated pages in docs")

const regenerate = "go test ./config -run TestGeneratedDocs -update"

func TestGeneratedDocs(t *testing.T) {
	for name, want := range map[string]string{"options.md": optionsPage(), "counters.md": countersPage(t)} {
		want = "<!-- Generated from the code by `" + regenerate + "`. Do not edit. -->\n" + want
		path := filepath.Join(testenv.Root(), "docs", name)
		if *update {
			if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if got, err := os.ReadFile(path); err != nil || string(got) != want {
			t.Errorf("docs/%s is stale; run: %s", name, regenerate)
		}
	}
}

func tableRow(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

func tableHead(titles ...string) string {
	return "\n" + tableRow(titles...) + strings.Repeat("|---", len(titles)) + "|\n"
}

func code(s string) string {
	if s == "" {
		return ""
	}
	return "`" + s + "`"
}

func optionsPage() string {
	page := `# Options

[Configuration](configuration.md) explains how to set options, and the syntax of each type. Times are in seconds.
`
	for _, g := range defaultSettings(nil, nil).table() {
		page += "\n## " + g.title + "\n"
		if g.live {
			page += "\n`config set` can change these at run time, including on open connections.\n"
		}
		page += tableHead("Option", "Type", "Default", "Meaning")
		for _, o := range g.options {
			kind, byDefault := o.kind, o.get()
			if o.allowed != "" {
				kind += ": " + o.allowed
			}
			if o.kind == "size" {
				byDefault = shortSize(byDefault)
			}
			page += tableRow(code(o.name), kind, code(byDefault), o.help)
		}
	}
	return page
}

func shortSize(bytes string) string {
	n, _ := parseCount(bytes, 0, manyBytes)
	unit := 0
	for ; n != 0 && n%1024 == 0; unit++ {
		n /= 1024
	}
	return fmt.Sprint(n, []string{"", "K", "M", "G", "T"}[unit])
}

// everySection runs a messenger, an RDMA stack, a router with one source, and rpc's counters.
func everySection(t *testing.T) []perfcounters.Snapshot {
	service := start(t, Program{}, "ms_type=rdma", "ms_async_rdma_provider=shm", "ms_async_rdma_fallback=true", "ms_rails=127.0.0.1")
	tcp := posix.New(posix.Options{})
	t.Cleanup(func() { tcp.Close() })
	destination := must(tcp.Listen(t.Context(), "127.0.0.1:0"))
	relay := must(router.Listen(t.Context(), "127.0.0.1:0", router.Options{
		Stack: tcp, Allow: []router.Rule{must(router.ParseRule("127.0.0.1"))}, Counters: service.Counters,
	}))
	t.Cleanup(func() { relay.Close() })
	must(must(router.NewStack(tcp, []string{relay.Addr().String()})).Dial(t.Context(), destination.Addr().String()))
	for _, kind := range []string{callcount.Server, callcount.Client} {
		(&callcount.Set{Registry: service.Counters, Kind: kind}).Of("METHOD")
	}
	return service.Counters.Snapshot()
}

func countersPage(t *testing.T) string {
	page := `# Counters

The [admin socket](admin-socket.md) shows all of these in ` + "`counter dump`" + `, and those without labels in ` + "`perf dump`" + `. If a process
has several messengers, stacks or routers, their sections are numbered. [Monitoring](monitoring.md#counters) says which to watch.

| Type | Value |
|---|---|
| counter | a total that only increases |
| gauge | a current value, or its high- or low-water mark |
| time | a total, in seconds |
| average | a count, a sum of seconds and their mean |
| histogram | an average, with its percentiles as ` + "`NAME_p50`, `NAME_p99` and `NAME_p999`" + ` |

A nick is the counter's column heading in ` + "`ceph daemonperf`" + `.
`
	kinds := map[perfcounters.Kind]string{
		perfcounters.KindCounter: "counter", perfcounters.KindGauge: "gauge", perfcounters.KindFloat: "gauge",
		perfcounters.KindTime: "time", perfcounters.KindAverage: "average", perfcounters.KindHistogram: "histogram",
	}
	sections := everySection(t)
	messengerFirst := func(s perfcounters.Snapshot) string { return strings.TrimPrefix(s.Family, "AsyncMessenger::Worker") }
	slices.SortFunc(sections, func(a, b perfcounters.Snapshot) int { return strings.Compare(messengerFirst(a), messengerFirst(b)) })
	for _, section := range sections {
		page += "\n## " + section.Name + "\n"
		if len(section.Labels) > 0 {
			page += "\nLabels: " + join(slices.Sorted(maps.Keys(section.Labels)), code, ", ") + ".\n"
		}
		page += tableHead("Counter", "Type", "Nick", "Meaning")
		for _, s := range section.Samples {
			page += tableRow(code(s.Name), kinds[s.Kind], s.Nick, s.Description)
		}
	}
	return page + `
## AsyncMessenger::RDMAPort

Labels: ` + "`device`, `port`" + `. These are the sysfs counters of each device port that a connection has used.
Their names depend on the driver, and they include the traffic of every process on the port.
`
}
