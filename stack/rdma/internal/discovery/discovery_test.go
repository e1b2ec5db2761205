package discovery

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func twoCards(s sysfs) Table {
	s.roce("mlx5_0", "ens1", "fe80::1", "2001:db8::1", "192.0.2.1").gid(10, "203.0.113.1", "RoCE v2", "ens1.7")
	s.roce("mlx5_1", "ens2", "fe80::1", "198.51.100.1")
	return s.scan()
}

func oneCard(s sysfs) Table {
	s.roce("mlx5_0", "ens1", "fe80::1", "2001:db8::1", "192.0.2.1")
	return s.scan()
}

func firstCardDown(s sysfs) Table {
	s.roce("mlx5_0", "ens1", "fe80::1", "192.0.2.1").set("state", "1: DOWN")
	s.roce("mlx5_1", "ens2", "fe80::2", "198.51.100.1")
	return s.scan()
}

func noAddress(s sysfs) Table {
	s.roce("mlx5_0", "ens1", "fe80::1")
	return s.scan()
}

func infiniBand(s sysfs) Table {
	s.device("mlx4_0", "1: CA")
	s.port("mlx4_0", 1, "InfiniBand", "4: ACTIVE", "0x11").gid(0, "fe80::2:c903:0:1", "IB/RoCE v1", "")
	s.port("mlx4_0", 2, "InfiniBand", "4: ACTIVE", "0xc0").gid(0, "fe80::2:c903:0:2", "IB/RoCE v1", "")
	hardware := append([]byte{0x80, 0, 2, 8}, netip.MustParseAddr("fe80::2:c903:0:2").AsSlice()...)
	return s.scan(netInterface{"ib1", hardware, []netip.Addr{netip.MustParseAddr("192.0.2.9")}, 0})
}

func noSubnetManager(s sysfs) Table {
	s.device("mlx4_0", "1: CA")
	s.port("mlx4_0", 1, "InfiniBand", "2: INIT", "0xffff").gid(0, "fe80::2:c903:0:1", "IB/RoCE v1", "")
	return s.scan()
}

func iWARP(s sysfs) Table {
	s.device("siw0", "4: RNIC")
	s.port("siw0", 1, "Ethernet", "4: ACTIVE", "0x0").gid(0, "200:5e00:5301::", "IB/RoCE v1", "")
	return s.scan()
}

func elasticFabric(s sysfs) Table {
	s.device("efa_0", "7: unspecified")
	s.port("efa_0", 1, "Unknown", "4: ACTIVE", "0x0").gid(0, "fe80::1", "IB/RoCE v1", "")
	return s.scan()
}

// denying is a container that sees the host's two cards, and may not open these.
func denying(devices ...string) func(sysfs) Table {
	return func(s sysfs) Table {
		table, causes := twoCards(s), map[string]error{}
		for _, device := range devices {
			causes[device] = errors.New("cannot open " + device)
		}
		table.Deny(causes)
		return table
	}
}

func TestChoice(t *testing.T) {
	for name, tt := range map[string]struct {
		host   func(sysfs) Table
		local  string
		forced Forced
		want   string
	}{
		"v2 over v1":                {twoCards, "192.0.2.1", Forced{}, "mlx5_0/1 GID 5 (RoCE v2, 192.0.2.1): holds the local address 192.0.2.1"},
		"not the first device":      {twoCards, "198.51.100.1", Forced{}, "mlx5_1/1 GID 3 "},
		"a dual-stack listener":     {twoCards, "::ffff:198.51.100.1", Forced{}, "mlx5_1/1 GID 3 "},
		"IPv6":                      {twoCards, "2001:db8::1", Forced{}, "mlx5_0/1 GID 3 "},
		"a VLAN, past a hole":       {twoCards, "203.0.113.1", Forced{}, "mlx5_0/1 GID 10 "},
		"link-local on purpose":     {twoCards, "fe80::1%ens2", Forced{}, "mlx5_1/1 GID 1 "},
		"loopback skips link-local": {twoCards, "127.0.0.1", Forced{}, "mlx5_0/1 GID 5 (RoCE v2, 192.0.2.1): the first usable port"},
		"loopback skips a dead one": {firstCardDown, "::1", Forced{}, "mlx5_1/1 GID 3 "},
		"a management address":      {oneCard, "10.0.0.1", Forced{}, "mlx5_0/1 GID 5 (RoCE v2, 192.0.2.1): the only port"},
		"a forced device wins": {twoCards, "192.0.2.1", Forced{Device: "mlx5_1"}, "mlx5_1/1 GID 3 (RoCE v2, 198.51.100.1): " +
			`the only port to choose, though it does not hold the local address 192.0.2.1; set by ms_async_rdma_device_name="mlx5_1"`},
		"a forced index follows the address": {twoCards, "198.51.100.1", Forced{GIDIndex: new(0)}, "mlx5_1/1 GID 0 (RoCE v1, fe80::1): its port holds"},
		"link-local when forced":             {noAddress, "10.0.0.1", Forced{GIDIndex: new(1)}, "mlx5_0/1 GID 1 "},
		"the card that was passed in":        {denying("mlx5_0"), "10.0.0.1", Forced{}, "mlx5_1/1 GID 3 (RoCE v2, 198.51.100.1): the only port"},
		"a denied holder is not replaced":    {denying("mlx5_0"), "192.0.2.1", Forced{}, "mlx5_0/1 GID 5 "},
		"IPoIB on the second port":           {infiniBand, "192.0.2.9", Forced{}, "mlx4_0/2 LID 192 (InfiniBand): holds"},
		"InfiniBand without IPoIB":           {infiniBand, "10.0.0.1", Forced{Port: 1}, "mlx4_0/1 LID 17 "},
	} {
		t.Run(name, func(t *testing.T) {
			table := tt.host(newSysfs(t))
			if err := table.Check(tt.forced); err != nil {
				t.Errorf("Check: %v", err)
			}
			got, err := table.Choose(netip.MustParseAddr(tt.local), tt.forced)
			if err != nil || !strings.HasPrefix(got.String(), tt.want) {
				t.Errorf("got %q, %v\nwant %q", got, err, tt.want)
			}
		})
	}
}

func TestRefusalNamesTheCauseAndPrintsTheTable(t *testing.T) {
	for name, tt := range map[string]struct {
		host    func(sysfs) Table
		forced  Forced
		local   string
		atStart bool
		want    string
	}{
		"unknown device":     {twoCards, Forced{Device: "mlx5_9"}, "192.0.2.1", true, `no RDMA device is named "mlx5_9"`},
		"unknown port":       {twoCards, Forced{Port: 2}, "192.0.2.1", true, "no port matches ms_async_rdma_port_num=2"},
		"unused GID":         {twoCards, Forced{GIDIndex: new(7)}, "192.0.2.1", true, "no GID matches ms_async_rdma_gid_idx=7"},
		"unused IB GID":      {infiniBand, Forced{GIDIndex: new(1)}, "192.0.2.9", true, "no GID matches"},
		"forced and down":    {firstCardDown, Forced{Device: "mlx5_0"}, "192.0.2.1", true, "the state is DOWN"},
		"only link-local":    {noAddress, Forced{}, "127.0.0.1", true, "give the interface an IP address"},
		"no subnet manager":  {noSubnetManager, Forced{}, "10.0.0.1", true, "opensm"},
		"iWARP":              {iWARP, Forced{}, "10.0.0.1", true, "no IP address, which iWARP needs"},
		"EFA":                {elasticFabric, Forced{}, "10.0.0.1", true, "AWS EFA, which is not supported"},
		"no card passed in":  {denying("mlx5_0", "mlx5_1"), Forced{}, "10.0.0.1", true, "cannot open mlx5_0"},
		"the holder is down": {firstCardDown, Forced{}, "192.0.2.1", false, "mlx5_0/1 holds the local address 192.0.2.1, but the state is DOWN"},
		"several fabrics":    {twoCards, Forced{}, "10.0.0.1", false, "10.0.0.1 is on no RDMA port"},
	} {
		t.Run(name, func(t *testing.T) {
			table := tt.host(newSysfs(t))
			_, err := table.Choose(netip.MustParseAddr(tt.local), tt.forced)
			failures := []error{err}
			if err := table.Check(tt.forced); tt.atStart {
				failures = append(failures, err)
			} else if err != nil {
				t.Errorf("Check: %v", err)
			}
			for _, err := range failures {
				if err == nil || !strings.Contains(err.Error(), tt.want) || !strings.HasSuffix(err.Error(), table.String()) {
					t.Errorf("got %v\nwant %q and the table", err, tt.want)
				}
			}
		})
	}
}

func TestHostWithoutDevices(t *testing.T) {
	if err := newSysfs(t).scan().Check(Forced{}); !errors.Is(err, ErrNoDevice) {
		t.Errorf("got %v, want ErrNoDevice", err)
	}
}

func TestUnreadableSysfsIsNotAnEmptyOne(t *testing.T) {
	newSysfs(t).write("class/infiniband", "not a folder")
	if _, err := Scan(); err == nil || errors.Is(err, ErrNoDevice) {
		t.Errorf("got %v, want the system's error", err)
	}
}

func TestTableText(t *testing.T) {
	s := newSysfs(t)
	s.roce("mlx5_0", "ens1", "192.0.2.1")
	table := infiniBand(s)
	want := `DEVICE  PORT  STATE   GID  TYPE         ADDRESS           NETDEV
mlx4_0  1     ACTIVE  0    IB, LID 17   fe80::2:c903:0:1  -
mlx4_0  2     ACTIVE  0    IB, LID 192  fe80::2:c903:0:2  ib1
mlx5_0  1     ACTIVE  0    RoCE v1      192.0.2.1         ens1
mlx5_0  1     ACTIVE  1    RoCE v2      192.0.2.1         ens1`
	if got := table.String(); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestChooserFollowsTheHost(t *testing.T) {
	s := newSysfs(t)
	port := s.roce("mlx5_0", "ens1", "192.0.2.1")
	synctest.Test(t, func(t *testing.T) {
		chooser := NewChooser(s.scan(), Forced{})
		expect := func(local, want string) {
			t.Helper()
			choice, err := chooser.Choose(netip.MustParseAddr(local))
			got := choice.String()
			if err != nil {
				got = err.Error()
			}
			if !strings.Contains(got, want) {
				t.Errorf("%s: got %q, want %q", local, got, want)
			}
		}
		expect("192.0.2.1", "GID 1 ")
		port.gid(1, "192.0.2.7", "RoCE v2", "ens1")
		port.gid(3, "192.0.2.1", "RoCE v2", "ens1")
		expect("192.0.2.1", "GID 3 ")
		port.set("state", "1: DOWN")
		expect("192.0.2.1", "the state is DOWN")
		port.set("state", "4: ACTIVE")
		expect("192.0.2.1", "GID 3 ")
		port.gid(5, "192.0.2.8", "RoCE v2", "ens1")
		time.Sleep(guessLife)
		expect("192.0.2.8", "GID 5 ")
	})
}

func TestRemovedPortIsNotReplacedByAnother(t *testing.T) {
	s := newSysfs(t)
	chooser := NewChooser(twoCards(s), Forced{})
	local := netip.MustParseAddr("198.51.100.1")
	if _, err := chooser.Choose(local); err != nil {
		t.Fatal(err)
	}
	for _, dir := range []string{"class/infiniband", "devices"} {
		if err := os.RemoveAll(filepath.Join(s.root, dir, "mlx5_1")); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := chooser.Choose(local); err == nil || !strings.Contains(err.Error(), "mlx5_1/1 held the local address") {
		t.Errorf("got %v, %v; want a refusal", got, err)
	}
	synctest.Test(t, func(t *testing.T) {
		chooser.scanned = time.Now()
		s.roce("mlx5_2", "ens2", "198.51.100.1")
		time.Sleep(guessLife)
		if got, err := chooser.Choose(local); err != nil || got.Port.Device != "mlx5_2" {
			t.Errorf("got %v, %v; want the card under its new name", got, err)
		}
	})
}

func TestChooserKeepsDenialsAcrossScans(t *testing.T) {
	table := denying("mlx5_0")(newSysfs(t))
	synctest.Test(t, func(t *testing.T) {
		chooser := NewChooser(table, Forced{})
		time.Sleep(guessLife)
		if got, err := chooser.Choose(netip.IPv6Loopback()); err != nil || got.Port.Device != "mlx5_1" {
			t.Errorf("got %v, %v; want mlx5_1", got, err)
		}
	})
}

func TestCountersWithEitherFolderMissing(t *testing.T) {
	port := newSysfs(t).roce("mlx5_0", "ens1", "192.0.2.1")
	port.set("hw_counters/lifespan", "10")
	port.set("hw_counters/out_of_buffer", "3")
	if got, want := Counters("mlx5_0", 1), []Counter{{"out_of_buffer", 3}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	port.set("counters/link_downed", "2")
	if got, want := Counters("mlx5_0", 1), []Counter{{"link_downed", 2}, {"out_of_buffer", 3}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
