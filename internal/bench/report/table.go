package report

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// A Table is rows of text under titles.
type Table struct {
	rows   [][]string // the titles first
	isText []bool
}

// NewTable sets a column left if its title begins with '<', and else right, as numbers are.
func NewTable(titles ...string) *Table {
	t := &Table{rows: [][]string{nil}}
	for _, title := range titles {
		title, isText := strings.CutPrefix(title, "<")
		t.rows[0], t.isText = append(t.rows[0], title), append(t.isText, isText)
	}
	return t
}

// Add appends a row. Cells that are left out are empty.
func (t *Table) Add(cells ...string) {
	row := make([]string, len(t.isText))
	for i, cell := range cells {
		row[i] = Printable(cell)
	}
	t.rows = append(t.rows, row)
}

// String lays the table out for a terminal.
func (t *Table) String() string {
	const widest = 100 // one long cell must not pad every row
	widths := make([]int, len(t.isText))
	for _, row := range t.rows {
		for i, cell := range row {
			widths[i] = max(widths[i], min(widest, utf8.RuneCountInString(cell)))
		}
	}
	var out strings.Builder
	for _, row := range t.rows {
		var line strings.Builder
		for i, cell := range row {
			padding := strings.Repeat(" ", max(0, widths[i]-utf8.RuneCountInString(cell)))
			switch {
			case widths[i] == 0:
			case t.isText[i]:
				line.WriteString(cell + padding + "  ")
			default:
				line.WriteString(padding + cell + "  ")
			}
		}
		out.WriteString(strings.TrimRight(line.String(), " ") + "\n")
	}
	return out.String()
}

// Markdown lays the table out for a document.
func (t *Table) Markdown() string {
	var out strings.Builder
	for n, row := range t.rows {
		for _, cell := range row {
			out.WriteString("| " + strings.ReplaceAll(cell, "|", `\|`) + " ")
		}
		out.WriteString("|\n")
		if n > 0 {
			continue
		}
		for _, isText := range t.isText {
			if isText {
				out.WriteString("|---")
			} else {
				out.WriteString("|--:")
			}
		}
		out.WriteString("|\n")
	}
	return out.String()
}

// Printable replaces the characters that a terminal would obey and not show.
func Printable(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return unicode.ReplacementChar
	}, s)
}
