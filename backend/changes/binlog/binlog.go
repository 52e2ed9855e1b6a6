// Package binlog is the change feed of MySQL and MariaDB: it reads the binary log
// as a replica would. It owns the lock that picks the follower, the table that
// shares its position, the reading of row events and logged statements, and the
// proofs that nothing was missed.
package binlog

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/throughline/throughline/backend/catalog"
	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/install"
	"github.com/throughline/throughline/schema"
)

const (
	// tick is how often an idle server sends a heartbeat.
	tick = time.Second
	// patience bounds each wait for the server, and its wait for the follower.
	patience = 6 * time.Second

	positionTable = install.Prefix + "binlog"
)

// A Feed is a changes.Feed, a changes.Prover and an install.Part.
type Feed struct {
	// Cache names the shared cache that events are delivered to, and is empty on a single
	// node. A follower vouches for what another has read only if theirs is the same.
	Cache string

	self     string // stands in for an empty Cache
	db       database.DB
	catalog  *catalog.Catalog
	url      string
	tables   []*schema.Table
	position install.Table
	current  atomic.Pointer[follower] // nil unless it follows
}

// New returns the feed of db, which is at url. It covers the URL's database and
// those that tables are in.
func New(db database.DB, definitions *catalog.Catalog, url string, tables []*schema.Table) *Feed {
	return &Feed{self: rand.Text(), db: db, catalog: definitions, url: url, tables: tables, position: install.Table{
		DB: db, Name: positionTable, Version: 1,
		Columns: "id int PRIMARY KEY, log_file {text} NOT NULL, log_offset bigint NOT NULL, " +
			"event_size bigint NOT NULL, event_crc bigint NOT NULL, writes bigint NOT NULL",
	}}
}

// Install implements install.Part.
func (f *Feed) Install(ctx context.Context) ([]string, error) { return f.position.Install(ctx) }

// Uninstall implements install.Part.
func (f *Feed) Uninstall(ctx context.Context) ([]string, error) { return f.position.Uninstall(ctx) }

// Follow implements changes.Feed.
func (f *Feed) Follow(ctx context.Context, deliver func([]changes.Event) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s, err := connect(ctx, f.url)
	if err != nil {
		return err
	}
	defer s.close()
	if err := s.lock(); err != nil {
		return err
	}
	checking, checked := context.WithTimeout(ctx, patience)
	defer checked()
	if err := errors.Join(f.position.Check(checking), s.checkSettings()); err != nil {
		return err
	}
	if err := s.load(); err != nil {
		return err
	}
	err = f.follow(ctx, s, deliver)
	if !errors.Is(err, errGap) {
		return err
	}
	slog.Warn("the change feed has a gap; invalidating all tables", "error", err)
	if err := s.save(mark{}); err != nil {
		return err
	}
	return f.follow(ctx, s, deliver)
}
