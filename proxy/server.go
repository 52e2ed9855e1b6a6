// Package proxy serves mapped keys to Redis clients. It owns the connections,
// the command table and the handlers, and holds no SQL.
//
// A connection takes all the input that has arrived, groups the commands into
// runs of reads and runs of writes, gives each run to the store as one batch
// (pipeline.go), and sends the replies together. A handler sees only a call
// (call.go), and so works on prefetched rows and in a transaction alike.
package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/throughline/throughline/backend"
	"github.com/throughline/throughline/proxy/passthrough"
	"github.com/throughline/throughline/proxy/resp"
	"github.com/throughline/throughline/schema"
)

const acceptPause = 100 * time.Millisecond

// Options configures a Server.
type Options struct {
	Version string        // of Throughline, for INFO
	Redis   string        // the URL that unmapped keys pass through to; empty for none
	Limits  schema.Limits // the defaults if zero
	Users   []schema.User // none lets everyone in
	TLS     *tls.Config   // nil for plain TCP
	Slowlog time.Duration // from when a command counts as slow; the default if zero
	Log     *slog.Logger
}

// A Server answers Redis clients from a store.
type Server struct {
	edition  atomic.Pointer[edition]
	commands commandIndex
	redis    *passthrough.Upstream // nil without pass-through
	limits   schema.Limits
	budget   *resp.Budget
	builders chan struct{} // one token for each large reply being built
	users    atomic.Pointer[roster]
	tls      atomic.Pointer[tls.Config]
	version  string
	log      *slog.Logger
	started  time.Time

	accepted, rejected, processed atomic.Int64
	errors                        [len(errorCodes)]atomic.Uint64
	latency                       [relaying + 1]histogram // by route
	slowlog                       slowlog

	stopping context.Context // done once Shutdown is called
	stop     context.CancelFunc
	running  sync.WaitGroup // the goroutines that hold a socket

	mu    sync.Mutex
	conns map[int64]*conn
}

// New returns a Server for the mappings of s.
func New(store *backend.Store, s *schema.Schema, o Options) *Server {
	stopping, stop := context.WithCancel(context.Background())
	limits := cmp.Or(o.Limits, schema.DefaultLimits())
	server := &Server{
		commands: indexCommands(commandTable()),
		limits:   limits,
		budget:   resp.NewBudget(limits.Buffers),
		builders: make(chan struct{}, maxBuilders),
		slowlog:  slowlog{threshold: cmp.Or(o.Slowlog, schema.DefaultSlowlog)},
		version:  o.Version,
		log:      cmp.Or(o.Log, slog.Default()),
		started:  time.Now(),
		stopping: stopping,
		stop:     stop,
		conns:    map[int64]*conn{},
	}
	server.redis = newUpstream(o.Redis, server)
	server.edition.Store(server.newEdition(0, store, s))
	server.SetUsers(o.Users)
	server.SetTLS(o.TLS)
	return server
}

// Serve accepts connections on l. Shutdown closes l and makes Serve return nil.
func (s *Server) Serve(l net.Listener) error {
	defer context.AfterFunc(s.stopping, func() { _ = l.Close() })()
	for {
		socket, err := l.Accept()
		switch {
		case err == nil:
			s.admit(socket)
		case !errors.Is(err, net.ErrClosed):
			// Running out of file descriptors, for one, passes.
			s.log.Warn("cannot accept a connection", "error", err)
			time.Sleep(acceptPause)
		case s.stopping.Err() != nil:
			return nil
		default:
			return err
		}
	}
}

func (s *Server) admit(socket net.Conn) {
	if secure := s.tls.Load(); secure != nil {
		socket = tls.Server(socket, secure)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.stopping.Err() != nil:
		_ = socket.Close()
	case len(s.conns) >= s.limits.Connections:
		s.rejected.Add(1)
		s.running.Go(func() { turnAway(socket) })
	default:
		c := newConn(s, socket, s.accepted.Add(1))
		s.conns[c.id] = c
		s.running.Go(func() {
			c.serveGuarded()
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.conns, c.id)
		})
	}
}

// Shutdown stops accepting and reading, answers the commands already read, and
// closes the connections. If ctx ends first it cuts them and returns ctx's error.
func (s *Server) Shutdown(ctx context.Context) error {
	s.stop()
	if s.redis != nil {
		defer s.redis.Close()
	}
	for _, c := range s.connections() {
		_ = c.socket.SetReadDeadline(time.Now())
	}
	done := make(chan struct{})
	go func() {
		s.running.Wait()
		close(done)
	}()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		for _, c := range s.connections() {
			resp.Cut(c.socket)
		}
		return ctx.Err()
	}
}

// connections returns the open connections, oldest first.
func (s *Server) connections() []*conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Values(s.conns), func(a, b *conn) int { return cmp.Compare(a.id, b.id) })
}
