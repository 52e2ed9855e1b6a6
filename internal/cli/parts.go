package cli

import (
	"context"
	"log/slog"
	"time"

	"github.com/throughline/throughline/backend/behind"
	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/backend/changes/binlog"
	"github.com/throughline/throughline/backend/changes/pglog"
	"github.com/throughline/throughline/backend/changes/triggers"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/install"
	"github.com/throughline/throughline/backend/repair"
	"github.com/throughline/throughline/schema"
)

// catalogLimit bounds finding out what is installed.
const catalogLimit = 5 * time.Minute

type feed interface {
	changes.Feed
	install.Part
}

// newFeed returns nil if db has no feed of this kind.
func newFeed(db database.DB, url string, tables []*schema.Table, log *slog.Logger, kind schema.Changes) feed {
	switch {
	case kind == schema.ChangesTriggers:
		f := triggers.New(db, url, tables)
		f.Log = log
		return f
	case kind == schema.ChangesLog && db.Dialect() == database.Postgres:
		f := pglog.New(db, url, tables)
		f.Log = log
		return f
	case kind == schema.ChangesLog && db.Dialect() == database.MySQL:
		return binlog.New(db, url, tables)
	}
	return nil
}

// partsOf returns what every installation has, and the feeds of these kinds.
func partsOf(db database.DB, url string, tables []*schema.Table, log *slog.Logger, kinds ...schema.Changes) install.Parts {
	parts := install.Parts{repair.Part(db), behind.Applied(db)}
	for _, kind := range kinds {
		if f := newFeed(db, url, tables, log, kind); f != nil {
			parts = append(parts, f)
		}
	}
	return parts
}

func check(ctx context.Context, part install.Part) error {
	ctx, cancel := context.WithTimeout(ctx, catalogLimit)
	defer cancel()
	return part.Check(ctx)
}
