// Package bench measures Throughline against its peers; scripts/bench runs it.
package bench

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/throughline/throughline/integration/chart"
	"github.com/throughline/throughline/integration/harness"
)

var (
	rounds = flag.Int("rounds", 3, "how often each workload runs")
	only   = flag.String("only", "", "run only the workloads that match this regular expression")
	write  = flag.Bool("write", false, "rewrite the figures and the chart of docs/performance.md")
)

func TestMain(m *testing.M) { harness.Main(m) }

// A result is the samples of a workload's rounds.
type result struct {
	workload
	ours, peer []sample
}

func BenchmarkSpeed(b *testing.B) {
	wanted, err := regexp.Compile(*only)
	if err != nil || *rounds < 1 || *write && *only != "" {
		b.Fatal("-only takes a regular expression and does not go with -write; -rounds is at least 1")
	}
	r := newRig(b)
	var results []result
	for _, w := range r.workloads() {
		if wanted.MatchString(w.name) {
			fmt.Fprintln(os.Stderr, w.name)
			results = append(results, measure(w))
		}
	}
	text := table(results) + "\n"
	if wanted.MatchString("Memory") {
		text += r.footprint() + "\n"
	}
	text += fmt.Sprintf("Medians of %d rounds. %s.\n", *rounds, harness.Machine(r.db, r.behind))
	fmt.Print("\n", text)
	if *write && !b.Failed() {
		harness.Publish(b, "performance", "scripts/bench -write", text, draw(results))
	}
}

func measure(w workload) result {
	r := result{workload: w}
	turns := []func(){func() { r.ours = append(r.ours, w.ours()) }, func() { r.peer = append(r.peer, w.peer()) }}
	for range *rounds {
		turns[0]()
		turns[1]()
		slices.Reverse(turns)
	}
	return r
}

// ratios are those of each round, as the machine's speed drifts between rounds.
func (r result) ratios() (ratios []float64) {
	for i := range r.ours {
		ratios = append(ratios, r.ours[i].rate/r.peer[i].rate)
	}
	return ratios
}

func (r result) pair(field func(sample) float64, format func(float64) string) string {
	median := func(samples []sample) string {
		var values []float64
		for _, s := range samples {
			values = append(values, field(s))
		}
		return format(quantile(values, 0.5))
	}
	return median(r.ours) + " / " + median(r.peer)
}

func table(results []result) string {
	var text strings.Builder
	text.WriteString("| Workload | Against | Ratio | Range | Target | Requests/s | p50, ms | p99, ms | CPU, µs |\n|---|---|--:|--:|--:|--:|--:|--:|--:|\n")
	for _, r := range results {
		ratios, target := r.ratios(), ""
		if r.target > 0 {
			target = fmt.Sprint(r.target, "×")
		}
		if quantile(ratios, 0.5) < r.target {
			target += ", missed"
		}
		fmt.Fprintf(&text, "| %s | %s | **%s** | %.2f–%.2f | %s | %s | %s | %s | %s |\n",
			r.name, r.against, times(quantile(ratios, 0.5)), slices.Min(ratios), slices.Max(ratios), target,
			r.pair(func(s sample) float64 { return s.rate }, func(n float64) string { return humanize.Comma(int64(n)) }),
			r.pair(func(s sample) float64 { return s.p50 }, short),
			r.pair(func(s sample) float64 { return s.p99 }, short),
			r.pair(func(s sample) float64 { return s.cpu }, short))
	}
	return text.String()
}

func times(ratio float64) string { return fmt.Sprintf("%.2f×", ratio) }

func short(n float64) string {
	switch {
	case n == 0:
		return "–"
	case n < 10:
		return fmt.Sprintf("%.2g", n)
	}
	return fmt.Sprintf("%.0f", n)
}

func draw(results []result) []byte {
	c := chart.Chart{
		Title: "Throughline's requests per second, as a multiple of its peer's", Series: []string{"Measured", "Target"},
		Panels: []chart.Panel{{Title: "Ratio", Format: times}},
	}
	for _, r := range results {
		if r.target > 0 {
			c.Rows = append(c.Rows, chart.Row{Label: r.name + " vs " + r.against, Values: [][]float64{{quantile(r.ratios(), 0.5), r.target}}})
		}
	}
	return c.SVG()
}

const idleTime = 5 * time.Second

func (r *rig) idleCPU(s *server) time.Duration {
	before := r.cpu(s)
	time.Sleep(idleTime)
	return r.cpu(s) - before
}
