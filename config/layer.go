package config

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/asyncmsgr/msgr/config/internal/conffile"
	"github.com/asyncmsgr/msgr/internal/denc"
)

// An assignment is the text that a source gives an option.
type assignment struct {
	text  string
	where string // for errors: "ceph.conf:12", "MSGR_MS_TYPE"
}

// A layer is all that one source says, by option.
type layer map[string]assignment

// readPairs reads KEY=VALUE pairs, every one of which must be ours.
func readPairs(pairs []string, where string, names vocabulary) (layer, error) {
	l := layer{}
	var errs []error
	for _, pair := range pairs {
		key, text, paired := strings.Cut(pair, "=")
		switch name := optionName(key); {
		case !paired:
			errs = append(errs, fmt.Errorf("%s: %.80q is not KEY=VALUE", where, pair))
		case !names.has(name):
			errs = append(errs, fmt.Errorf("%s: %w", where, names.unknown(name)))
		default:
			l[name] = assignment{strings.TrimSpace(text), where}
		}
	}
	return l, errors.Join(errs...)
}

const envPrefix = "MSGR_"

// readEnvironment takes an empty variable for one that is not set.
func readEnvironment(names vocabulary) (layer, error) {
	l := layer{}
	var errs []error
	for _, pair := range os.Environ() {
		variable, text, _ := strings.Cut(pair, "=")
		key, prefixed := strings.CutPrefix(variable, envPrefix)
		switch name := optionName(key); {
		case !prefixed || text == "":
		case names.has(name):
			l[name] = assignment{strings.TrimSpace(text), variable}
		case strings.HasPrefix(name, "ms_") || names.misspells(name):
			errs = append(errs, fmt.Errorf("%s: %w", variable, names.unknown(name)))
		}
	}
	return l, errors.Join(errs...)
}

// readFile returns every key that the file gives our entity, other programs' too.
func (c *Config) readFile(entity denc.Entity) (_ layer, err error) {
	if c.path == "" {
		return layer{}, nil
	}
	if c.entries, err = conffile.Read(c.path); err != nil {
		return nil, err
	}
	c.scope = newScope(entity, c.entries)
	l, ranks, names := layer{}, map[string]int{}, c.names
	var errs []error
	for _, e := range c.entries {
		name, where := optionName(e.Key), place(c.path, e)
		if isOthersKey(name, e) {
			continue
		}
		var problem error
		if rank := c.scope.rank(e.Section); rank == notOurs {
			problem = checkStray(e, name, names)
		} else if problem = checkKey(e, name, names); problem == nil && rank >= ranks[name] {
			// Only ceph.conf has an order, in which the last wins.
			if earlier, twice := l[name]; twice && rank == ranks[name] && e.Line == 0 && earlier.text != e.Value && names.has(name) {
				problem = fmt.Errorf("%s is given twice, as %.80q and %.80q", name, shown(name, earlier.text), shown(name, e.Value))
			}
			l[name], ranks[name] = assignment{e.Value, where}, rank
		}
		if problem != nil {
			errs = append(errs, fmt.Errorf("%s: %w", where, problem))
		}
		if len(errs) == mostErrors {
			break
		}
	}
	for _, name := range names {
		if stronger := l[overriddenBy(name)]; overriddenBy(name) != "" && stronger.text != "" {
			l[name] = stronger
		}
	}
	return l, errors.Join(errs...)
}

const mostErrors = 10

func place(path string, e conffile.Entry) string {
	if e.Line > 0 {
		return fmt.Sprintf("%s:%d", path, e.Line)
	}
	return path
}

// isOthersKey reports whether an entry named key or keyfile seems to belong to another
// program. Both names are common.
func isOthersKey(name string, e conffile.Entry) bool {
	placed := !e.Branch && (isEntitySection(e.Section) || strings.EqualFold(e.Section, "global"))
	return (name == "key" || name == "keyfile" && !placed) && !asksForAuth(name, e)
}

// shown is an option's text as it may be printed.
func shown(option, text string) string {
	if option == "key" {
		return hide(text)
	}
	return text
}

func checkKey(e conffile.Entry, name string, names vocabulary) error {
	if names.has(name) && e.Branch {
		return fmt.Errorf("%s has keys under it; give it one value", name)
	} else if names.has(name) || e.Branch {
		return nil
	}
	// A ceph.conf may have ms_ keys of a release of Ceph that we do not know.
	if names.misspells(name) || e.Line == 0 && strings.HasPrefix(name, "ms_") && !isCephOnly(name) {
		return names.unknown(name)
	}
	return nil
}
