package compare

import (
	"fmt"
	"math"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/throughline/throughline/integration/chart"
)

var modes = [...]string{"No crashes", "With a crashing writer"}

// A report has each contender's results, by mode.
type report [][len(modes)]result

var columns = [measures]chart.Panel{
	reads:        {Title: "Reads", Format: count},
	staleReads:   {Title: "Stale reads", Format: count},
	longestStale: {Title: "Longest staleness", Format: duration},
	throughput:   {Title: "Operations/s", Format: count},
	readP99:      {Title: "Read p99", Format: duration},
	writeP99:     {Title: "Write p99", Format: duration},
	failures:     {Title: "Failed", Format: count},
}

func count(n float64) string { return humanize.Comma(int64(math.Round(n))) }

func duration(ms float64) string {
	switch {
	case ms == 0:
		return "0"
	case ms < 10:
		return fmt.Sprintf("%.2g ms", ms)
	}
	return count(ms) + " ms"
}

func (r report) markdown() string {
	var text strings.Builder
	for mode, title := range modes {
		fmt.Fprintf(&text, "| %s |", title)
		for _, column := range columns {
			fmt.Fprintf(&text, " %s |", column.Title)
		}
		fmt.Fprintf(&text, "\n|---|%s\n", strings.Repeat("--:|", len(columns)))
		for i, c := range contenders {
			name := c.name
			if c.ours {
				name = "**" + name + "**"
			}
			fmt.Fprintf(&text, "| %s |", name)
			for m, column := range columns {
				fmt.Fprintf(&text, " %s |", column.Format(r[i][mode][m]))
			}
			text.WriteString("\n")
		}
		text.WriteString("\n")
	}
	return text.String()
}

func (r report) chart() chart.Chart {
	c := chart.Chart{Title: "Throughline and hand-written caching, on one workload", Series: modes[:]}
	for _, contender := range contenders {
		c.Rows = append(c.Rows, chart.Row{Label: contender.name, Highlight: contender.ours})
	}
	for _, m := range []measure{staleReads, longestStale, throughput, writeP99} {
		c.Panels = append(c.Panels, columns[m])
		for i, results := range r {
			c.Rows[i].Values = append(c.Rows[i].Values, []float64{results[0][m], results[1][m]})
		}
	}
	return c
}
