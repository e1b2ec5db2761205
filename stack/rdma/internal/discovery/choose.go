package discovery

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// ErrNoDevice means that the host has no RDMA device at all.
var ErrNoDevice = errors.New("no RDMA device on this host; if it has a card, load its driver and ib_uverbs")

// A Refusal is the error when no port can be chosen. Its text is the cause, followed
// by the table of ports.
type Refusal struct {
	Cause string
	Table Table
}

func (r *Refusal) Error() string { return r.Cause + "\n" + r.Table.String() }

// Forced holds the choices that options override. The zero value overrides nothing.
type Forced struct {
	Device   string
	Port     int
	GIDIndex *int
	PKey     uint16 // concerns only InfiniBand ports
}

// String names the options that are set.
func (f Forced) String() string {
	var set []string
	if f.Device != "" {
		set = append(set, fmt.Sprintf("ms_async_rdma_device_name=%q", f.Device))
	}
	if f.Port != 0 {
		set = append(set, fmt.Sprintf("ms_async_rdma_port_num=%d", f.Port))
	}
	if f.GIDIndex != nil {
		set = append(set, fmt.Sprintf("ms_async_rdma_gid_idx=%d", *f.GIDIndex))
	}
	if f.PKey != 0 {
		set = append(set, fmt.Sprintf("ms_async_rdma_pkey=%#04x", f.PKey))
	}
	return strings.Join(set, ", ")
}

// A Choice is where a connection's packets leave from, and why.
type Choice struct {
	Port   Port
	GID    GID
	Reason string
}

func (c Choice) String() string {
	if c.Port.Fabric == InfiniBand {
		return fmt.Sprintf("%s LID %d (InfiniBand): %s", c.Port.Name(), c.Port.LID, c.Reason)
	}
	return fmt.Sprintf("%s GID %d (%s, %s): %s", c.Port.Name(), c.GID.Index, c.GID.Type, c.GID.Address(), c.Reason)
}

// Check reports why no connection could be made under f, with the table.
func (t Table) Check(f Forced) error {
	allowed, err := t.allowed(f)
	if err != nil {
		return err
	}
	_, err = t.usable(allowed, f)
	return err
}

// Choose picks the source of a connection whose TCP socket has the address
// local. The port that holds the address wins. If none does, there must be
// only one port to pick, because a guess among fabrics ends in silent retries.
func (t Table) Choose(local netip.Addr, f Forced) (Choice, error) {
	allowed, err := t.allowed(f)
	if err != nil {
		return Choice{}, err
	}
	local = local.Unmap()
	choice, err := t.byAddress(allowed, local, f)
	if err == nil && f != (Forced{}) {
		choice.Reason += "; set by " + f.String()
	}
	return choice, err
}

func (t Table) byAddress(allowed []Choice, local netip.Addr, f Forced) (Choice, error) {
	if holders := keep(allowed, func(c Choice) bool { return c.GID.holds(local) }); len(holders) > 0 {
		active := keep(holders, func(c Choice) bool { return c.Port.Active() })
		if len(active) == 0 {
			port := holders[0].Port
			return Choice{}, t.errorf("%s holds the local address %s, but %s", port.Name(), local, port.Trouble())
		}
		return best(active, "holds the local address %s", local), nil
	}
	usable, err := t.usable(allowed, f)
	if err != nil {
		return Choice{}, err
	}
	if owned := keep(usable, func(c Choice) bool { return c.Port.holds(local) }); len(owned) > 0 {
		return best(owned, "its port holds the local address %s", local), nil
	}
	if usable[0].Port.Name() == usable[len(usable)-1].Port.Name() {
		return best(usable, "the only port to choose, though it does not hold the local address %s", local), nil
	}
	if local.IsLoopback() {
		return best(usable, "the first usable port, as %s stays on this host", local), nil
	}
	return Choice{}, t.errorf("the local address %s is on no RDMA port, and several could serve; "+
		"use an address from the table, or set ms_async_rdma_device_name and ms_async_rdma_port_num", local)
}

// allowed lists the entries that f leaves open, in the table's order.
func (t Table) allowed(f Forced) ([]Choice, error) {
	if len(t) == 0 {
		return nil, ErrNoDevice
	}
	ports := keep(t, func(p Port) bool { return f.Device == "" || p.Device == f.Device })
	if len(ports) == 0 {
		return nil, t.errorf("no RDMA device is named %q; set ms_async_rdma_device_name from the table, or leave it unset", f.Device)
	}
	if ports = keep(ports, func(p Port) bool { return f.Port == 0 || p.Number == f.Port }); len(ports) == 0 {
		return nil, t.errorf("no port matches %s; set ms_async_rdma_port_num from the table, or leave it unset", f)
	}
	if ports = keep(ports, func(p Port) bool { return f.PKey == 0 || p.Fabric != InfiniBand || p.partition(f.PKey) >= 0 }); len(ports) == 0 {
		return nil, t.errorf("no port matches %s; have the subnet manager add the port to that partition, or leave ms_async_rdma_pkey unset", f)
	}
	var entries []Choice
	for _, port := range ports {
		for _, gid := range port.GIDs {
			if port.Fabric.supported() && (f.GIDIndex == nil || gid.Index == *f.GIDIndex) {
				entries = append(entries, Choice{Port: port, GID: gid})
			}
		}
	}
	switch {
	case len(entries) > 0:
		return entries, nil
	case f.GIDIndex != nil && ports[0].Fabric.supported():
		return nil, t.errorf("no GID matches %s; set ms_async_rdma_gid_idx from the table, or leave it unset", f)
	}
	return nil, t.unusable(ports[0], f)
}

// usable narrows entries to those fit for an address that none of them holds.
func (t Table) usable(entries []Choice, f Forced) ([]Choice, error) {
	usable := keep(entries, func(c Choice) bool { return c.Port.Active() && (f.GIDIndex != nil || c.GID.reachable()) })
	if len(usable) == 0 {
		return nil, t.unusable(entries[0].Port, f)
	}
	open := keep(usable, func(c Choice) bool { return c.Port.Denied == nil })
	if len(open) == 0 {
		return nil, t.errorf("%v", usable[0].Port.Denied)
	}
	return open, nil
}

func (t Table) unusable(example Port, f Forced) error {
	under := ""
	if f != (Forced{}) {
		under = " with " + f.String()
	}
	return t.errorf("no RDMA port is usable%s: on %s, %s", under, example.Name(), example.Trouble())
}

// Trouble says why the port would not be chosen and what to do, or nothing.
func (p Port) Trouble() string {
	switch {
	case p.Fabric == Other:
		return "the link is neither InfiniBand nor Ethernet, as on AWS EFA, which is not supported; use ms_type=async+posix"
	case p.Fabric == InfiniBand && p.State == "INIT":
		return "the link is up and no subnet manager has configured it; start one, such as opensm"
	case !p.Active():
		return fmt.Sprintf("the state is %s; check the cable and the switch, and that the interface is up", p.State)
	case p.Fabric == IWARP && !slices.ContainsFunc(p.GIDs, GID.reachable):
		return "its interface has no IP address, which iWARP needs; give it one"
	case !slices.ContainsFunc(p.GIDs, GID.reachable):
		return "no GID reaches beyond the link; give the interface an IP address, or choose a link-local GID with ms_async_rdma_gid_idx"
	}
	return ""
}

func (t Table) errorf(format string, args ...any) error {
	return &Refusal{Cause: fmt.Sprintf(format, args...), Table: t}
}

// reachable reports whether a peer beyond the link can address the entry.
func (g GID) reachable() bool { return !g.linkLocal() && (g.Type != TypeIWARP || len(g.IPs) > 0) }

func (g GID) holds(local netip.Addr) bool {
	// Interfaces may share a link-local address; its zone tells them apart.
	if zone := local.Zone(); zone != "" && g.roce() && zone != g.Netdev {
		return false
	}
	return slices.Contains(g.IPs, local.WithZone(""))
}

func (p Port) holds(local netip.Addr) bool {
	return slices.ContainsFunc(p.GIDs, func(g GID) bool { return g.holds(local) })
}

// best prefers RoCE v2 to v1, then IPv4, which unlike a temporary IPv6 address
// does not expire, then the table's order.
func best(entries []Choice, reason string, local netip.Addr) Choice {
	demerits := func(c Choice) (n int) {
		if c.GID.Type == TypeRoCEv1 {
			n += 2
		}
		if c.GID.roce() && !c.GID.Value.Is4In6() {
			n++
		}
		return n
	}
	choice := slices.MinFunc(entries, func(a, b Choice) int { return cmp.Compare(demerits(a), demerits(b)) })
	choice.Reason = fmt.Sprintf(reason, local)
	return choice
}

func keep[T any](all []T, wanted func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !wanted(item) })
}
