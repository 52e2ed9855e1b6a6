// Package pglog is the change feed of PostgreSQL's logical replication.
//
// A publication names the tables. A replication slot is both the lock, as one
// connection at a time may use it, and the position. The log is silent about DDL
// and about its own gaps, so a helper table keeps what reveals them.
package pglog

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"

	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/install"
	"github.com/throughline/throughline/schema"
)

const (
	publication = install.Prefix + "changes"
	stateTable  = install.Prefix + "log"
	application = install.Prefix + "feed"

	// timeout bounds connecting and each query.
	timeout = 10 * time.Second
)

// session is the replication connection's settings.
var session = map[string]string{
	"replication": "database", "application_name": application,
	"wal_sender_timeout": "5s", // frees the slot of a frozen follower
	// Values are spelled as the database layer spells them.
	"client_encoding": "UTF8", "DateStyle": "ISO, MDY", "TimeZone": "UTC",
	"IntervalStyle": "postgres", "extra_float_digits": "3", "bytea_output": "hex",
}

// Feed is a changes.Feed and an install.Part. One goroutine at a time may Follow.
type Feed struct {
	Log *slog.Logger // for warnings; may be replaced before Follow

	db     database.DB
	url    string
	tables []*schema.Table
	slot   string
	state  install.Table

	current atomic.Pointer[follower] // nil unless it follows

	slotless bool // the cache was emptied when the slot was found gone
}

// New returns the feed of db, which is at url. tables are the mapped ones.
func New(db database.DB, url string, tables []*schema.Table) *Feed {
	// Slots are the whole server's, so the name has the database's oid.
	oid := db.ID()[strings.LastIndex(db.ID(), ":")+1:]
	return &Feed{
		Log: slog.Default(), db: db, url: url, tables: tables, slot: install.Prefix + oid,
		state: install.Table{DB: db, Name: stateTable, Version: 1, Columns: "name {name} PRIMARY KEY, state {text}, since xid8"},
	}
}

// Follow implements changes.Feed.
func (f *Feed) Follow(ctx context.Context, deliver func([]changes.Event) error) error {
	switch s, err := f.readSlot(ctx); {
	case err != nil:
		return err
	case s.active:
		return changes.ErrFollowed
	case !s.usable:
		if !f.slotless {
			f.slotless = deliver(everything) == nil
		}
		return f.checkSlot(s)
	}
	f.slotless = false
	if err := f.checkStandbys(ctx); err != nil {
		return err
	}
	// The catalog comes first, as the stream needs to know which columns are keys.
	w := &follower{Feed: f, receiver: deliver}
	if err := w.readCatalog(ctx); err != nil {
		return err
	}
	conn, err := f.start(ctx)
	if err != nil {
		return err
	}
	defer conn.Conn().Close()
	w.pid, w.stream = conn.PID(), newStream(conn, &w.catalog)
	f.current.Store(w)
	defer f.current.Store(nil)
	group, ctx := errgroup.WithContext(ctx)
	defer context.AfterFunc(ctx, func() { _ = conn.Conn().Close() })()
	group.Go(func() error { return w.stream.run(ctx) })
	group.Go(func() error { return w.run(ctx, group) })
	return group.Wait()
}

var everything = []changes.Event{{}}

// start takes the slot.
func (f *Feed) start(ctx context.Context) (*pgconn.PgConn, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := f.connect(ctx)
	if err != nil {
		return nil, err
	}
	err = pglogrepl.StartReplication(ctx, conn, f.slot, 0, pglogrepl.StartReplicationOptions{
		PluginArgs: []string{"proto_version '1'", "publication_names '" + publication + "'"},
	})
	if err == nil {
		return conn, nil
	}
	_ = conn.Close(ctx)
	if code(err) == objectInUse {
		return nil, changes.ErrFollowed
	}
	return nil, fmt.Errorf("replication slot %s: %w", f.slot, err)
}

func (f *Feed) connect(ctx context.Context) (*pgconn.PgConn, error) {
	config, err := pgconn.ParseConfig(f.url)
	if err != nil {
		// The parser's error may quote the password.
		return nil, errors.New("the database URL does not suit a replication connection; check its parameters and the files that they name")
	}
	config.RuntimeParams = session // the URL's may be ones that only lib/pq knows
	return pgconn.ConnectConfig(ctx, config)
}

// The SQLSTATEs that have a remedy of their own.
const (
	objectInUse        = "55006"
	noPrivilege        = "42501"
	tooManyConnections = "53300"
)

func code(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code
	}
	return ""
}

// query returns rows of text, in which NULL is empty.
func (f *Feed) query(ctx context.Context, statement string, args ...string) ([][]string, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	rows, err := f.db.Query(ctx, statement, args...)
	texts := make([][]string, len(rows))
	for i, row := range rows {
		for _, v := range row.AppendValues(nil) {
			texts[i] = append(texts[i], v.Text)
		}
	}
	return texts, err
}

// value returns the first value of a query, or nothing if it has no rows.
func (f *Feed) value(ctx context.Context, statement string, args ...string) (string, error) {
	rows, err := f.query(ctx, statement, args...)
	if len(rows) == 0 {
		return "", err
	}
	return rows[0][0], err
}

type slot struct{ exists, usable, active bool }

func (f *Feed) readSlot(ctx context.Context) (slot, error) {
	status, err := f.value(ctx, `SELECT CASE WHEN wal_status = 'lost' OR plugin IS DISTINCT FROM 'pgoutput' THEN 'lost'
		WHEN active THEN 'active' ELSE 'free' END FROM pg_replication_slots WHERE slot_name = $1`, f.slot)
	return slot{exists: status != "", usable: status == "active" || status == "free", active: status == "active"}, err
}
