// Package chart draws the bar charts of the docs as SVG.
package chart

import (
	"bytes"
	"fmt"
	"html"
)

// A Chart is a list of rows, with panels of horizontal bars side by side.
type Chart struct {
	Title  string
	Series []string // each row has one bar per series in every panel; at most four
	Panels []Panel
	Rows   []Row
}

// A Panel is one measure, on its own linear scale from zero.
type Panel struct {
	Title  string
	Format func(float64) string // the text beside a bar
}

// A Row is one of the things compared.
type Row struct {
	Label     string
	Highlight bool
	Values    [][]float64 // by panel, then series; none negative
}

// Sizes, in pixels.
const (
	margin     = 16
	labelWidth = 190
	panelWidth = 170
	valueWidth = 66 // the part of a panel that is kept for the longest bar's text
	barHeight  = 13
	rowGap     = 10
	header     = 86
	letter     = 7 // an average one's width
)

// Okabe and Ito's colours, which colour-blind readers can tell apart.
var colours = [...]string{"#0072b2", "#e69f00", "#009e73", "#cc79a7"}

// SVG draws the chart. It has its own background, so it reads the same on light and dark pages.
func (c Chart) SVG() []byte {
	rowHeight := len(c.Series)*barHeight + rowGap
	width, height := 2*margin+labelWidth+len(c.Panels)*panelWidth, header+len(c.Rows)*rowHeight+margin
	var svg canvas
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" role="img" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d"`+
		` font-family="Helvetica, Arial, sans-serif" fill="#1f2328">`+"\n<title>%s</title>\n", width, height, html.EscapeString(c.Title))
	svg.rect(0, 0, width, height, "#ffffff")
	svg.text(margin, 28, 16, true, c.Title)
	x := margin
	for s, name := range c.Series {
		svg.rect(x, 41, 11, 11, colours[s])
		svg.text(x+16, 51, 12, false, name)
		x += 32 + letter*len(name)
	}
	for r, row := range c.Rows {
		y := header + r*rowHeight
		if row.Highlight {
			svg.rect(margin/2, y+1, width-margin, rowHeight-2, "#eaf1f8")
		}
		svg.text(margin, y+rowHeight/2+4, 13, row.Highlight, row.Label)
	}
	for p := range c.Panels {
		c.drawPanel(&svg, p, rowHeight)
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}

func (c Chart) drawPanel(svg *canvas, p, rowHeight int) {
	x := margin + labelWidth + p*panelWidth
	svg.text(x, header-8, 13, true, c.Panels[p].Title)
	svg.rect(x-1, header, 1, len(c.Rows)*rowHeight, "#8c959f")
	var longest float64
	for _, row := range c.Rows {
		for _, value := range row.Values[p] {
			longest = max(longest, value)
		}
	}
	for r, row := range c.Rows {
		for s, value := range row.Values[p] {
			y, length := header+r*rowHeight+rowGap/2+s*barHeight, 0
			if value > 0 { // however small, it must not look like zero
				length = max(1, int(value/longest*(panelWidth-valueWidth)))
				svg.rect(x, y+1, length, barHeight-2, colours[s])
			}
			svg.text(x+length+4, y+barHeight-2, 11, false, c.Panels[p].Format(value))
		}
	}
}

type canvas struct{ bytes.Buffer }

func (c *canvas) rect(x, y, width, height int, colour string) {
	fmt.Fprintf(c, `<rect x="%d" y="%d" width="%d" height="%d" fill="%s"/>`+"\n", x, y, width, height, colour)
}

func (c *canvas) text(x, y, size int, bold bool, text string) {
	weight := ""
	if bold {
		weight = ` font-weight="bold"`
	}
	fmt.Fprintf(c, `<text x="%d" y="%d" font-size="%d"%s>%s</text>`+"\n", x, y, size, weight, html.EscapeString(text))
}
