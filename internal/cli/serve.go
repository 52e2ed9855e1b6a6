package cli

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"time"

	"github.com/throughline/throughline/backend"
	"github.com/throughline/throughline/backend/behind"
	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/install"
	"github.com/throughline/throughline/backend/repair"
	"github.com/throughline/throughline/proxy"
	"github.com/throughline/throughline/schema"
)

// shutdownLimit is how long commands in flight get to finish after a signal.
const shutdownLimit = 10 * time.Second

type serveCmd struct{ configFlags }

func (c *serveCmd) Run(ctx context.Context, log *slog.Logger) error {
	config, err := c.load()
	if err != nil {
		return err
	}
	return serve(ctx, config, log, func(*net.TCPAddr) {})
}

// serve runs the proxy until ctx ends. It calls ready once clients can connect.
func serve(ctx context.Context, config *schema.Config, log *slog.Logger, ready func(*net.TCPAddr)) error {
	addr, err := listenAddress(config)
	if err != nil {
		return err
	}
	secure, err := loadTLS(config.TLS)
	if err != nil {
		return err
	}
	db, bound, err := connect(ctx, config, log)
	if err != nil {
		return err
	}
	defer db.Close()
	store, err := openStore(ctx, config, db, bound, log)
	if err != nil {
		return err
	}
	defer store.Close()
	for _, t := range bound.Tables {
		if t.Preload.On {
			if _, err := store.Preload(ctx, t.ID()); err != nil {
				return fmt.Errorf("preloading %s: %w", t.ID(), err)
			}
		}
	}
	listener, err := net.ListenTCP("tcp", addr)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --listen", err)
	}

	server := proxy.New(store, bound, proxy.Options{
		Version: version(), Redis: config.Redis, Limits: config.Limits, Users: config.Users, TLS: secure, Log: log,
	})
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	log.Info("listening", "addr", listener.Addr().String(), "mappings", len(bound.Mappings), "version", version())
	ready(listener.Addr().(*net.TCPAddr))

	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	log.Info("finishing commands in flight", "limit", shutdownLimit)
	grace, cancel := context.WithTimeout(context.Background(), shutdownLimit)
	defer cancel()
	if err := server.Shutdown(grace); err != nil {
		return fmt.Errorf("commands were still in flight after %v: %w", shutdownLimit, err)
	}
	return nil
}

// openStore checks that what the file needs is installed, and starts the store's background work.
func openStore(ctx context.Context, config *schema.Config, db database.DB, bound *schema.Schema, log *slog.Logger) (*backend.Store, error) {
	feed := newFeed(db, config.Database, bound.Tables, log, config.Changes)
	if feed != nil {
		if err := check(ctx, feed); err != nil {
			return nil, fmt.Errorf("changes: %s cannot work:\n%w", config.Changes, err)
		}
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
		store.FollowPrimary(moving, func(url string) changes.Feed { return newFeed(db, url, bound.Tables, log, config.Changes) })
	} else if feed != nil {
		store.Follow(feed)
	}
	if config.Audit.Every > 0 {
		store.AuditEvery(config.Audit.Every, config.Audit.Rate)
	}
	return store, nil
}
