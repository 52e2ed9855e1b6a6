package admin

import (
	"log/slog"
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/throughline/throughline/proxy/metrics"
)

const (
	prefix = "throughline_"
	// maxScrapes bounds the scrapes under way. More get 503.
	maxScrapes = 8
)

func (s *Server) metricsHandler(log *slog.Logger) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collector{s}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: prefix + "ready", Help: "1 while /readyz answers 200."}, func() float64 {
			if s.phase() == ready {
				return 1
			}
			return 0
		}),
	)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		MaxRequestsInFlight: maxScrapes, ErrorHandling: promhttp.ContinueOnError, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	})
}

// A collector turns the proxy's figures into metrics.
type collector struct{ *Server }

func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	p := c.proxy.Load()
	if p == nil {
		return
	}
	reading := (*p).Reading()
	for _, f := range metrics.Figures {
		desc := prometheus.NewDesc(prefix+f.Name, f.Help, f.Labels, nil)
		kind := prometheus.GaugeValue
		if strings.HasSuffix(f.Name, "_total") {
			kind = prometheus.CounterValue
		}
		for _, s := range f.Read(reading) {
			metric, err := metricOf(desc, kind, s)
			if err != nil {
				metric = prometheus.NewInvalidMetric(desc, err)
			}
			out <- metric
		}
	}
}

func metricOf(desc *prometheus.Desc, kind prometheus.ValueType, s metrics.Sample) (prometheus.Metric, error) {
	if s.Latency == nil {
		return prometheus.NewConstMetric(desc, kind, s.Value, s.Labels...)
	}
	buckets := map[float64]uint64{}
	within := uint64(0)
	for i, bound := range metrics.LatencyBounds {
		within += s.Latency.Buckets[i]
		buckets[bound.Seconds()] = within
	}
	return prometheus.NewConstHistogram(desc, s.Latency.Count(), s.Latency.Seconds, buckets, s.Labels...)
}
