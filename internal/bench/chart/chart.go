// Package chart draws benchmark results with gonum/plot: size sweeps, bar rankings and
// mesh matrices. Each function lays its panels out in one file, as SVG or PNG
// according to the file's extension.
package chart

import (
	"bytes"
	"fmt"
	"image/color"
	"os"
	"path/filepath"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"
	"gonum.org/v1/plot/vg/vgsvg"
)

const panelWidth, panelHeight = 5.2 * vg.Inch, 3.8 * vg.Inch

// CheckPath says whether a chart could be saved under this name, as far as the name shows.
func CheckPath(path string) error {
	if ext := strings.ToLower(filepath.Ext(path)); ext != ".svg" && ext != ".png" {
		return fmt.Errorf("%q must end in .svg or .png", path)
	}
	return nil
}

// save writes the panels to one file, in rows of the given length.
func save(path string, panels []*plot.Plot, columns int) error {
	return saveSized(path, panels, columns, vg.Point{X: panelWidth, Y: panelHeight})
}

func saveSized(path string, panels []*plot.Plot, columns int, size vg.Point) error {
	if err := CheckPath(path); err != nil {
		return err
	}
	if len(panels) == 0 {
		return fmt.Errorf("%s: there is nothing to plot", path)
	}
	columns = min(columns, len(panels))
	rows := (len(panels) + columns - 1) / columns
	width, height := size.X*vg.Length(columns), size.Y*vg.Length(rows)
	var canvas vg.CanvasWriterTo = vgsvg.New(width, height)
	if strings.EqualFold(filepath.Ext(path), ".png") {
		canvas = vgimg.PngCanvas{Canvas: vgimg.NewWith(vgimg.UseWH(width, height), vgimg.UseDPI(120))}
	}
	page := draw.New(canvas)
	page.SetColor(color.White) // a viewer's own background may be dark
	page.Fill(page.Path())
	const gap = 14
	tiles := draw.Tiles{Rows: rows, Cols: columns, PadX: 2 * gap, PadY: gap, PadTop: gap, PadBottom: gap, PadLeft: gap, PadRight: gap}
	for i, panel := range panels {
		panel.Draw(tiles.At(page, i%columns, i/columns))
	}
	var file bytes.Buffer
	if _, err := canvas.WriteTo(&file); err != nil {
		return err
	}
	return os.WriteFile(path, withCommonFonts(file.Bytes()), 0o666)
}

// withCommonFonts names fonts of the same widths, for an SVG's viewer that lacks the one that the text was laid out in.
func withCommonFonts(file []byte) []byte {
	const style = `style="font-family:Liberation Sans`
	return bytes.ReplaceAll(file, []byte(style), []byte(style+",Arial,Helvetica,sans-serif"))
}

func newPanel(title string) *plot.Plot {
	p := plot.New()
	p.Title.Text, p.Title.Padding = title, 6
	for _, style := range []*draw.TextStyle{
		&p.Title.TextStyle, &p.Legend.TextStyle,
		&p.X.Label.TextStyle, &p.X.Tick.Label, &p.Y.Label.TextStyle, &p.Y.Tick.Label,
	} {
		style.Font.Variant = "Sans"
	}
	p.Legend.TextStyle.Font.Size = 10
	return p
}

// shade returns one of Okabe and Ito's colours, which colour-blind readers can tell apart.
func shade(i int) color.Color {
	palette := [...]color.RGBA{
		{0x00, 0x72, 0xb2, 0xff}, {0xd5, 0x5e, 0x00, 0xff}, {0x00, 0x9e, 0x73, 0xff}, {0xcc, 0x79, 0xa7, 0xff},
		{0xe6, 0x9f, 0x00, 0xff}, {0x56, 0xb4, 0xe9, 0xff}, {0x00, 0x00, 0x00, 0xff},
	}
	return palette[i%len(palette)]
}
