// Package discovery finds the host's RDMA ports, and chooses the port and source GID
// for each connection.
//
// [Scan] reads sysfs into a [Table], without opening any device. [Table.Choose]
// prefers the port that holds the connection's local IP address, and RoCE v2 over v1.
// It refuses to guess between several ports, because a wrong guess shows up only as
// silent packet loss. A [Chooser] caches the table, and scans again when its choice
// has gone stale.
package discovery

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// A Table lists every RDMA port of the host, by device name and port number.
type Table []Port

// A Fabric is the kind of network that a port is on.
type Fabric string

// The fabrics that Linux has drivers for.
const (
	InfiniBand Fabric = "InfiniBand"
	RoCE       Fabric = "RoCE"
	IWARP      Fabric = "iWARP"
	Other      Fabric = "other" // such as AWS EFA
)

func (f Fabric) supported() bool { return f != Other }

// A Port is one port of one device.
type Port struct {
	Device string
	Number int
	Fabric Fabric
	State  string // the kernel's word: ACTIVE, DOWN, INIT, ARMED
	Rate   string
	LID    uint16 // 0 except on InfiniBand
	GIDs   []GID  // the entries in use, by index

	Partitions []verbs.Partition // the entries in use of an InfiniBand port's P_Key table

	// Denied is why this process could not open the device, if it tried. Such a
	// port is chosen only for an address that it holds.
	Denied error
}

// Deny marks the ports of the devices in causes.
func (t Table) Deny(causes map[string]error) {
	for i := range t {
		t[i].Denied = causes[t[i].Device]
	}
}

// A GIDType says how packets from a GID are carried.
type GIDType string

// The GID types. Only RoCE v2 crosses an IP router.
const (
	TypeIB     GIDType = "IB"
	TypeRoCEv1 GIDType = "RoCE v1"
	TypeRoCEv2 GIDType = "RoCE v2"
	TypeIWARP  GIDType = "iWARP"
)

// A GID is one entry of a port's address table.
type GID struct {
	Index  int
	Value  netip.Addr // always 16 bytes; IPv4 is mapped
	Type   GIDType
	Netdev string
	// IPs are the host's addresses that lead to this entry: on RoCE the value
	// itself, on InfiniBand those of the port's IPoIB interfaces, and on iWARP
	// those of the interfaces with the port's MAC address.
	IPs []netip.Addr

	PKeys map[netip.Addr]uint16 // on InfiniBand, the partition of each address's interface
}

// Name is the port as rdma(8) writes it: mlx5_0/1.
func (p Port) Name() string { return fmt.Sprintf("%s/%d", p.Device, p.Number) }

// Active reports whether the port can carry traffic.
func (p Port) Active() bool { return p.State == "ACTIVE" }

// linkLocal reports whether a RoCE entry reaches only its own Ethernet segment.
// An InfiniBand GID starts with fe80 too, but there it is the subnet's prefix.
func (g GID) linkLocal() bool { return g.roce() && g.Value.IsLinkLocalUnicast() }

func (g GID) roce() bool { return g.Type == TypeRoCEv1 || g.Type == TypeRoCEv2 }

// Address is the entry as an operator knows it. An iWARP GID is only a MAC
// address, so there it is the first IP address.
func (g GID) Address() netip.Addr {
	if g.Type == TypeIWARP && len(g.IPs) > 0 {
		return g.IPs[0]
	}
	return g.Value.Unmap()
}

// Addresses lists the IP addresses that the ports hold, but for link-local ones.
func (t Table) Addresses() []netip.Addr {
	var all []netip.Addr
	for _, p := range t {
		for _, g := range p.GIDs {
			all = append(all, g.IPs...)
		}
	}
	all = slices.DeleteFunc(all, netip.Addr.IsLinkLocalUnicast)
	slices.SortFunc(all, netip.Addr.Compare)
	return slices.Compact(all)
}

// String draws the table, one line for each GID.
func (t Table) String() string {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(columns, "DEVICE\tPORT\tSTATE\tGID\tTYPE\tADDRESS\tNETDEV")
	for _, p := range t {
		if len(p.GIDs) == 0 {
			fmt.Fprintf(columns, "%s\t%d\t%s\t-\t%s\t-\t-\n", p.Device, p.Number, p.State, p.Fabric)
		}
		for _, g := range p.GIDs {
			kind, netdev := string(g.Type), g.Netdev
			switch p.Fabric {
			case InfiniBand:
				kind = fmt.Sprintf("IB, LID %d", p.LID)
			case Other:
				kind = string(p.Fabric)
			}
			if netdev == "" {
				netdev = "-"
			}
			fmt.Fprintf(columns, "%s\t%d\t%s\t%d\t%s\t%s\t%s\n", p.Device, p.Number, p.State, g.Index, kind, g.Address(), netdev)
		}
	}
	columns.Flush()
	return strings.TrimSuffix(text.String(), "\n")
}
