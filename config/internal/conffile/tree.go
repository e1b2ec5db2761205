package conffile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"go.yaml.in/yaml/v3"
)

// A tree is a YAML, TOML or JSON document.
type tree = map[string]any

// The decoders compare each key of a map with every other, and a section's name
// is repeated for all that is under it. These limits keep both cheap.
const (
	mostKeys       = 4096
	longestSection = 256
)

var errTooManyKeys = fmt.Errorf("it has more than %d keys", mostKeys)

func parseTree(text string, decode func(string) (tree, error)) ([]Entry, error) {
	if strings.TrimSpace(text) == "" {
		return nil, nil
	}
	t, err := decode(text)
	if err != nil {
		return nil, fmt.Errorf("%w%s", err, blameBlanks(text, decode))
	}
	return flatten(nil, "", t), nil
}

// blameBlanks returns a hint if text parses once its tabs or no-break spaces are
// replaced by spaces. The decoders' own errors do not mention them.
func blameBlanks(text string, decode func(string) (tree, error)) string {
	for _, blank := range []struct{ char, name string }{{"\u00a0", "no-break spaces (U+00A0)"}, {"\t", "tabs"}} {
		if !strings.Contains(text, blank.char) {
			continue
		}
		if _, err := decode(strings.ReplaceAll(text, blank.char, " ")); err == nil {
			return "; replace the file's " + blank.name + " with spaces"
		}
	}
	return ""
}

func flatten(entries []Entry, section string, t tree) []Entry {
	for _, key := range slices.Sorted(maps.Keys(t)) {
		// A branch is an entry too, so that an option with one is refused, not overlooked.
		entries = append(entries, Entry{Section: section, Key: key, Value: leafText(t[key])})
		if branch, ok := t[key].(tree); ok && len(section)+len(key) < longestSection {
			entries[len(entries)-1].Branch = true
			entries = flatten(entries, strings.TrimPrefix(section+"."+key, "."), branch)
		}
	}
	return entries
}

func leafText(leaf any) string {
	switch leaf := leaf.(type) {
	case nil, tree:
		return ""
	case float64:
		return strconv.FormatFloat(leaf, 'f', -1, 64)
	case []any:
		items := make([]string, len(leaf))
		for i, item := range leaf {
			items[i] = "(a nested list or map)"
			switch item.(type) {
			case tree, []any:
			default:
				items[i] = leafText(item)
			}
		}
		return strings.Join(items, ", ")
	}
	return strings.TrimSpace(fmt.Sprint(leaf))
}

func decodeJSON(text string) (t tree, err error) {
	err = json.Unmarshal([]byte(text), &t)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("line %d: not JSON: %w", 1+strings.Count(text[:syntax.Offset], "\n"), err)
	} else if err != nil {
		return nil, fmt.Errorf("expected a JSON object of options: %w", err)
	}
	return t, nil
}

func decodeTOML(text string) (t tree, err error) {
	if strings.Count(text, "=")+strings.Count(text, "[")+strings.Count(text, ".") > 4*mostKeys {
		return nil, errTooManyKeys
	}
	err = toml.Unmarshal([]byte(text), &t)
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := syntax.Position()
		return nil, fmt.Errorf("line %d: %w", line, err)
	}
	return t, err
}

func decodeYAML(text string) (t tree, err error) {
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return t, nil
		} else if err != nil {
			return nil, err
		}
		if err := keepText(&document); err != nil {
			return nil, err
		}
		var next tree
		if err := document.Decode(&next); err != nil {
			return nil, fmt.Errorf("expected lines of \"KEY: VALUE\": %w", err)
		}
		if t != nil && next != nil {
			return nil, fmt.Errorf("line %d: a second YAML document; put the options in one", document.Line)
		} else if next != nil {
			t = next
		}
	}
}

// keepText stops YAML from reading scalars its own way, in which 010 is 8.
func keepText(n *yaml.Node) error {
	if n.Kind == yaml.MappingNode && len(n.Content) > 2*mostKeys {
		return errTooManyKeys
	}
	if n.Kind == yaml.ScalarNode && n.Tag != "!!null" && n.Tag != "!!merge" {
		n.Tag = "!!str"
	}
	for _, child := range n.Content {
		if err := keepText(child); err != nil {
			return err
		}
	}
	return nil
}
