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
// the proxy knowing which rows, where max_staleness does not make up for that.
func (r *Report) Unseen(ctx context.Context, db database.DB, config *schema.Config, bound *schema.Schema) {
	cached := slices.DeleteFunc(slices.Clone(bound.Tables), func(t *schema.Table) bool { return !t.Cache })
	if trusting := slices.DeleteFunc(slices.Clone(cached), func(t *schema.Table) bool { return !t.OnlyProxies }); len(trusting) > 0 {
		r.otherWriters(ctx, db, trusting)
	}
	if config.Changes != schema.ChangesOff && db.Dialect().HidesCascades() {
		r.unloggedCascades(ctx, db, cached)
	}
}

// otherWriters is for tables of which the file says that only proxies write them.
func (r *Report) otherWriters(ctx context.Context, db database.DB, tables []*schema.Table) {
	const fix = "remove changes: off"
	sources, err := survey.Cascades(ctx, db)
	r.Error("database", err)
	triggers, err := survey.Triggers(ctx, db)
	r.Error("database", err)
	for _, t := range tables {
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
func (r *Report) unloggedCascades(ctx context.Context, db database.DB, cached []*schema.Table) {
	sources, err := survey.Cascades(ctx, db)
	r.Error("database", err)
	for _, t := range cached {
		if parents := slices.Sorted(maps.Keys(sources[t.ID()])); parents != nil {
			r.warnf("table "+t.ID(), "cascades from %s fire no triggers and are not logged, so each drops all its cached rows; "+
				"if they are frequent, replace them with statements of your own", strings.Join(parents, ", "))
		}
	}
}
