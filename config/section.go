package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/asyncmsgr/msgr/config/internal/conffile"
	"github.com/asyncmsgr/msgr/internal/denc"
)

// A scope is the sections of one file that apply to one entity.
type scope struct {
	entity denc.Entity
	exact  bool // whether a section has the entity's ID in its own letter case
}

func newScope(entity denc.Entity, entries []conffile.Entry) scope {
	s := scope{entity: entity, exact: true}
	s.exact = slices.ContainsFunc(entries, func(e conffile.Entry) bool { return s.rank(e.Section) == entityRank })
	return s
}

// A key in a section of higher rank wins.
const (
	notOurs = iota
	globalRank
	typeRank
	entityRank
)

// rank ignores letter case, but for an ID when the file has the exact one too:
// to Ceph, client.App and client.app are two entities.
func (s scope) rank(section string) int {
	kind, id, dotted := strings.Cut(section, ".")
	switch {
	case section == "" || strings.EqualFold(section, "global"):
		return globalRank
	case !strings.EqualFold(kind, denc.TypeName(s.entity.Type)):
		return notOurs
	case !dotted:
		return typeRank
	case id == s.entity.ID || !s.exact && strings.EqualFold(id, s.entity.ID):
		return entityRank
	}
	return notOurs
}

// checkStray refuses an option of ours that stands where no entity would read it.
func checkStray(section, name string, names vocabulary) error {
	kind, rest, _ := strings.Cut(strings.ToLower(section), ".")
	_, forOthers := denc.ParseType(kind)
	// As in "ms: {type: rdma}", or TOML's "ms.type".
	outer := section
	if rest != "" && (forOthers || kind == "global") {
		outer = rest
	}
	if whole := optionName(strings.ReplaceAll(outer, ".", "_")) + "_" + name; strings.HasPrefix(whole, "ms_") && names.has(whole) {
		return fmt.Errorf("%.80q has %s under it; write %s as one key", section, name, whole)
	}
	if forOthers {
		return nil
	}
	kinds := []string{"global", "client", "mon", "osd", "mds", "mgr"}
	if names.has(name) && (strings.HasPrefix(name, "ms_") || slices.ContainsFunc(kinds, func(k string) bool { return isSlip(kind, k) })) {
		return fmt.Errorf("%s is in the section %.80q, which applies to nobody; a section is global, TYPE or TYPE.ID, and the nearest is %s",
			name, section, nearest(kind, kinds))
	}
	return nil
}
