package cli

import (
	"context"
	"log/slog"
	"os"
	"slices"
	"sync"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/proxy"
	"github.com/throughline/throughline/schema"
)

// A reloader puts the mapping file into effect in a running server.
type reloader struct {
	load   func() (*schema.Config, error)
	first  schema.Config // as read at the start
	db     database.DB
	server *proxy.Server
	log    *slog.Logger
}

// start reloads at each signal until stop.
func (r *reloader) start(ctx context.Context, signals <-chan os.Signal) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-signals:
			}
			if err := r.reload(ctx); err != nil {
				r.server.ReloadFailed()
				r.log.Error("not reloaded; the former mapping file stays in effect", "error", err)
			} else {
				r.log.Info("reloaded", "mappings", len(r.server.Schema().Mappings))
			}
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

// reload changes nothing unless it succeeds.
func (r *reloader) reload(ctx context.Context) error {
	config, err := r.load()
	if err != nil {
		return err
	}
	ignored := r.keepFixed(config)
	if _, err := listenAddress(config); err != nil { // the users may be gone
		return err
	}
	secure, err := loadTLS(config.TLS)
	if err != nil {
		return err
	}
	if set, ok := r.db.(database.Failover); ok {
		config.Database = set.Primary().URL
	}
	binding, cancel := context.WithTimeout(ctx, connectLimit)
	defer cancel()
	bound, err := config.Bind(binding, r.db)
	if err != nil {
		return err
	}
	store, err := openStore(ctx, config, r.db, bound, r.log)
	if err != nil {
		return err
	}

	if ignored != nil {
		r.log.Warn("these settings have changed, and keep their values until a restart", "settings", ignored)
	}
	r.server.SetTLS(secure)
	r.server.SetUsers(config.Users)
	store.TakeOver(r.server.Store(), func() { r.server.Replace(store, bound) })
	if err := preload(ctx, store); err != nil {
		r.log.Warn("serving without a full preload", "error", err)
	}
	return nil
}

// keepFixed gives c the running values of the settings that need a restart, and
// returns the names of those that differed.
func (r *reloader) keepFixed(c *schema.Config) (names []string) {
	first := &r.first
	for name, differs := range map[string]bool{
		"listen": c.Listen != first.Listen, "admin": c.Admin != first.Admin, "redis": c.Redis != first.Redis,
		"database": c.Database != first.Database, "replicas": !slices.Equal(c.Replicas, first.Replicas),
		"limits": c.Limits != first.Limits, "slowlog": c.Slowlog != first.Slowlog,
	} {
		if differs {
			names = append(names, name)
		}
	}
	c.Listen = first.Listen
	c.Admin = first.Admin
	c.Redis = first.Redis
	c.Database = first.Database
	c.Replicas = first.Replicas
	c.Limits = first.Limits
	slices.Sort(names)
	return names
}
