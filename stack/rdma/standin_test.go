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

	"github.com/Mellanox/rdmamap"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/ibverbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/verbstest"
)

// buildLibrary compiles a file of testdata.
func buildLibrary(t *testing.T, source string, flags ...string) string {
	testenv.Need(t, "gcc")
	if _, err := os.Stat("/usr/include/infiniband/verbs.h"); err != nil {
		testenv.Missing(t, "libibverbs-dev")
	}
	library := filepath.Join(t.TempDir(), source+".so")
	if out, err := exec.Command("gcc", append(flags, "-shared", "-fPIC", "-o", library, "testdata/"+source)...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return library
}

// A sysfs is a folder that stands in for /sys.
type sysfs string

// install has package discovery read s, until the test ends.
func (s sysfs) install(t *testing.T) {
	class := rdmamap.RdmaClassDir
	t.Cleanup(func() { rdmamap.RdmaClassDir = class })
	rdmamap.RdmaClassDir = filepath.Join(string(s), "class/infiniband")
}

// write takes pairs of a path and its content.
func (s sysfs) write(t *testing.T, dir string, pairs ...string) {
	for ; len(pairs) > 0; pairs = pairs[2:] {
		path := filepath.Join(string(s), dir, pairs[0])
		noError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		noError(t, os.WriteFile(path, []byte(pairs[1]+"\n"), 0o644))
	}
}

// addCard adds a port with 127.0.0.1 in the given versions of RoCE, or else on InfiniBand.
func (s sysfs) addCard(t *testing.T, name string, versions ...int) {
	dir := "devices/" + name
	s.write(t, dir, "node_type", "1: CA", "ports/1/state", "4: ACTIVE", "ports/1/link_layer", "Ethernet")
	if len(versions) == 0 {
		s.write(t, dir+"/ports/1", "link_layer", "InfiniBand", "lid", "0x1", "gids/0", "fe80::1", "pkeys/0", "0x7fff", "pkeys/1", "0x8001")
	}
	for _, v := range versions {
		s.write(t, dir+"/ports/1", fmt.Sprint("gids/", v-1), "0000:0000:0000:0000:0000:ffff:7f00:0001",
			fmt.Sprint("gid_attrs/types/", v-1), fmt.Sprint("RoCE v", v))
	}
	noError(t, os.MkdirAll(filepath.Join(string(s), "class/infiniband"), 0o755))
	noError(t, os.Symlink("../../"+dir, filepath.Join(string(s), "class/infiniband", name)))
}

func noError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A standIn is the path of testdata/libibverbs.c, compiled.
type standIn string

func newStandIn(t *testing.T) standIn {
	s := sysfs(t.TempDir())
	s.install(t)
	for name, versions := range map[string][]int{
		"mlx5": {1, 2}, "mlx5_ib": nil, "mlx4": {1}, "bnxt_re": {1, 2}, "irdma": {2}, "hns": {1, 2}, "hfi1": nil, "mana": {2},
		"bad_windows": {2}, "changed_user": {2},
	} {
		s.addCard(t, name, versions...)
	}
	return standIn(buildLibrary(t, "libibverbs.c", "-Wl,--version-script=testdata/libibverbs.map"))
}

func (s standIn) card(t testing.TB, name string) verbs.Provider {
	p, err := ibverbs.New(ibverbs.Config{Device: name, GIDIndex: -1, Library: string(s)})
	noError(t, err)
	return p
}

func (s standIn) between(dialing, listening string) fabric {
	return func(t testing.TB, dialer, listener Options) (a, b *node) {
		return newNode(t, dialer, only(s.card(t, dialing))), newNode(t, listener, only(s.card(t, listening)))
	}
}

func TestBindingOnEachCardsHabits(t *testing.T) {
	s := newStandIn(t)
	for _, card := range []string{"mlx5", "bnxt_re"} { // with windows, and with domains
		t.Run("contract on "+card, func(t *testing.T) {
			port := verbstest.Port{Provider: s.card(t, card), Addr: netip.MustParseAddr("127.0.0.1")}
			verbstest.Run(t, func(*testing.T) (a, b verbstest.Port) { return port, port })
		})
	}
	// Each card dials once and listens once.
	for _, pair := range [][2]string{
		{"mlx5", "mlx4"}, {"mlx4", "hns"}, {"hns", "irdma"}, {"irdma", "mana"}, {"mana", "bnxt_re"}, {"bnxt_re", "mlx5"},
		{"mlx5_ib", "hfi1"}, {"hfi1", "mlx5_ib"},
	} {
		t.Run(pair[0]+" to "+pair[1], func(t *testing.T) {
			on := s.between(pair[0], pair[1])
			if *everyCard || pair[0] == "bnxt_re" && !testing.Short() {
				wholeSuite(t, on)
				return
			}
			eachPathIsCounted(t, on)
			readIntoCopiesNothing(t, on)
		})
	}
}

func TestConnectionsOutgrowTheFirstCompletionQueue(t *testing.T) {
	a, b := newStandIn(t).between("bnxt_re", "mlx5")(t, Options{}, Options{})
	listener := b.listen()
	var links [][2]stack.Socket
	for range 300 { // three queues, and more connections than may have a domain
		near, far := a.dial(listener)
		links = append(links, [2]stack.Socket{near, far})
	}
	for i := 0; i < len(links); i += 20 {
		transfer(t, links[i][0], links[i][1], pattern(100<<10))
		transfer(t, links[i][1], links[i][0], pattern(100<<10))
	}
	a.want("unstaged_call_count", 2)
	b.want("unstaged_call_count", 0)
}

func TestFailedBindIsNamedAndNotTriedAgain(t *testing.T) {
	a, b := newStandIn(t).between("bad_windows", "mlx5")(t, Options{}, Options{})
	listener := b.listen()
	near, _ := a.dial(listener)
	_, _ = near.Write(pattern(100 << 10)) // it may fail now or later
	wantErrorText(t, readError(near), "the bind of a memory window failed on bad_windows", "IBV_WC_MW_BIND_ERR", "vendor code 0x78")

	near, far := a.dial(listener)
	transfer(t, near, far, pattern(100<<10))
	b.want("rx_pulled_bytes", 100<<10)
}

func TestRefusalAfterAChangeOfUserIsExplained(t *testing.T) {
	a, b := newStandIn(t).between("changed_user", "mlx5")(t, Options{}, Options{})
	_, err := a.Dial(t.Context(), b.listen().Addr().String())
	if wantErrorText(t, err, "allocate a protection domain: permission denied", "changed its user"); strings.Count(err.Error(), "changed its user") != 1 {
		t.Errorf("got %v, want the advice once", err)
	}
}
