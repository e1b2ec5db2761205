// Package conffile parses a ceph.conf, YAML, TOML or JSON file into a flat list of
// keys and their text. Nested maps become dotted section names. It does not interpret
// keys or values, so that package config can apply the same rules to every format.
package conffile

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize is the most bytes in a file.
const MaxSize = 1 << 20

// An Entry is one key of a file.
type Entry struct {
	Section string // "" at the top; nested names have dots between
	Key     string // as it is written
	Value   string // the items of a list have ", " between
	Line    int    // 0 except in a ceph.conf
	Branch  bool   // whether it has keys under it, in place of a Value
}

// Read reads a file in the format that its name ends in, by default ceph.conf's.
func Read(path string) ([]Entry, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	raw, err := io.ReadAll(io.LimitReader(f, MaxSize+1))
	if err != nil {
		return nil, err
	}
	if len(raw) > MaxSize {
		return nil, fmt.Errorf("%s is larger than 1 MiB, the limit for a configuration file", path)
	}
	entries, err := parse(raw, strings.ToLower(filepath.Ext(path)))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return entries, nil
}

func parse(raw []byte, extension string) ([]Entry, error) {
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	if err != nil {
		return nil, err
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(decoded))
	switch extension {
	case ".yaml", ".yml":
		return parseTree(text, decodeYAML)
	case ".toml":
		return parseTree(text, decodeTOML)
	case ".json":
		return parseTree(text, decodeJSON)
	}
	return parseCeph(text)
}
