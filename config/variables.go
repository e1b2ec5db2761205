package config

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/asyncmsgr/msgr/internal/denc"
)

// variables gives the meaning of each $name in a text.
type variables map[string]string

// newVariables has Ceph's metavariables, and the keys of a file.
func newVariables(entity denc.Entity, path string, keys layer) variables {
	v := variables{"run_dir": "/var/run/ceph"}
	for name, a := range keys {
		v[name] = a.text
	}
	v["cluster"] = "ceph"
	if cluster, ok := strings.CutSuffix(filepath.Base(path), ".conf"); ok {
		v["cluster"] = cluster
	}
	host, _ := os.Hostname() // without one, $host is empty
	host, _, _ = strings.Cut(host, ".")
	v["host"] = cmp.Or(v["host"], host)
	v["name"], v["type"], v["id"], v["num"] = entity.String(), denc.TypeName(entity.Type), entity.ID, entity.ID
	v["home"], v["pid"] = os.Getenv("HOME"), strconv.Itoa(os.Getpid())
	v["cctid"] = strconv.Itoa(int(rand.Int32())) // tells apart the Configs of one process
	return v
}

var variable = regexp.MustCompile(`\$[a-z_]+|\$\{[a-z_]+\}`)

// expand leaves a $name that means nothing as it is, as Ceph does.
func (v variables) expand(text string) (string, error) {
	const mostUses, mostBytes = 1000, 4 << 20
	uses, bytes := 0, 0
	var replace func(string) string
	replace = func(reference string) string {
		meaning, known := v[strings.Trim(reference, "${}")]
		if !known {
			return reference
		}
		if uses, bytes = uses+1, bytes+len(meaning); uses > mostUses || bytes > mostBytes {
			return ""
		}
		return variable.ReplaceAllStringFunc(meaning, replace)
	}
	text = variable.ReplaceAllStringFunc(text, replace)
	if uses > mostUses || bytes > mostBytes {
		return "", errors.New("its $variables do not come to an end; does one refer to itself?")
	}
	return text, nil
}
