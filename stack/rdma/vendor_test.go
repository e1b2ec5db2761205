//go:build linux && cgo

package rdma

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/ibverbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/verbstest"
)

type vendor struct {
	pciVendor, pciDevice, abi int

	inline  int
	windows bool
}

var vendors = map[string]vendor{
	"mlx5":       {0x15b3, 0x101b, 1, 188, true},
	"mlx4":       {0x15b3, 0x1007, 4, 188, true},
	"bnxt_re":    {0x14e4, 0x1750, 1, 96, false},
	"hns":        {0x19e5, 0xa222, 1, 32, false},
	"vmw_pvrdma": {0x15ad, 0x0820, 3, 0, false},
}

// The libraries read their environment as they load, so each runs in a process of its own.
func TestVendorLibrariesOverAStandInKernel(t *testing.T) {
	if driver := os.Getenv("STANDIN_DRIVER"); driver != "" {
		sysfs(os.Getenv("SYSFS_PATH")).install(t)
		driveVendorLibrary(t, vendors[driver])
		return
	}
	kernel := buildLibrary(t, "kernel.c")
	for driver, v := range vendors {
		if found, _ := filepath.Glob("/usr/lib/*/libibverbs/lib" + driver + "-rdmav*.so"); len(found) == 0 {
			testenv.Missing(t, "ibverbs-providers")
		}
		s := sysfs(t.TempDir())
		s.addCard(t, "card0", 1, 2)
		alias := fmt.Sprintf("pci:v%08Xd%08Xsv00000000sd00000000bc02sc00i00", v.pciVendor, v.pciDevice)
		s.write(t, "devices/card0", "device/modalias", alias)
		s.write(t, "class/infiniband_verbs", "abi_version", "6",
			"uverbs0/abi_version", fmt.Sprint(v.abi), "uverbs0/ibdev", "card0", "uverbs0/dev", "1:7", "uverbs0/device/modalias", alias)

		child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), "STANDIN_DRIVER="+driver, "SYSFS_PATH="+string(s), "LD_PRELOAD="+kernel)
		if out, err := child.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS") {
			t.Errorf("%s: %v\n%s", driver, err, out)
		}
	}
}

// driveVendorLibrary makes every call that a connection does, on enough pairs for a second completion queue.
func driveVendorLibrary(t *testing.T, want vendor) {
	got, err := ibverbs.Probe("card0", 1)
	if err != nil || got.MaxInline != want.inline || got.Windows != want.windows {
		t.Fatalf("got %+v, %v; want %+v", got, err, want)
	}
	provider, err := ibverbs.New(ibverbs.Config{GIDIndex: -1})
	noError(t, err)
	d := verbstest.Open(t, verbstest.Port{Provider: provider, Addr: netip.MustParseAddr("127.0.0.1")})
	for range 10 {
		e := d.NewEnd(500, 4096)
		link := verbstest.LinkOf(e.Endpoint(), e.Endpoint(), true)
		link.ServiceLevel = 3
		noError(t, e.Connect(e.Endpoint(), link))
		noError(t, e.Established(t.Context()))
		room := e.Receive(0, 36, 1024)
		export, err := e.Export(4096)
		noError(t, err)
		e.Post(
			verbs.Request{Op: verbs.SendImm, Len: e.MaxInline(), Inline: [][]byte{pattern(e.MaxInline())}},
			verbs.Request{Op: verbs.SendImm, Len: 4096, Region: room},
			verbs.Request{Op: verbs.Read, Len: 4096, Region: export, RemoteAddr: export.Addr, RKey: export.RKey},
			verbs.Request{Signalled: true},
		)
	}
	noError(t, d.Wait()) // which only arms
	if completions := d.Drain(); len(completions) > 0 {
		t.Errorf("got %+v, though no packet moves", completions)
	}
}
