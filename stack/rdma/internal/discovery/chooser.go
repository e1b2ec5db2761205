package discovery

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// A Chooser makes choices for many connections. A scan reads hundreds of files for
// each port, so it caches the table, and checks only the chosen entry each time. It is
// safe for concurrent use.
type Chooser struct {
	forced Forced
	denied map[string]error // by device

	mu      sync.Mutex // held during a scan, so that a burst of connections shares one
	table   Table
	scanned time.Time
	holders map[netip.Addr]Port       // that each local address last had
	sources map[netip.Addr]netip.Addr // the GID that a forced index first gave each local address
}

// guessLife is how long a table is trusted to say that no port holds an address.
const guessLife = time.Second

// NewChooser starts from a table that was just scanned, and keeps its denials.
func NewChooser(table Table, f Forced) *Chooser {
	denied := map[string]error{}
	for _, port := range table {
		denied[port.Device] = port.Denied
	}
	return &Chooser{
		forced: f, denied: denied, table: table, scanned: time.Now(),
		holders: map[netip.Addr]Port{}, sources: map[netip.Addr]netip.Addr{},
	}
}

// Choose is [Table.Choose] on the host's current state, with one difference. If the
// port that held local has gone, it fails instead of choosing another port, which
// might be on a different fabric.
func (c *Chooser) Choose(local netip.Addr) (Choice, error) {
	local = local.Unmap()
	c.mu.Lock()
	defer c.mu.Unlock()
	choice, err := c.chooseLocked(local)
	if err != nil {
		return Choice{}, err
	}
	if choice.Port.holds(local) {
		c.holders[local] = choice.Port
	} else if former, ok := c.holders[local]; ok && !c.table.serves(former) {
		return Choice{}, c.table.errorf("%s held the local address %s, and is gone or not ready; bring it back, or use another address",
			former.Name(), local)
	}
	if c.forced.GIDIndex != nil && choice.GID.roce() {
		if former, ok := c.sources[local]; ok && former != choice.GID.Value && !choice.GID.holds(local) {
			return Choice{}, c.table.errorf("GID %d of %s was %s and is now %s, since the table has moved; leave ms_async_rdma_gid_idx unset, or set it anew",
				choice.GID.Index, choice.Port.Name(), former.Unmap(), choice.GID.Address())
		}
		c.sources[local] = choice.GID.Value
	}
	return choice, nil
}

func (t Table) serves(port Port) bool {
	return slices.ContainsFunc(t, func(p Port) bool { return p.Name() == port.Name() && p.Trouble() == "" })
}

func (c *Chooser) chooseLocked(local netip.Addr) (Choice, error) {
	choice, err := c.table.Choose(local, c.forced)
	if err == nil && choice.current() && (choice.Port.holds(local) || time.Since(c.scanned) < guessLife) {
		return choice, nil
	}
	c.scanned = time.Now()
	if c.table, err = Scan(); err != nil {
		return Choice{}, err
	}
	c.table.Deny(c.denied)
	return c.table.Choose(local, c.forced)
}

// current reports whether the port, the GID and the partitions are as they were scanned.
// An entry moves when an address is removed and added again.
func (c Choice) current() bool {
	port := readPort(c.Port.Device, c.Port.Number)
	gidMoved := func(scanned GID) bool {
		if scanned.Value != c.GID.Value {
			return false
		}
		gid, inUse := readGID(port, scanned.Index)
		return !inUse || gid.Value != scanned.Value || gid.Type != scanned.Type
	}
	keyMoved := func(scanned verbs.Partition) bool {
		key, _ := readPKey(port, scanned.Index)
		return key != scanned.Key
	}
	return port.Active() && port.LID == c.Port.LID &&
		!slices.ContainsFunc(c.Port.GIDs, gidMoved) && !slices.ContainsFunc(c.Port.Partitions, keyMoved)
}
