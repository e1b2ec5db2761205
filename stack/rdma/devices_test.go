package rdma

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/discovery"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/ibverbs"
)

func hostWithCard(state string) discovery.Table {
	ip := netip.MustParseAddr("192.0.2.1")
	v1 := discovery.GID{Index: 2, Value: netip.AddrFrom16(ip.As16()), Type: discovery.TypeRoCEv1, IPs: []netip.Addr{ip}}
	v2 := v1
	v2.Index, v2.Type = 3, discovery.TypeRoCEv2
	return discovery.Table{{Device: "mlx5_0", Number: 1, Fabric: discovery.RoCE, State: state, GIDs: []discovery.GID{v1, v2}}}
}

func TestInspectHostSaysWhatToChange(t *testing.T) {
	type machine struct {
		options   Options
		table     discovery.Table
		memlock   discovery.Memlock
		abilities ibverbs.Abilities
		openErr   error
	}
	limit := func(n int64) func(*machine) {
		return func(m *machine) { m.memlock = discovery.Memlock{Applies: true, Limit: n} }
	}
	for name, tt := range map[string]struct {
		change  func(*machine)
		usable  bool
		problem string
	}{
		"healthy":             {func(*machine) {}, true, ""},
		"no device":           {func(m *machine) { m.table = nil; limit(64 << 10)(m) }, false, "no RDMA device"},
		"port down":           {func(m *machine) { m.table = hostWithCard("DOWN") }, false, "mlx5_0/1: the state is DOWN"},
		"cannot be opened":    {func(m *machine) { m.openErr = errors.New("open mlx5_0: denied") }, false, "open mlx5_0: denied"},
		"wrong device forced": {func(m *machine) { m.options.DeviceName = "mlx5_1" }, false, `no RDMA device is named "mlx5_1"`},
		"small MTU":           {func(m *machine) { m.abilities.MTU = 1024 }, true, "the RDMA MTU is 1024"},
		"no windows":          {func(m *machine) { m.abilities.Windows = false }, true, "no type 2 memory windows"},
		"usual memlock":       {limit(8 << 20), true, "limit of 8192 KiB allows at most"},
		"tiny memlock":        {limit(64 << 10), false, "at most 0 connections"},
		"ample memlock":       {limit(64 << 30), true, ""},
	} {
		m := machine{table: hostWithCard("ACTIVE"), abilities: ibverbs.Abilities{MTU: 4096, Windows: true}}
		tt.change(&m)
		options, err := m.options.Effective()
		if err != nil {
			t.Fatal(err)
		}
		got := inspectHost(options, m.table, m.memlock, func(string, int) (ibverbs.Abilities, error) { return m.abilities, m.openErr })
		problems := strings.Join(got.Problems, "\n")
		if got.Usable != tt.usable || !strings.Contains(problems, tt.problem) || strings.Contains(problems, "\n") || (problems == "") != (tt.problem == "") {
			t.Errorf("%s: got usable %v, %q; want %v, %q", name, got.Usable, problems, tt.usable, tt.problem)
		}
	}
}

func TestInspectHostMarksTheChosenGID(t *testing.T) {
	table := hostWithCard("ACTIVE")
	got := fmt.Sprint(describeHostPort(table, table[0], discovery.Forced{}, 4096).GIDs)
	if want := "[{2 RoCE v1 192.0.2.1  []} {3 RoCE v2 192.0.2.1  [192.0.2.1]}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestOnlyRealPortsHaveCounters(t *testing.T) {
	var registry perfcounters.Registry
	var counters portCounters
	defer counters.remove()
	counters.publish(&registry, verbs.Path{Device: "shm", Port: 1})
	if got := registry.Snapshot(); len(got) != 0 {
		t.Errorf("got %v, want no section", got)
	}
}

func TestLabInspectHost(t *testing.T) {
	testenv.Lab(t)
	host, err := InspectHost(Options{})
	if err != nil || !host.Usable || len(host.Problems) != 0 || len(host.Ports) != 2 || host.Ports[1].MTU != 4096 {
		t.Errorf("got %+v, %v; want two sound ports with an MTU of 4096", host, err)
	}
}
