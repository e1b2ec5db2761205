package config

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/asyncmsgr/msgr/cephmon"
	"github.com/asyncmsgr/msgr/config/internal/conffile"
)

// Monitors returns the addresses of the Ceph monitors, for [cephmon.Dial]. As in Ceph,
// they come from mon_host_override, or else mon_host, or else the mon_addr in each of
// the file's mon.ID sections. It returns an error if none of these is set.
func (c *Config) Monitors() ([]string, error) {
	list := cmp.Or(c.settings.monHostOverride, c.settings.monHost, monAddrs(c.entries))
	if list == "" {
		return nil, errors.New("config: mon_host is not set; give the cluster's ceph.conf, or set it to the monitors' addresses")
	}
	return cephmon.ParseMonHost(list)
}

// monAddrs lists the mon_addr of each monitor that has a section, by name.
func monAddrs(entries []conffile.Entry) string {
	own, shared := map[string]string{}, map[string]string{}
	for _, e := range entries {
		kind, id, _ := strings.Cut(e.Section, ".")
		kind = cmp.Or(strings.ToLower(kind), "global")
		switch isAddr := optionName(e.Key) == "mon_addr"; {
		case kind == "mon" && id != "" && isAddr:
			own[id] = e.Value
		case kind == "mon" && id != "":
			own[id] = cmp.Or(own[id], "") // any key shows that there is such a monitor
		case id == "" && isAddr:
			shared[kind] = e.Value
		}
	}
	var addrs []string
	for _, id := range slices.Sorted(maps.Keys(own)) {
		addrs = append(addrs, cmp.Or(own[id], shared["mon"], shared["global"]))
	}
	return strings.TrimSpace(strings.Join(addrs, " "))
}
