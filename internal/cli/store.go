package cli

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/throughline/throughline/backend"
	"github.com/throughline/throughline/backend/behind"
	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/install"
	"github.com/throughline/throughline/backend/repair"
	"github.com/throughline/throughline/schema"
)

// openStore checks that what the file needs is installed, and starts the store's background work.
func openStore(ctx context.Context, config *schema.Config, db database.DB, bound *schema.Schema, log *slog.Logger) (*backend.Store, error) {
	feed := newFeed(db, config.Database, config.Redis, bound.Tables, log, config.Changes)
	if feed != nil {
		if err := check(ctx, feed); err != nil {
			return nil, fmt.Errorf("changes: %s cannot work:\n%w", config.Changes, err)
		}
	} else if config.Changes != schema.ChangesOff { // a reload keeps the database, whatever the file says
		return nil, fmt.Errorf("changes: %s cannot work on the database in use; use triggers", config.Changes)
	}
	if bound.WritesBehind() {
		if err := check(ctx, install.Parts{behind.Applied(db), repair.Part(db)}); err != nil {
			return nil, fmt.Errorf("write: behind cannot work:\n%w", err)
		}
	}
	repairs, err := openRepairs(ctx, db)
	if err != nil {
		return nil, err
	}
	record, err := openRecord(ctx, config, db, bound)
	if err != nil {
		return nil, err
	}
	store, err := backend.Open(db, bound, backend.Options{
		Redis: config.Redis, LocalCache: config.LocalCache, Timeout: config.Limits.CommandTimeout, Log: log,
		Repairs: repairs, Record: record, WriteBehind: config.WriteBehind,
	})
	if err != nil {
		return nil, err
	}
	if err := followBroker(ctx, config, db, store, log); err != nil {
		store.Close()
		return nil, err
	}
	if moving, ok := db.(database.Failover); ok && feed != nil {
		store.FollowPrimary(moving, func(url string) changes.Feed {
			return newFeed(db, url, config.Redis, bound.Tables, log, config.Changes)
		})
	} else if feed != nil {
		store.Follow(feed)
	}
	if config.Audit.Every > 0 {
		store.AuditEvery(config.Audit.Every, config.Audit.Rate)
	}
	return store, nil
}

func preload(ctx context.Context, store *backend.Store) error {
	for _, t := range store.Tables() {
		if t.Preload.On {
			if _, err := store.Preload(ctx, t.ID()); err != nil {
				return fmt.Errorf("preloading %s: %w", t.ID(), err)
			}
		}
	}
	return nil
}
