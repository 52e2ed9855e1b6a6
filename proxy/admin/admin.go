// Package admin serves a proxy's metrics, health checks and status page over
// HTTP. It changes nothing, and shows no row's values.
package admin

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/throughline/throughline/backend/rows"
	"github.com/throughline/throughline/proxy/metrics"
	"github.com/throughline/throughline/schema"
)

const (
	maxConnections = 256
	maxHeader      = 256 << 10 // leaves room for a long key in the URL
	readLimit      = 5 * time.Second
	writeLimit     = 30 * time.Second
	idleLimit      = 90 * time.Second
)

// A Proxy is what a Server shows.
type Proxy interface {
	Reading() *metrics.Reading
	Authenticate(name, password string) *schema.User
	Explain(key []byte) (*schema.Mapping, rows.Explanation, error)
}

// A Server is safe for concurrent use.
type Server struct {
	http        http.Server
	open        bool // the page needs no users, wherever a request comes from
	proxy       atomic.Pointer[Proxy]
	draining    atomic.Bool
	connections atomic.Int64
}

// Start serves on l, a TCP listener, until Close, and is not ready before Ready.
func Start(l net.Listener, allowUnauthenticated bool, log *slog.Logger) *Server {
	s := &Server{open: allowUnauthenticated && !isLoopback(l.Addr())}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	mux.HandleFunc("GET /readyz", s.readiness)
	mux.Handle("GET /metrics", s.metricsHandler(log))
	for _, path := range []string{"/{$}", "/status.css", "/status.js", "/chart.js", "/checks.js", "/format.js", "/icon.svg"} {
		mux.Handle("GET "+path, s.guard(serveFile))
	}
	mux.Handle("GET /status.json", s.guard(serveStatus))
	mux.Handle("GET /explain.json", s.guard(serveExplanation))
	s.http = http.Server{
		Handler: withHeaders(mux), ConnState: s.count, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		MaxHeaderBytes: maxHeader, ReadTimeout: readLimit, WriteTimeout: writeLimit, IdleTimeout: idleLimit,
	}
	go func() {
		if err := s.http.Serve(l); !errors.Is(err, http.ErrServerClosed) {
			log.Error("the admin address has stopped answering", "error", err)
		}
	}()
	return s
}

// Ready says that p takes clients.
func (s *Server) Ready(p Proxy) { s.proxy.Store(&p) }

// Drain says that it takes no more.
func (s *Server) Drain() { s.draining.Store(true) }

// Close cuts the connections.
func (s *Server) Close() { _ = s.http.Close() }

func (s *Server) count(c net.Conn, state http.ConnState) {
	switch {
	case state == http.StateClosed:
		s.connections.Add(-1)
	case state == http.StateNew && s.connections.Add(1) > maxConnections:
		_ = c.Close()
	}
}

const ready = "ready"

// phase ignores the database and Redis. Proxies share those, so an outage would
// take all of them out of service, and with them the reads that still work.
func (s *Server) phase() string {
	switch {
	case s.draining.Load():
		return "draining"
	case s.proxy.Load() == nil:
		return "starting"
	}
	return ready
}

func (s *Server) readiness(w http.ResponseWriter, _ *http.Request) {
	phase := s.phase()
	if phase != ready {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_, _ = io.WriteString(w, phase+"\n")
}

func withHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "+
			"base-uri 'none'; form-action 'none'; frame-ancestors 'none'")
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}
