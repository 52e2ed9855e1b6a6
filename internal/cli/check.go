package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/throughline/throughline/backend/database/replicas"
	"github.com/throughline/throughline/internal/cli/checkup"
	"github.com/throughline/throughline/schema"
)

type checkCmd struct{ configFlags }

func (c *checkCmd) Run(ctx context.Context) error {
	data, err := c.read()
	if err != nil {
		return err
	}
	var r checkup.Report
	config, err := schema.Salvage(c.Config, data, c.overrides())
	r.Error("", err)
	if config != nil {
		var (
			redis  checkup.Redis
			broker checkup.Report
			asking sync.WaitGroup
		)
		asking.Go(func() { redis = checkup.AskRedis(ctx, config.Redis) })
		asking.Go(func() { broker.Broker(ctx, config.Broker) })
		checkListening(&r, config)
		bound := checkDatabase(ctx, &r, config)
		asking.Wait()
		r.Redis(redis, config, bound)
		r.Collisions(ctx, config.Redis, bound)
		r.Include(broker)
	}
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}
	fmt.Print(r.Findings())
	if r.Failed() {
		return fmt.Errorf("%s: %s", c.Config, r.Summary())
	}
	fmt.Printf("%s: %s\n", c.Config, r.Summary())
	return nil
}

func checkListening(r *checkup.Report, config *schema.Config) {
	_, err := loadTLS(config.TLS)
	r.Error("", err)
	if _, err := listenAddress(config); err != nil && config.Has("users", "allow_unauthenticated") {
		r.Error("listen", err)
	} else if config.Has("listen") {
		r.Listen(config)
	}
}

// checkDatabase returns the mappings that are sound.
func checkDatabase(ctx context.Context, r *checkup.Report, config *schema.Config) *schema.Schema {
	if !config.Has("database") {
		return &schema.Schema{}
	}
	quiet := slog.New(slog.DiscardHandler)
	opening, cancel := context.WithTimeout(ctx, checkup.AnswerLimit)
	defer cancel()
	db, err := openServers(opening, config, quiet)
	if err != nil {
		r.Error("database", fmt.Errorf("%w; start it, or correct the URL, and then check again for its tables", err))
		return &schema.Schema{}
	}
	defer db.Close()
	ctx, cancel = context.WithTimeout(ctx, catalogLimit)
	defer cancel()
	binding, cancel := context.WithTimeout(ctx, connectLimit) // as long as serve waits
	defer cancel()
	bound := r.Bind(binding, config, db)
	r.Tables(ctx, db, bound)
	r.Secrets(bound)
	r.Collections(ctx, db, bound)
	if config.Has("changes", "broker") {
		r.Unseen(ctx, db, config, bound)
	}
	wired := newWiring(config, db, bound.Tables, quiet)
	for _, n := range wired.needs(bound) {
		if n.optional {
			r.Warn(n.subject, n.try(ctx))
		} else {
			r.Error(n.subject, n.try(ctx))
		}
	}
	r.Helpers(ctx, db, wired.helperTables(bound)...)
	if set, ok := db.(*replicas.Set); ok {
		r.Warn("replicas", set.Check(ctx))
	}
	return bound
}
