package discovery

import (
	"bytes"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Scan reads the host's ports. A host without any has an empty table.
func Scan() (Table, error) { return scan(ipoibInterfaces) }

func scan(listIPoIB func() []ipoib) (Table, error) {
	devices, err := deviceNames()
	if err != nil {
		return nil, err
	}
	var table Table
	for _, device := range devices {
		for _, number := range portNumbers(device) {
			port := readPort(device, number)
			port.GIDs = readGIDs(port)
			if port.Fabric == InfiniBand {
				attachIPoIB(port.GIDs, listIPoIB())
			}
			table = append(table, port)
		}
	}
	return table, nil
}

// attribute returns a sysfs value, or "" if there is none: the kernel fails
// reads of unused entries, and a device may go away during a scan.
func attribute(path ...string) string {
	text, _ := os.ReadFile(filepath.Join(path...))
	return strings.TrimSpace(string(text))
}

// word returns the name in an attribute such as "4: ACTIVE".
func word(attribute string) string {
	_, name, _ := strings.Cut(attribute, ": ")
	return name
}

func (p Port) dir() string {
	return filepath.Join(deviceDir(p.Device), "ports", strconv.Itoa(p.Number))
}

func readPort(device string, number int) Port {
	p := Port{Device: device, Number: number, Fabric: RoCE}
	p.State = word(attribute(p.dir(), "state"))
	p.Rate = attribute(p.dir(), "rate")
	switch layer := attribute(p.dir(), "link_layer"); {
	case layer == "InfiniBand":
		p.Fabric = InfiniBand
		lid, _ := strconv.ParseUint(attribute(p.dir(), "lid"), 0, 16)
		p.LID = uint16(lid)
	case layer != "Ethernet":
		p.Fabric = Other
	case word(attribute(deviceDir(device), "node_type")) == "RNIC":
		p.Fabric = IWARP
	}
	return p
}

// maxGIDs is how many entries a queue pair can name: its index is one byte.
const maxGIDs = 256

func readGIDs(p Port) []GID {
	var gids []GID
	for index := range maxGIDs {
		if gid, ok := readGID(p, index); ok {
			gids = append(gids, gid)
		}
	}
	return gids
}

func readGID(p Port, index int) (gid GID, inUse bool) {
	name := strconv.Itoa(index)
	value, err := netip.ParseAddr(attribute(p.dir(), "gids", name))
	// An unused InfiniBand entry keeps the subnet prefix.
	if err != nil || value.IsUnspecified() || p.Fabric == InfiniBand && guid(value) == [8]byte{} {
		return GID{}, false
	}
	gid = GID{Index: index, Value: value, Type: TypeIB}
	if p.Fabric == InfiniBand {
		return gid, true
	}
	gid.Type = TypeRoCEv1
	if attribute(p.dir(), "gid_attrs", "types", name) == "RoCE v2" {
		gid.Type = TypeRoCEv2
	}
	gid.Netdev = attribute(p.dir(), "gid_attrs", "ndevs", name)
	gid.IPs = []netip.Addr{value.Unmap()}
	return gid, true
}

// guid returns the half of a GID that names the port.
func guid(gid netip.Addr) [8]byte {
	whole := gid.As16()
	return [8]byte(whole[8:])
}

// An ipoib is an IP-over-InfiniBand interface.
type ipoib struct {
	name     string
	hardware net.HardwareAddr // flags, a queue pair number, then the port's GID (RFC 4391, 9.1.1)
	ips      []netip.Addr
}

const ipoibAddrLen = 20

// ipoibInterfaces returns what it can: without it a port is still usable by name.
func ipoibInterfaces() []ipoib {
	var found []ipoib
	interfaces, _ := net.Interfaces()
	for _, candidate := range interfaces {
		if len(candidate.HardwareAddr) != ipoibAddrLen {
			continue
		}
		link := ipoib{name: candidate.Name, hardware: candidate.HardwareAddr}
		addrs, _ := candidate.Addrs()
		for _, addr := range addrs {
			if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
				link.ips = append(link.ips, prefix.Addr())
			}
		}
		found = append(found, link)
	}
	return found
}

// attachIPoIB matches on the port's GUID. rdmamap matches on the node's, which
// differs on every port but the first, and on some devices on that too.
func attachIPoIB(gids []GID, links []ipoib) {
	for i := range gids {
		gid := &gids[i]
		port := guid(gid.Value)
		for _, link := range links {
			if !bytes.HasSuffix(link.hardware, port[:]) {
				continue
			}
			if gid.Netdev == "" {
				gid.Netdev = link.name
			}
			gid.IPs = slices.Concat(gid.IPs, link.ips)
		}
	}
}
