package conffile

import (
	"errors"
	"fmt"
	"strings"
)

// parseCeph follows Ceph's grammar, whose quotes, escapes and continued lines
// differ from those of the INI libraries.
func parseCeph(text string) ([]Entry, error) {
	var entries []Entry
	var section string
	for number := 1; text != ""; {
		var line string
		var lines int
		line, text, lines = cutLine(text)
		line = strings.TrimSpace(line)
		var err error
		switch {
		case isBlank(line):
		case line[0] == '[':
			section, err = parseHeading(line)
		default:
			e := Entry{Section: section, Line: number}
			e.Key, e.Value, err = parseAssignment(line)
			entries = append(entries, e)
		}
		if err != nil {
			// The line is not quoted: it may hold a key.
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
		number += lines
	}
	return entries, nil
}

// cutLine joins the lines that end in a backslash, unless it is in a comment.
func cutLine(text string) (line, rest string, lines int) {
	var joined strings.Builder
	for continued := true; continued; lines++ {
		line, text, _ = strings.Cut(text, "\n")
		continued = false
		for i := 0; i < len(line) && !isCommentMark(line[i]); i++ {
			if line[i] == '\\' {
				i++
				continued = i == len(line)
			}
		}
		if continued {
			line = line[:len(line)-1]
		}
		joined.WriteString(line)
	}
	return joined.String(), text, lines
}

func isCommentMark(c byte) bool { return c == '#' || c == ';' }

func isBlank(s string) bool {
	s = strings.TrimSpace(s)
	return s == "" || isCommentMark(s[0])
}

func parseHeading(line string) (string, error) {
	name, rest, closed := strings.Cut(line[1:], "]")
	if name = strings.TrimSpace(name); !closed || name == "" || !isBlank(rest) {
		return "", errors.New("a section begins with [NAME] on a line of its own")
	}
	return name, nil
}

func parseAssignment(line string) (key, value string, err error) {
	key, value, found := strings.Cut(line, "=")
	if key = strings.TrimSpace(key); !found || key == "" || strings.ContainsAny(key, "#;\x00") {
		return "", "", errors.New("expected KEY = VALUE or [SECTION]; the name of a file that is not a ceph.conf must end in .yaml, .toml or .json")
	}
	value = strings.TrimSpace(value)
	if value == "" || value[0] != '"' && value[0] != '\'' {
		value, _ = unescapeUntil(value, "#;")
		return key, strings.TrimSpace(value), nil
	}
	value, rest := unescapeUntil(value[1:], value[:1])
	if rest == "" || !isBlank(rest[1:]) {
		return "", "", fmt.Errorf("the value of %.80q begins with a quote, and must end with one", key)
	}
	return key, strings.TrimSpace(value), nil
}

// unescapeUntil reads up to the first of stops that has no backslash before it.
func unescapeUntil(s, stops string) (text, rest string) {
	var b strings.Builder
	for ; s != "" && strings.IndexByte(stops, s[0]) < 0; s = s[1:] {
		if s[0] == '\\' && len(s) > 1 {
			s = s[1:]
		}
		b.WriteByte(s[0])
	}
	return b.String(), s
}
