package chart

import (
	"image/color"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/asyncmsgr/msgr/internal/bench/report"
)

// A Ranking is one quantity, for several contenders.
type Ranking struct {
	Title string
	Bars  []Bar // from the top down
}

// A Bar is one contender's figure.
type Bar struct {
	Name      string
	Value     float64
	Highlight bool
}

// Bars plots each ranking that has bars as a panel.
func Bars(path string, rankings []Ranking) error {
	var panels []*plot.Plot
	for _, r := range rankings {
		if len(r.Bars) == 0 {
			continue
		}
		p, err := barPanel(r)
		if err != nil {
			return err
		}
		panels = append(panels, p)
	}
	return save(path, panels, 2)
}

func barPanel(r Ranking) (*plot.Plot, error) {
	p := newPanel(r.Title)
	var names []string
	var figures plotter.XYLabels
	for _, bar := range slices.Backward(r.Bars) {
		drawn, err := plotter.NewBarChart(plotter.Values{bar.Value}, 13)
		if err != nil {
			return nil, err
		}
		drawn.Horizontal, drawn.XMin, drawn.LineStyle.Width = true, float64(len(names)), 0
		drawn.Color = color.Gray{0xb0}
		if bar.Highlight {
			drawn.Color = shade(0)
		}
		p.Add(drawn)
		figures.XYs = append(figures.XYs, plotter.XY{X: bar.Value, Y: drawn.XMin})
		figures.Labels = append(figures.Labels, report.Number(bar.Value))
		names = append(names, bar.Name)
	}
	labels, err := plotter.NewLabels(figures)
	if err != nil {
		return nil, err
	}
	labels.Offset = vg.Point{X: 4}
	for i := range labels.TextStyle {
		labels.TextStyle[i].YAlign, labels.TextStyle[i].Font.Variant = draw.YCenter, "Sans"
	}
	p.Add(labels)
	p.NominalY(names...)
	p.HideX()
	return p, nil
}
