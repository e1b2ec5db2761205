package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"charm.land/lipgloss/v2"
)

const (
	// Numbers get this much room at once, so that columns do not jump as they change.
	numberWidth = 5
	// Text that does not fit is cut, but never to less than this.
	leastTextWidth = 8
)

// A table has columns of numbers, set right, and of text, set left and cut to fit.
type table struct {
	titles []string
	isText []bool
	rows   []row
}

type row struct {
	cells  []string
	alarm  bool
	weight float64 // for sorting
}

// newTable takes a title that begins with '<' for that of a text column.
func newTable(titles ...string) table {
	var t table
	for _, title := range titles {
		title, isText := strings.CutPrefix(title, "<")
		t.titles, t.isText = append(t.titles, title), append(t.isText, isText)
	}
	return t
}

func (t *table) add(alarm bool, cells ...string) {
	for i, cell := range cells {
		cells[i] = printable(cell)
	}
	t.rows = append(t.rows, row{cells: cells, alarm: alarm})
}

func (t *table) weighLast(weight float64) { t.rows[len(t.rows)-1].weight = weight }

func (t table) heaviestFirst() table {
	slices.SortStableFunc(t.rows, func(a, b row) int { return cmp.Compare(b.weight, a.weight) })
	return t
}

// layOut stacks the tables that have rows. If they are too tall together, the
// longest lose rows, and at last the final ones go.
func layOut(tables []table, width, height int, styled bool) string {
	tables = slices.DeleteFunc(tables, func(t table) bool { return len(t.rows) == 0 })
	const frame, leastRows = 2, 2 // a blank line and the titles; one row and the count of the rest
	tables = tables[:min(len(tables), max((height+1)/(frame+leastRows), 1))]

	shown, room := make([]int, len(tables)), height-(frame*len(tables)-1)
	for grew := true; grew; {
		grew = false
		for i, t := range tables {
			if room > 0 && shown[i] < len(t.rows) {
				shown[i], room, grew = shown[i]+1, room-1, true
			}
		}
	}
	var parts []string
	for i, t := range tables {
		parts = append(parts, t.render(width, shown[i], styled))
	}
	return strings.Join(parts, "\n\n")
}

// render gives the titles and at most limit more lines.
func (t table) render(width, limit int, styled bool) string {
	rows := t.rows
	if len(rows) > limit {
		rows = rows[:max(limit-1, 0)]
	}
	widths, gap := t.columnWidths(rows, width)
	line := func(cells []string, style lipgloss.Style) string {
		padded := make([]string, len(cells))
		for i, cell := range cells {
			cell = cut(cell, widths[i])
			padding := strings.Repeat(" ", widths[i]-lipgloss.Width(cell))
			if padded[i] = padding + cell; t.isText[i] {
				padded[i] = cell + padding
			}
		}
		text := cut(strings.TrimRight(strings.Join(padded, strings.Repeat(" ", gap)), " "), width)
		if styled {
			return style.Render(text)
		}
		return text
	}
	lines := []string{line(t.titles, lipgloss.NewStyle().Reverse(true).Width(width))}
	for _, r := range rows {
		style := lipgloss.NewStyle()
		if r.alarm {
			style = style.Foreground(lipgloss.Red)
		}
		lines = append(lines, line(r.cells, style))
	}
	if more := len(t.rows) - len(rows); more > 0 && limit > 0 {
		lines = append(lines, cut(fmt.Sprintf("   and %d more", more), width))
	}
	return strings.Join(lines, "\n")
}

// columnWidths first narrows the gaps, then the widest text.
func (t table) columnWidths(rows []row, width int) (widths []int, gap int) {
	total := 0
	for i, title := range t.titles {
		w := lipgloss.Width(title)
		if i > 0 && !t.isText[i] {
			w = max(w, numberWidth)
		}
		for _, r := range rows {
			w = max(w, min(lipgloss.Width(r.cells[i]), width))
		}
		widths, total = append(widths, w), total+w
	}
	gaps := len(widths) - 1
	if total+2*gaps <= width {
		return widths, 2
	}
	for ; total+gaps > width; total-- {
		widest := -1
		for i, w := range widths {
			if t.isText[i] && w > leastTextWidth && (widest < 0 || w > widths[widest]) {
				widest = i
			}
		}
		if widest < 0 {
			break
		}
		widths[widest]--
	}
	return widths, 1
}

// cut takes the middle out of s, as paths and addresses differ most at their ends.
func cut(s string, width int) string {
	if lipgloss.Width(s) <= width {
		return s
	}
	if width < 1 {
		return ""
	}
	runes := []rune(s)
	for keep := min(width, len(runes)) - 1; ; keep-- {
		if s = string(runes[:keep/2]) + "…" + string(runes[len(runes)-(keep+1)/2:]); lipgloss.Width(s) <= width {
			return s
		}
	}
}
