package chart

import (
	"cmp"
	"fmt"
	"image/color"
	"maps"
	"math"
	"slices"
	"strconv"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"

	"github.com/asyncmsgr/msgr/internal/bench/load"
	"github.com/asyncmsgr/msgr/internal/bench/report"
)

// Sweep plots latency and throughput against size, with a line for each depth.
// Points are medians, and bars span the rounds.
func Sweep(path string, results []load.Result) error {
	groups := report.Groups(results)
	slices.SortStableFunc(groups, func(a, b report.Group) int { return cmp.Compare(a.Size, b.Size) })
	var panels []*plot.Plot
	for _, view := range []struct {
		title     string
		metric    report.Metric
		legendTop bool
	}{
		{"Median round trip", report.P50, true},
		{"99th percentile round trip", report.P99, true},
		{"Message rate", report.Rate, false},
		{"Payload throughput", report.Throughput, true},
	} {
		byDepth := linesOf(groups, view.metric)
		if len(byDepth) == 0 {
			continue
		}
		p := newPanel(view.title + ", " + report.Printable(groups[0].Transport()))
		p.X.Label.Text, p.Y.Label.Text = "payload bytes", view.metric.Name
		p.Legend.Top, p.Legend.Left = view.legendTop, true
		if err := drawLines(p, byDepth); err != nil {
			return err
		}
		scaleAxes(p, groups)
		panels = append(panels, p)
	}
	return save(path, panels, 2)
}

type line struct {
	plotter.XYs
	plotter.YErrors
}

// position gives size 0 a place on a logarithmic axis.
func position(size int) float64 { return max(float64(size), 0.25) }

func linesOf(groups []report.Group, m report.Metric) map[int]line {
	byDepth := map[int]line{}
	for _, g := range groups {
		s := m.Sample(g.Rounds)
		if slices.Min(s) <= 0 {
			continue
		}
		l, median := byDepth[g.Depth], s.Median()
		l.XYs = append(l.XYs, plotter.XY{X: position(g.Size), Y: median})
		l.YErrors = append(l.YErrors, struct{ Low, High float64 }{median - slices.Min(s), slices.Max(s) - median})
		byDepth[g.Depth] = l
	}
	return byDepth
}

func drawLines(p *plot.Plot, byDepth map[int]line) error {
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = color.Gray{0xe4}, color.Gray{0xe4}
	p.Add(grid)
	for i, depth := range slices.Sorted(maps.Keys(byDepth)) {
		curve, points, err := plotter.NewLinePoints(byDepth[depth])
		if err != nil {
			return err
		}
		bars, err := plotter.NewYErrorBars(byDepth[depth])
		if err != nil {
			return err
		}
		curve.Color, points.Color, bars.Color = shade(i), shade(i), shade(i)
		curve.Width, points.Shape = 1.5, plotutil.Shape(i)
		p.Add(curve, points, bars)
		p.Legend.Add(fmt.Sprintf("depth %d", depth), curve, points)
	}
	return nil
}

func scaleAxes(p *plot.Plot, groups []report.Group) {
	p.X.Scale, p.Y.Scale = plot.LogScale{}, plot.LogScale{}
	p.X.Min, p.X.Max = p.X.Min/1.5, p.X.Max*1.5
	p.Y.Min, p.Y.Max = p.Y.Min/2, p.Y.Max*2 // room for the legend, and for two ticks at least

	const mostLabels = 12
	var sizes plot.ConstantTicks
	leastStep, last := math.Pow(p.X.Max/p.X.Min, 1.0/mostLabels), 0.0
	for _, g := range groups {
		if x := position(g.Size); x >= last*leastStep && x >= p.X.Min {
			sizes, last = append(sizes, plot.Tick{Value: x, Label: load.FormatSize(g.Size)}), x
		}
	}
	p.X.Tick.Marker, p.Y.Tick.Marker = sizes, plot.TickerFunc(roundTicks)
}

// roundTicks marks the powers of ten and, on a short axis, twice and five times those.
func roundTicks(low, high float64) []plot.Tick {
	steps := []float64{1, 2, 5}
	if high/low > 2000 {
		steps = steps[:1]
	}
	var ticks []plot.Tick
	for exponent := int(math.Floor(math.Log10(low))); math.Pow10(exponent) <= high; exponent++ {
		for _, step := range steps {
			if v := step * math.Pow10(exponent); v >= low && v <= high {
				ticks = append(ticks, plot.Tick{Value: v, Label: strconv.FormatFloat(v, 'f', max(0, -exponent), 64)})
			}
		}
	}
	return ticks
}
