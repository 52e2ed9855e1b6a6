package proxy

import (
	"context"
	"crypto/tls"
	"sync"
	"sync/atomic"

	"github.com/throughline/throughline/backend"
	"github.com/throughline/throughline/schema"
)

// An edition is what one reading of the mapping file has the server answer from.
// A connection is inside one while it has commands to run, and looks before each
// command whether that has been replaced.
type edition struct {
	number  int64
	store   *backend.Store
	schema  *schema.Schema
	tallies []tally // by the mapping's number

	life     context.Context // ends when it is replaced, or the server stops
	end      context.CancelFunc
	retired  atomic.Bool
	outdated atomic.Bool  // a reload failed to replace it
	inside   sync.RWMutex // read-locked by its connections
}

func (s *Server) newEdition(number int64, store *backend.Store, bound *schema.Schema) *edition {
	e := &edition{number: number, store: store, schema: bound, tallies: make([]tally, len(bound.Mappings))}
	e.life, e.end = context.WithCancel(s.stopping)
	return e
}

// Replace has all later commands answered from another store and its mappings.
// It returns once none runs on the former store, which the caller may then close.
// Only one call may run at a time.
func (s *Server) Replace(store *backend.Store, bound *schema.Schema) {
	old := s.edition.Load()
	s.edition.Store(s.newEdition(old.number+1, store, bound))
	old.retired.Store(true)
	old.end()
	for _, c := range s.connections() { // any key may mean something else now
		c.mu.Lock()
		t := c.tracker
		c.mu.Unlock()
		if t != nil {
			t.invalidateAll()
		}
	}
	old.inside.Lock() // for good
}

// ReloadFailed records that the mapping file is not the one in effect.
func (s *Server) ReloadFailed() { s.edition.Load().outdated.Store(true) }

// SetTLS replaces the certificates for later connections.
func (s *Server) SetTLS(config *tls.Config) { s.tls.Store(config) }

// Store returns the store of the moment.
func (s *Server) Store() *backend.Store { return s.edition.Load().store }

// Schema returns the mappings of the moment.
func (s *Server) Schema() *schema.Schema { return s.edition.Load().schema }

// enterEdition returns the current edition, read-locked.
func (s *Server) enterEdition() *edition {
	for {
		if e := s.edition.Load(); e.inside.TryRLock() { // which fails only once it is replaced
			return e
		}
	}
}

// enter takes the connection inside the current edition.
func (c *conn) enter() {
	c.leave()
	c.edition = c.server.enterEdition()
	if c.lastEdition != c.number {
		c.lastEdition = c.number
		c.carryOver()
	}
}

// leave finishes the commands that were prepared inside the edition.
func (c *conn) leave() {
	if c.edition != nil {
		defer c.letGo()
		c.finishRun()
		c.countHits()
		if c.tracker != nil && c.retired.Load() { // its last reads may have come after the push of Replace
			c.tracker.invalidateAll()
		}
	}
}

func (c *conn) letGo() {
	if c.edition != nil {
		c.inside.RUnlock()
		c.edition = nil
	}
}

// carryOver drops what refers to a former edition, and queues an open transaction anew.
func (c *conn) carryOver() {
	c.in.Stranger = c.user() == nil
	if c.watched.count > 0 {
		c.unwatch()
		c.watched.failed = true
	}
	if c.tracker != nil {
		c.tracker.forgetCopies()
	}
	if m := c.multi; m.open && !m.failed {
		c.multi = multi{open: true, db: c.client.db}
		for _, old := range m.queue {
			req := request{args: old.sent, sent: old.sent, tracked: old.tracked}
			if err := c.prepare(&req); c.enqueue(req, err) != nil {
				return
			}
		}
	}
}
