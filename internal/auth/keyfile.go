package auth

import (
	"errors"
	"fmt"
	"strings"
)

// The settings of a keyring file that hold keys.
const (
	SettingKey     = "key"
	SettingPending = "pending key"
)

// A Line is one line of a keyring file.
type Line struct {
	Section string
	Setting string  // in lower case, with spaces between its words; "" for a heading, a comment or a blank
	text    *string // fmt follows no pointer to a string
}

// KeyLine returns the line that gives an entity a key.
func KeyLine(entity, setting string, key Key) Line {
	return Line{entity, setting, new("\t" + setting + " = " + key.Base64() + "\n")}
}

// HeadingLine returns the line that begins an entity's section.
func HeadingLine(entity string) Line { return Line{entity, "", new("[" + entity + "]\n")} }

// Text returns the line as it is in the file.
func (l Line) Text() string { return *l.text }

// Value returns what a setting is set to.
func (l Line) Value() string {
	_, value, _ := strings.Cut(bare(*l.text), "=")
	return strings.Trim(value, " \t\"'")
}

func bare(line string) string {
	if comment := strings.IndexAny(line, "#;"); comment >= 0 {
		line = line[:comment]
	}
	return strings.TrimSpace(strings.TrimPrefix(line, "\ufeff"))
}

// ScanKeyring splits a keyring file into lines. It uses no INI library,
// because those quote a bad line, and so a key, in their errors.
func ScanKeyring(text string) (lines []Line, err error) {
	section := ""
	for whole := range strings.Lines(text) {
		line, setting := bare(whole), ""
		name, value, _ := strings.Cut(line, "=")
		switch {
		case line == "":
		case line[0] == '[' && line[len(line)-1] == ']':
			section = strings.TrimSpace(line[1 : len(line)-1])
		case section == "" || strings.Trim(value, "=") == "": // a bare key ends in "=" too
			return nil, fmt.Errorf("line %d: %w", len(lines)+1, errNoKeyringLine)
		default:
			setting = strings.Join(strings.Fields(strings.ReplaceAll(strings.ToLower(name), "_", " ")), " ")
		}
		lines = append(lines, Line{section, setting, &whole})
	}
	return lines, nil
}

var errNoKeyringLine = errors.New(`expected "[TYPE.ID]", and under it "key = BASE64"`)
