package chart

import (
	"encoding/xml"
	"fmt"
	"slices"
	"testing"
)

func TestBarsAreToScaleAndTextStaysText(t *testing.T) {
	c := Chart{Title: "a < b", Series: []string{"one"}, Panels: []Panel{{"x & y", func(v float64) string { return fmt.Sprint(v) }}}}
	for _, value := range []float64{1000, 500, 1, 0} {
		c.Rows = append(c.Rows, Row{Label: "<row>", Values: [][]float64{{value}}})
	}
	var svg struct {
		Texts []string `xml:"text"`
		Rects []struct {
			Width int    `xml:"width,attr"`
			Fill  string `xml:"fill,attr"`
		} `xml:"rect"`
	}
	if err := xml.Unmarshal(c.SVG(), &svg); err != nil {
		t.Fatal(err)
	}
	var widths []int
	for _, rect := range svg.Rects {
		if rect.Fill == colours[0] {
			widths = append(widths, rect.Width)
		}
	}
	const full = panelWidth - valueWidth
	if bars, want := widths[1:], []int{full, full / 2, 1}; !slices.Equal(bars, want) { // the first is the legend's
		t.Errorf("bars = %v, want %v", bars, want)
	}
	for _, want := range []string{"a < b", "x & y", "<row>", "500", "0"} {
		if !slices.Contains(svg.Texts, want) {
			t.Errorf("%q is missing from %q", want, svg.Texts)
		}
	}
}
