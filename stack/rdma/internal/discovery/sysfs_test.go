package discovery

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/Mellanox/rdmamap"
)

// A sysfs is a fake /sys, laid out as the kernel does it.
type sysfs struct {
	t    *testing.T
	root string
}

func newSysfs(t *testing.T) sysfs {
	s := sysfs{t, t.TempDir()}
	class := rdmamap.RdmaClassDir
	t.Cleanup(func() { rdmamap.RdmaClassDir = class })
	rdmamap.RdmaClassDir = filepath.Join(s.root, "class/infiniband")
	return s
}

func (s sysfs) write(path, value string) {
	s.t.Helper()
	path = filepath.Join(s.root, path)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		s.t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(value+"\n"), 0o644); err != nil {
		s.t.Fatal(err)
	}
}

func (s sysfs) device(name, nodeType string) {
	s.t.Helper()
	s.write("devices/"+name+"/node_type", nodeType)
	if err := os.MkdirAll(rdmamap.RdmaClassDir, 0o755); err != nil {
		s.t.Fatal(err)
	}
	if err := os.Symlink("../../devices/"+name, filepath.Join(rdmamap.RdmaClassDir, name)); err != nil {
		s.t.Fatal(err)
	}
}

type fakePort struct {
	sysfs
	dir string
}

func (s sysfs) port(device string, number int, layer, state, lid string) fakePort {
	p := fakePort{s, fmt.Sprintf("devices/%s/ports/%d/", device, number)}
	p.set("link_layer", layer)
	p.set("state", state)
	p.set("lid", lid)
	p.set("rate", "100 Gb/sec (4X EDR)")
	unused := "::"
	if layer == "InfiniBand" {
		unused = "fe80::"
	}
	for index := range 12 {
		p.set("gids/"+strconv.Itoa(index), netip.MustParseAddr(unused).StringExpanded())
	}
	return p
}

func (p fakePort) set(name, value string) { p.write(p.dir+name, value) }

func (p fakePort) gid(index int, addr, kind, netdev string) {
	name := strconv.Itoa(index)
	p.set("gids/"+name, netip.AddrFrom16(netip.MustParseAddr(addr).As16()).StringExpanded())
	p.set("gid_attrs/types/"+name, kind)
	if netdev != "" {
		p.set("gid_attrs/ndevs/"+name, netdev)
	}
}

// roce adds a one-port card that, like mlx5, lists each address as v1 and then v2.
func (s sysfs) roce(device string, netdev string, addrs ...string) fakePort {
	s.device(device, "1: CA")
	p := s.port(device, 1, "Ethernet", "4: ACTIVE", "0x0")
	for i, addr := range addrs {
		p.gid(2*i, addr, "IB/RoCE v1", netdev)
		p.gid(2*i+1, addr, "RoCE v2", netdev)
	}
	return p
}

func (s sysfs) scan(links ...netInterface) Table {
	s.t.Helper()
	table, err := scan(func() []netInterface { return links })
	if err != nil {
		s.t.Fatal(err)
	}
	return table
}
