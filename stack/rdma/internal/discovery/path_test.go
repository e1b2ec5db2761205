package discovery

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
)

// partitioned has ib1 in the default partition, and its child ib1.8001.
func partitioned(s sysfs) Table {
	s.device("mlx5_0", "1: CA")
	port := s.port("mlx5_0", 1, "InfiniBand", "4: ACTIVE", "0x11")
	port.gid(0, "fe80::2:c903:0:2", "IB/RoCE v1", "")
	for i, key := range []string{"0x7fff", "0x0001", "0x0000", "0x8001", "0x8002", "0x8000"} {
		port.set(fmt.Sprint("pkeys/", i), key)
	}
	hardware := append([]byte{0x80, 0, 2, 8}, netip.MustParseAddr("fe80::2:c903:0:2").AsSlice()...)
	return s.scan(
		netInterface{"ib1", hardware, []netip.Addr{netip.MustParseAddr("192.0.2.9")}, 0xffff},
		netInterface{"ib1.8001", hardware, []netip.Addr{netip.MustParseAddr("198.51.100.9")}, 0x8001},
	)
}

func iWARPWithAddress(s sysfs) Table {
	iWARP(s)
	return s.scan(netInterface{name: "eth0", hardware: []byte{2, 0, 0x5e, 0, 0x53, 1}, ips: []netip.Addr{netip.MustParseAddr("192.0.2.9")}})
}

func TestPathLeavesOpenWhatTheEndsMustAgreeOn(t *testing.T) {
	for name, tt := range map[string]struct {
		host   func(sysfs) Table
		local  string
		forced Forced
		want   string
	}{
		"both versions of RoCE": {twoCards, "192.0.2.1", Forced{}, "RoCE v2 and RoCE v1 at 192.0.2.1, v1 4, [] else 0"},
		"a forced index":        {twoCards, "192.0.2.1", Forced{GIDIndex: new(5)}, "RoCE v2 at 192.0.2.1, v1 0, [] else 0"},
		"a child interface":     {partitioned, "198.51.100.9", Forced{}, "InfiniBand at 198.51.100.9, v1 0, [{3 8001}] else 0"},
		"its parent":            {partitioned, "192.0.2.9", Forced{}, "InfiniBand at 192.0.2.9, v1 0, [{0 7fff}] else 0"},
		"no interface":          {partitioned, "10.0.0.1", Forced{}, "InfiniBand at 192.0.2.9, v1 0, [{0 7fff} {3 8001} {4 8002}] else 0"},
		"a forced partition":    {partitioned, "192.0.2.9", Forced{PKey: 2}, "InfiniBand at 192.0.2.9, v1 0, [{4 8002}] else 4"},
		"iWARP":                 {iWARPWithAddress, "127.0.0.1", Forced{}, "iWARP at 192.0.2.9, v1 0, [] else 0"},
	} {
		t.Run(name, func(t *testing.T) {
			local := netip.MustParseAddr(tt.local)
			choice, err := tt.host(newSysfs(t)).Choose(local, tt.forced)
			p := choice.Path(local, tt.forced)
			got := fmt.Sprintf("%v at %v, v1 %d, %x else %d", p.Transports, p.Addr, p.V1Index, p.Partitions, p.PKeyIndex)
			if err != nil || got != tt.want {
				t.Errorf("got %q, %v; want %q", got, err, tt.want)
			}
		})
	}
}

func TestPartitionThatThePortIsNotInIsRefused(t *testing.T) {
	if err := partitioned(newSysfs(t)).Check(Forced{PKey: 0x8003}); err == nil || !strings.Contains(err.Error(), "ms_async_rdma_pkey=0x8003") {
		t.Errorf("got %v, want the option named", err)
	}
}

func TestForcedIndexNeverMovesToAnotherAddress(t *testing.T) {
	s, local := newSysfs(t), netip.MustParseAddr("192.0.2.1")
	port := s.roce("mlx5_0", "ens1", "192.0.2.1", "198.51.100.1")
	chooser := NewChooser(s.scan(), Forced{GIDIndex: new(1)})
	for _, step := range []struct{ holder, want string }{{"192.0.2.1", ""}, {"198.51.100.1", "was 192.0.2.1 and is now 198.51.100.1"}, {"192.0.2.1", ""}} {
		port.gid(1, step.holder, "RoCE v2", "ens1")
		chooser.table = s.scan()
		if _, err := chooser.Choose(local); (err == nil) != (step.want == "") || err != nil && !strings.Contains(err.Error(), step.want) {
			t.Errorf("with %s at the index: got %v, want %q", step.holder, err, step.want)
		}
	}
}
