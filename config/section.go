package config

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/asyncmsgr/msgr/cephx"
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

// rank returns the precedence of a section. Letter case is ignored, except in the ID
// when the file also has a section that matches exactly: to Ceph, client.App and
// client.app are different entities.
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

// isEntitySection reports whether a section is that of some type or entity.
func isEntitySection(section string) bool {
	kind, _, _ := strings.Cut(strings.ToLower(section), ".")
	t, known := denc.ParseType(kind)
	return known && t != denc.TypeAuth // nothing runs as that
}

// checkStray refuses an option of ours that stands where no entity would read it.
func checkStray(e conffile.Entry, name string, names vocabulary) error {
	kind, rest, _ := strings.Cut(strings.ToLower(e.Section), ".")
	forOthers := isEntitySection(e.Section)
	// As in "ms: {type: rdma}", or TOML's "ms.type".
	outer := e.Section
	if rest != "" && (forOthers || kind == "global") {
		outer = rest
	}
	if whole := optionName(strings.ReplaceAll(outer, ".", "_")) + "_" + name; names.has(whole) && (strings.HasPrefix(whole, "ms_") || asksForAuth(whole, e)) {
		return fmt.Errorf("%.80q has %s under it; write %s as one key", e.Section, name, whole)
	}
	if forOthers {
		return nil
	}
	kinds := []string{"global", "client", "mon", "osd", "mds", "mgr"}
	if asksForAuth(name, e) && !mayBeAnothers(name, e) || names.has(name) && (strings.HasPrefix(name, "ms_") || slices.ContainsFunc(kinds, func(k string) bool { return isSlip(kind, k) })) {
		return fmt.Errorf("%s is in the section %.80q, which applies to nobody; a section is global, TYPE or TYPE.ID, and the nearest is %s",
			name, e.Section, nearest(kind, kinds))
	}
	return nil
}

// mayBeAnothers reports whether e is a keyring or key file in a section that may
// belong to another program, judging by the section's name.
func mayBeAnothers(name string, e conffile.Entry) bool {
	ours := []string{"default", "defaults", "general", "common", "main", "security", "auth", "authentication", "cephx", "ceph", "msgr", "messenger", "ms"}
	return (name == "keyring" || name == "keyfile") && !slices.Contains(ours, strings.ToLower(e.Section[strings.LastIndex(e.Section, ".")+1:]))
}

// checkStrayKeyrings rejects a keyring that mayBeAnothers let through, if it holds
// cephx keys and we would otherwise run without authentication.
func (c *Config) checkStrayKeyrings() error {
	if c.settings.allowsCephx() || c.settings.usesTLS() || c.isGiven("auth_service_required") {
		return nil
	}
	for _, e := range c.entries {
		if optionName(e.Key) != "keyring" || c.scope.rank(e.Section) != notOurs || isEntitySection(e.Section) {
			continue
		}
		if info, err := os.Stat(e.Value); err != nil || !info.Mode().IsRegular() {
			continue
		}
		if keyring, err := cephx.LoadKeyring(e.Value); err == nil && len(keyring.Entities()) > 0 {
			return fmt.Errorf("%s: keyring is in the section %.80q, which applies to nobody, so there would be no authentication; "+
				"move it to global, or if it is another program's, set auth_service_required to none", place(c.path, e), e.Section)
		}
	}
	return nil
}
