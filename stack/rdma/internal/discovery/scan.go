package discovery

import (
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// Scan reads the host's ports. A host without any has an empty table.
func Scan() (Table, error) { return scan(sync.OnceValue(listInterfaces)) }

func scan(interfaces func() []netInterface) (Table, error) {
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
				port.Partitions = readPartitions(port)
			}
			for i := range port.GIDs {
				if gid := &port.GIDs[i]; !gid.roce() {
					gid.attach(interfaces())
				}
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

// readPartitions lists each partition once. A port may be both a limited and a full member of one.
func readPartitions(p Port) []verbs.Partition {
	for index := 0; ; index++ {
		key, exists := readPKey(p, index)
		if !exists {
			return p.Partitions
		}
		entry := verbs.Partition{Index: index, Key: key}
		switch i := p.partition(key); {
		case verbs.SamePartition(key, 0):
		case i < 0:
			p.Partitions = append(p.Partitions, entry)
		case key > p.Partitions[i].Key:
			p.Partitions[i] = entry
		}
	}
}

func readPKey(p Port, index int) (key uint16, exists bool) {
	value, err := strconv.ParseUint(attribute(p.dir(), "pkeys", strconv.Itoa(index)), 0, 16)
	return uint16(value), err == nil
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
	if p.Fabric == IWARP {
		gid.Type = TypeIWARP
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
