package chart

import (
	"fmt"
	"image/color"
	"math"
	"slices"
	"strconv"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/asyncmsgr/msgr/internal/bench/mesh"
)

// mostLabels is how many rows have room for their names, and their cells for figures.
const mostLabels = 32

// Mesh plots each figure of r as a matrix, with senders as rows. Each rail gets a row of matrices.
func Mesh(path string, r *mesh.Report) error {
	var panels []*plot.Plot
	for _, part := range append([]*mesh.Report{r}, r.Rails...) {
		trip, rate, loss := part.Metrics()
		panels = append(panels, matrixPanel(part, trip), matrixPanel(part, rate))
		if slices.ContainsFunc(r.Pairs, func(p mesh.Pair) bool { return p.Provider == "tcp" }) {
			panels = append(panels, matrixPanel(part, loss))
		}
	}
	cells := vg.Length(max(8, min(len(r.Hosts), mostLabels)))
	return saveSized(path, panels, len(panels)/(1+len(r.Rails)), vg.Point{X: 190 + 26*cells, Y: 100 + 20*cells})
}

func matrixPanel(r *mesh.Report, m mesh.Metric) *plot.Plot {
	p, n := newPanel(m.Title), len(r.Hosts)
	var columns, rows plot.ConstantTicks
	for i := 0; i < n; i += (n + mostLabels - 1) / mostLabels {
		columns = append(columns, plot.Tick{Value: float64(i) + 0.5, Label: strconv.Itoa(i + 1)})
		rows = append(rows, plot.Tick{Value: float64(n-i) - 0.5, Label: fmt.Sprintf("%.24s  %d", r.Hosts[i], i+1)})
	}
	p.X.Label.Text, p.X.Tick.Marker = "to (orange stands out, red fails)", columns
	p.Y.Label.Text, p.Y.Tick.Marker = "from", rows
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		axis.Min, axis.Max, axis.Width, axis.Tick.Length, axis.Tick.Width = 0, float64(n), 0, 0, 0
	}
	p.Add(matrix{r, m})
	return p
}

// A matrix is a plot.Plotter.
type matrix struct {
	report *mesh.Report
	metric mesh.Metric
}

func (m matrix) Plot(c draw.Canvas, p *plot.Plot) {
	x, y := p.Transforms(&c)
	style := p.X.Tick.Label
	style.Font.Size, style.XAlign, style.YAlign = 8, draw.XCenter, draw.YCenter
	n, largest := len(m.report.Hosts), math.SmallestNonzeroFloat64
	for _, pair := range m.report.Pairs {
		if !m.metric.Bad(pair) {
			largest = max(largest, m.metric.Of(pair))
		}
	}
	for from := range n {
		for to := range n {
			if from == to {
				continue
			}
			pair := *m.report.Pair(from, to)
			cell := vg.Rectangle{
				Min: vg.Point{X: x(float64(to) + 0.03), Y: y(float64(n-from) - 0.97)},
				Max: vg.Point{X: x(float64(to) + 0.97), Y: y(float64(n-from) - 0.03)},
			}
			c.SetColor(m.fill(pair, largest))
			c.Fill(cell.Path())
			if n <= mostLabels {
				c.FillText(style, cell.Min.Add(cell.Size().Scale(0.5)), m.metric.Cell(pair))
			}
		}
	}
}

// fill gives ordinary pairs a blue that deepens with their figure.
func (m matrix) fill(pair mesh.Pair, largest float64) color.Color {
	const orange = 4
	switch {
	case !pair.OK:
		return color.RGBA{R: 0xe0, G: 0x44, B: 0x44, A: 0xff}
	case m.metric.Bad(pair):
		return shade(orange)
	}
	depth := m.metric.Of(pair) / largest
	return color.RGBA{R: uint8(235 - 150*depth), G: uint8(243 - 63*depth), B: uint8(250 - 17*depth), A: 0xff}
}
