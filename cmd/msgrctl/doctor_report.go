package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/asyncmsgr/msgr/internal/version"
	"github.com/asyncmsgr/msgr/stack/rdma"
)

// A trafficReport is what doctor --test adds: all that a bug report needs.
type trafficReport struct {
	Version  string     `json:"version"`
	Platform string     `json:"platform"`
	Kernel   string     `json:"kernel"`
	Ports    []portTest `json:"ports"`
}

func newTrafficReport(ports []portTest) *trafficReport {
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease") // only Linux has it, and ports
	return &trafficReport{
		Version: version.String(), Platform: runtime.Version() + " " + runtime.GOOS + "/" + runtime.GOARCH,
		Kernel: strings.TrimSpace(string(kernel)), Ports: ports,
	}
}

// verdict returns why the test counts as failed, or nil.
func (r *trafficReport) verdict() error {
	if len(r.Ports) == 0 {
		return errors.New("there is no active RDMA port to test")
	}
	for _, port := range r.Ports {
		if slices.ContainsFunc(port.Paths, func(p pathTest) bool { return p.Result == "failed" }) {
			return fmt.Errorf("traffic through %s port %d failed", printable(port.Device), port.Port)
		}
	}
	return nil
}

func (r *trafficReport) render(host rdma.Host) string {
	if len(r.Ports) == 0 {
		return ""
	}
	var b strings.Builder
	for _, test := range r.Ports {
		port := host.Ports[slices.IndexFunc(host.Ports, func(p rdma.HostPort) bool { return p.Device == test.Device && p.Port == test.Port })]
		fmt.Fprintf(&b, "\nTraffic through %s port %d:\n", printable(test.Device), test.Port)
		b.WriteString(paragraph("  ", "- "+describeCard(port)))
		for _, path := range test.Paths {
			b.WriteString(paragraph("  ", fmt.Sprintf("- %s: %s: %s", path.Path, path.Result, path.Detail)))
		}
		var rises []string
		for _, counter := range test.Counters {
			rises = append(rises, fmt.Sprintf("%s=%d(+%d)", counter.Name, counter.Now, counter.Rose))
		}
		b.WriteString(paragraph("  ", "- port counters above 0, and their rise: "+cmp.Or(strings.Join(rises, ", "), "none")))
	}
	return b.String() + "\n" + paragraph("", fmt.Sprintf("This was msgr %s (%s) on Linux %s. The traffic stayed inside each port, so it says nothing about "+
		"cables and switches. To report a bug, attach all of this, or the output of msgrctl doctor --test --json.", r.Version, r.Platform, r.Kernel))
}

func describeCard(p rdma.HostPort) string {
	if p.Card == nil {
		return "the device cannot be opened"
	}
	c, reads := p.Card, "a protection domain for each connection"
	if c.Windows {
		reads = "type 2 memory windows"
	}
	return fmt.Sprintf("vendor %#x, part %#x, firmware %s; it sends %d bytes inline, has %d READs in flight, and confines them by %s",
		c.Vendor, c.Part, cmp.Or(c.Firmware, "unknown"), c.MaxInline, c.MaxReads, reads)
}
