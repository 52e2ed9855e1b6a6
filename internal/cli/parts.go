package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/throughline/throughline/backend/behind"
	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/backend/changes/binlog"
	"github.com/throughline/throughline/backend/changes/broker"
	"github.com/throughline/throughline/backend/changes/pglog"
	"github.com/throughline/throughline/backend/changes/triggers"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/epochrow"
	"github.com/throughline/throughline/backend/install"
	"github.com/throughline/throughline/backend/repair"
	"github.com/throughline/throughline/backend/topology"
	"github.com/throughline/throughline/internal/cli/checkup"
	"github.com/throughline/throughline/schema"
)

// catalogLimit bounds finding out what is installed.
const catalogLimit = 5 * time.Minute

type feed interface {
	changes.Feed
	install.Part
}

// newFeed returns nil if db has no feed of this kind.
func newFeed(db database.DB, url, redis string, tables []*schema.Table, log *slog.Logger, kind schema.Changes) feed {
	switch {
	case kind == schema.ChangesTriggers:
		f := triggers.New(db, cacheName(redis), tables)
		f.Log = log
		return f
	case kind == schema.ChangesLog && db.Dialect() == database.Postgres:
		f := pglog.New(db, url, tables)
		f.Log = log
		return f
	case kind == schema.ChangesLog && db.Dialect() == database.MySQL:
		f := binlog.New(db, url, tables)
		f.Cache = cacheName(redis)
		return f
	}
	return nil
}

// cacheName is the redis URL without its secrets, and empty on a single node. Where
// one URL leads to several servers, the epoch record lets only one be in use.
func cacheName(redis string) string {
	address, _, _ := strings.Cut(redis, "?")
	return address[strings.LastIndex(address, "@")+1:]
}

// partsOf returns what every installation has, and the feeds of these kinds.
func partsOf(db database.DB, url string, tables []*schema.Table, log *slog.Logger, kinds ...schema.Changes) install.Parts {
	parts := install.Parts{repair.Part(db), behind.Applied(db), epochrow.Table(db)}
	for _, kind := range kinds {
		if f := newFeed(db, url, "", tables, log, kind); f != nil {
			parts = append(parts, f)
		}
	}
	if !slices.Contains(kinds, schema.ChangesLog) {
		parts = append(parts, pglog.NoPermanentSlot(db))
	}
	return parts
}

func check(ctx context.Context, part install.Part) error {
	ctx, cancel := context.WithTimeout(ctx, catalogLimit)
	defer cancel()
	return part.Check(ctx)
}

// checkParts reports all that openStore would refuse, and what it would do without.
func checkParts(ctx context.Context, r *checkup.Report, config *schema.Config, db database.DB, bound *schema.Schema, log *slog.Logger) {
	for _, kind := range []schema.Changes{schema.ChangesLog, schema.ChangesTriggers} {
		switch f := newFeed(db, config.Database, config.Redis, bound.Tables, log, kind); {
		case f == nil:
		case kind == config.Changes:
			r.Error("changes", f.Check(ctx))
			if pg, ok := f.(*pglog.Feed); ok {
				r.Warn("changes", pg.Warnings(ctx))
			}
		case kind == schema.ChangesLog: // nothing else of it grows
			r.Warn("changes", pglog.NoPermanentSlot(db).Check(ctx))
		default:
			if left, _ := f.Uninstall(ctx); len(left) > 0 { // a failure here stops nothing
				r.Warn("changes", fmt.Errorf("the %s feed is installed, and this file does not follow it; set changes: %[1]s, or run `throughline uninstall`", kind))
			}
		}
	}
	helpers := repair.Part(db)
	if bound.WritesBehind() {
		helpers = append(helpers, behind.Applied(db))
		r.Error("write: behind", helpers.Check(ctx))
	}
	if config.Broker.URL != "" {
		r.Error("broker", repair.Part(db).Check(ctx))
		_, err := broker.New(config.Broker, db, bound.Tables, nil, log)
		r.Error("broker", err)
	}
	_, err := openRepairs(ctx, db)
	r.Error("", err)
	if deployment, err := topology.Parse(config.Redis); err == nil {
		helpers = append(helpers, epochrow.Table(db))
		switch err := check(ctx, epochrow.Table(db)); {
		case !errors.Is(err, install.ErrMissing):
			r.Error("epoch record", err)
		case deployment.Kind == topology.Single:
			r.Warn("epoch record", fmt.Errorf("it is not installed, so writes are refused while Redis is away; %w", install.ErrMissing))
		default:
			r.Error("epoch record", fmt.Errorf("on Sentinel and Cluster a deposed master goes on answering, so it is needed: %w", err))
		}
	}
	r.Helpers(ctx, db, helpers...)
}
