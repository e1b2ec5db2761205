package main

import (
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack/rdma"
)

func TestEachTransferPathMovesItsCounter(t *testing.T) {
	o := rdma.Options{Provider: rdma.ProviderShm}
	if runtime.GOOS != "linux" {
		t.Skip("shm needs Linux")
	}
	for _, path := range testPort(t.Context(), o, rdma.HostPort{}, testenv.Patience).Paths {
		if path.Result != "ok" {
			t.Errorf("got %+v", path)
		}
	}
}

func TestFailedTrafficIsReported(t *testing.T) {
	port := rdma.HostPort{Device: "absent0", Port: 1, Fabric: "RoCE", State: "ACTIVE", Card: &rdma.HostCard{Vendor: 0x14e4, Firmware: "2\x1b[2J", MaxInline: 96}}
	host := rdma.Host{Ports: []rdma.HostPort{port, {Device: "down0", Port: 1, State: "DOWN"}}}
	report := newTrafficReport(testPorts(t.Context(), rdma.Options{}, host, trafficTime))
	text := strings.Join(strings.Fields(report.render(host)), " ")
	for _, want := range []string{`vendor 0x14e4, part 0x0, firmware 2\x1b[2J`, "96 bytes inline", "a protection domain for each", "small SEND: failed: rdma:"} {
		if !strings.Contains(text, want) {
			t.Errorf("got %q, want %q in it", text, want)
		}
	}
	if err := report.verdict(); err == nil || len(report.Ports) != 1 {
		t.Errorf("got %v for %d ports, want a failure of the one that is active", err, len(report.Ports))
	}
	if newTrafficReport(nil).verdict() == nil {
		t.Error("a host with no port passes")
	}
}

func TestLabDoctorTestsEachPort(t *testing.T) {
	testenv.Lab(t)
	ports := 2
	if os.Getenv("LAB_SIW") != "" {
		ports++
		add := "modprobe -a crc32c_generic dummy siw; ip link add iw0 up type dummy; ip address add 198.51.100.9/24 dev iw0; rdma link add siw0 type siw netdev iw0"
		if out, err := exec.Command("sh", "-ec", add).CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
	}
	c, err := examine(rdma.Options{})
	c.Traffic = newTrafficReport(testPorts(t.Context(), rdma.Options{}, c.Host, 10*testenv.Patience)) // for an emulated machine
	if err != nil || len(c.Traffic.Ports) != ports {
		t.Fatalf("got %v and\n%s", err, c)
	}
	t.Log(c)
	for _, port := range c.Traffic.Ports {
		for _, path := range port.Paths {
			if path.Result != "ok" {
				t.Errorf("%s: got %+v", port.Device, path)
			}
		}
		if !slices.ContainsFunc(port.Counters, func(c counterRise) bool { return c.Name == "sent_pkts" && c.Rose > 0 }) && port.Device != "siw0" { // which counts nothing
			t.Errorf("%s: no counter rose", port.Device)
		}
	}
}
