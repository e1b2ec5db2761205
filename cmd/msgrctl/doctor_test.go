package main

import (
	"encoding/json"
	"net/netip"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/stack/rdma"
)

func TestDoctorFitsATerminal(t *testing.T) {
	local := netip.MustParseAddr("192.0.2.1")
	c := checkup{Providers: []rdma.ProviderDump{{Name: rdma.ProviderIBVerbs, Usable: true}}, Host: rdma.Host{
		Usable: true, MemlockLimit: 8 << 20,
		Ports: []rdma.HostPort{
			{Device: "mlx5_0", Port: 1, Fabric: "RoCE", State: "ACTIVE", Rate: "100 Gb/sec (4X EDR)", MTU: 1024, GIDs: []rdma.HostGID{
				{Index: 1, Type: "RoCE v2", Address: netip.MustParseAddr("fd00:1111:2222:3333:4444:5555:6666:7777"), Netdev: "enp175s0f0np0.7"},
				{Index: 3, Type: "RoCE v2", Address: local, Netdev: "a\x1b[2J", ChosenFor: []netip.Addr{local}},
			}},
			{Device: "mlx5_1", Port: 1, Fabric: "InfiniBand", State: "DOWN", LID: 7},
		},
		Problems: []string{"the memlock limit of 8192 KiB allows at most 25 connections; raise the limit with `ulimit -l`"},
	}}
	const want = `The RDMA stack can run on a device.

mlx5_0 port 1: RoCE, ACTIVE, 100 Gb/sec (4X EDR), MTU 1024
GID  Type     Interface        Address                                  Chosen
  1  RoCE v2  enp175s0f0np0.7  fd00:1111:2222:3333:4444:5555:6666:7777
  3  RoCE v2  a\x1b[2J         192.0.2.1                                yes

mlx5_1 port 1: InfiniBand, DOWN, LID 7
  no GIDs

Locked memory: 8.0 MiB

What to change:
  - the memlock limit of 8192 KiB allows at most 25 connections; raise the
    limit with ` + "`ulimit -l`\n"
	if got := c.String(); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestDoctorOnThisHost(t *testing.T) {
	out, err := msgrctl(t, "doctor", "--set", "ms_async_rdma_provider=shm", "--set", "ms_async_rdma_fallback=true")
	if err != nil || !strings.HasPrefix(out, "The RDMA stack will use no device") {
		t.Errorf("with shm: got %v and\n%s", err, out)
	}
	out, err = msgrctl(t, "doctor", "--json", "--set", "ms_async_rdma_device_name=absent0")
	var c checkup
	if err == nil || json.Unmarshal([]byte(out), &c) != nil || c.StartError == "" || c.Usable {
		t.Errorf("with a device that is not there: got %v and\n%s", err, out)
	}
}
