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
	file := r.Read(c.Config, data, c.overrides())
	if config := file.Config; config != nil {
		var (
			redis  checkup.Redis
			broker checkup.Report
			asking sync.WaitGroup
		)
		asking.Go(func() { redis = checkup.AskRedis(ctx, config.Redis) })
		asking.Go(func() { broker.Broker(ctx, config.Broker) })
		checkListening(&r, file)
		bound := checkDatabase(ctx, &r, file)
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

func checkListening(r *checkup.Report, file *checkup.File) {
	_, err := loadTLS(file.Config.TLS)
	r.Error("", err)
	if _, err := listenAddress(file.Config); err != nil && file.Has("users", "allow_unauthenticated") {
		r.Error("listen", err)
	} else if file.Has("listen") {
		r.Listen(file.Config)
	}
}

// checkDatabase returns the mappings that are sound.
func checkDatabase(ctx context.Context, r *checkup.Report, file *checkup.File) *schema.Schema {
	if !file.Has("database") {
		return &schema.Schema{}
	}
	config, quiet := *file.Config, slog.New(slog.DiscardHandler)
	opening, cancel := context.WithTimeout(ctx, checkup.AnswerLimit)
	defer cancel()
	db, err := openServers(opening, &config, quiet)
	if err != nil {
		r.Error("database", fmt.Errorf("%w; start it, or correct the URL, and then check again for its tables", err))
		return &schema.Schema{}
	}
	defer db.Close()
	ctx, cancel = context.WithTimeout(ctx, catalogLimit)
	defer cancel()
	binding, cancel := context.WithTimeout(ctx, connectLimit) // as long as serve waits
	defer cancel()
	bound := r.Bind(binding, file, db)
	r.Tables(ctx, db, bound)
	r.Secrets(bound)
	r.Collections(ctx, db, bound)
	if file.Has("changes", "broker") {
		r.Unseen(ctx, db, &config, bound)
	}
	checkParts(ctx, r, &config, db, bound, quiet)
	if set, ok := db.(*replicas.Set); ok {
		r.Warn("replicas", set.Check(ctx))
	}
	return bound
}
