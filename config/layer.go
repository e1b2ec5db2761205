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

// readFile returns every key that a file gives entity, other programs' too.
func readFile(path string, entity denc.Entity, names vocabulary) (layer, error) {
	if path == "" {
		return layer{}, nil
	}
	entries, err := conffile.Read(path)
	if err != nil {
		return nil, err
	}
	sections := newScope(entity, entries)
	l, ranks := layer{}, map[string]int{}
	var errs []error
	for _, e := range entries {
		name, where := optionName(e.Key), path
		if e.Line > 0 {
			where = fmt.Sprintf("%s:%d", path, e.Line)
		}
		var problem error
		if rank := sections.rank(e.Section); rank == notOurs {
			problem = checkStray(e.Section, name, names)
		} else if problem = checkKey(e, name, names); problem == nil && rank >= ranks[name] {
			// Only ceph.conf has an order, in which the last wins.
			if earlier, twice := l[name]; twice && rank == ranks[name] && e.Line == 0 && earlier.text != e.Value && names.has(name) {
				problem = fmt.Errorf("%s is given twice, as %.80q and %.80q", name, earlier.text, e.Value)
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
