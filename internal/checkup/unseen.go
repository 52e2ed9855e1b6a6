package checkup

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/survey"
	"github.com/throughline/throughline/schema"
)

// Unseen reports the cascades and triggers that change cached tables without
// the proxy knowing which rows, given the file's feed.
func (r *Report) Unseen(ctx context.Context, db database.DB, config *schema.Config, bound *schema.Schema) {
	cached := slices.DeleteFunc(slices.Clone(bound.Tables), func(t *schema.Table) bool { return !t.Cache })
	switch {
	case config.Changes == schema.ChangesOff && config.Broker.URL == "":
		r.withoutFeed(ctx, db, cached)
	case db.Dialect() == database.MySQL:
		r.unloggedCascades(ctx, db, config.Changes, bound, cached)
	case config.Changes == schema.ChangesLog:
		rows, err := db.Query(ctx, "SELECT 1 WHERE current_setting('max_slot_wal_keep_size', true) = '-1'")
		if r.Error("database", err); len(rows) > 0 {
			r.warnf("changes", "while no proxy follows the log, Postgres keeps WAL without limit; run: ALTER SYSTEM SET max_slot_wal_keep_size = '10GB'; SELECT pg_reload_conf();")
		}
	}
}

func (r *Report) withoutFeed(ctx context.Context, db database.DB, cached []*schema.Table) {
	fix := "set changes: log or changes: triggers, and run `throughline install`"
	if db.Dialect() == database.SQLite {
		fix = "set changes: triggers, and run `throughline install`"
	}
	sources, err := survey.Cascades(ctx, db)
	r.Error("database", err)
	triggers, err := survey.Triggers(ctx, db)
	r.Error("database", err)
	for _, t := range cached {
		subject := "table " + t.ID()
		if parents := slices.Sorted(maps.Keys(sources[t.ID()])); parents != nil {
			r.warnf(subject, "plain SQL on %s cascades into it, which is seen only after ttl; %s", strings.Join(parents, ", "), fix)
		}
		for _, trigger := range triggers {
			if trigger.Writes(t) {
				r.warnf(subject, "trigger %s on %s writes it, which is seen only after ttl, even if the proxy set it off; %s", trigger.Name, trigger.On, fix)
			} else if trigger.Opaque && trigger.On == t.ID() {
				r.warnf(subject, "its trigger %s runs code that is not visible here; if that writes mapped rows, which is seen only after ttl, %s", trigger.Name, fix)
			}
		}
	}
}

// unloggedCascades is for MySQL, where a feed sees only the change that sets a cascade off.
func (r *Report) unloggedCascades(ctx context.Context, db database.DB, kind schema.Changes, bound *schema.Schema, cached []*schema.Table) {
	sources, err := survey.Cascades(ctx, db)
	r.Error("database", err)
	own, err := db.Query(ctx, "SELECT DATABASE()")
	if err != nil {
		r.Error("database", err)
		return
	}
	logged := func(id string) bool {
		return strings.HasPrefix(id, own[0].At(0).Text+".") ||
			slices.ContainsFunc(bound.Tables, func(t *schema.Table) bool { return strings.HasPrefix(id, t.Namespace+".") })
	}
	for _, t := range cached {
		subject, parents := "table "+t.ID(), slices.Sorted(maps.Keys(sources[t.ID()]))
		switch outside := slices.DeleteFunc(slices.Clone(parents), logged); {
		case parents == nil:
		case kind == schema.ChangesOff:
			r.warnf(subject, "cascades from %s are not logged, and are seen only through their parents' events; publish those to the broker too", strings.Join(parents, ", "))
		case kind == schema.ChangesLog && len(outside) > 0:
			r.warnf(subject, "cascades from %s are not logged, and the feed does not cover that database, so they are seen only after ttl; map a table of it, or use changes: triggers",
				strings.Join(outside, ", "))
		default:
			r.warnf(subject, "cascades from %s fire no triggers and are not logged, so each drops all its cached rows; if they are frequent, replace them with statements of your own",
				strings.Join(parents, ", "))
		}
	}
}
