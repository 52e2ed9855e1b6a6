// Package triggers is the change feed that needs no access to a log. Triggers
// write the keys of changed rows to an outbox table, in the writer's own
// transaction, so an event is visible exactly when its change is. What triggers
// cannot see, the follower finds by watching the catalog.
package triggers

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/install"
	"github.com/throughline/throughline/schema"
)

const (
	outboxTable   = install.Prefix + "outbox"
	watchedTable  = install.Prefix + "watched"  // the tables of all mapping files, each with its last fingerprint
	followerTable = install.Prefix + "follower" // one row: the lease
)

// A Feed is a changes.Feed, a changes.Prover and an install.Part.
type Feed struct {
	Log *slog.Logger

	db      database.DB
	dialect dialect
	tables  []string // IDs
	mapped  []*schema.Table
	helpers install.Parts
	traits

	name, cache string                   // this proxy's and its cache's, in the lease
	following   atomic.Pointer[follower] // the last one
}

// New returns the feed for these tables. It does all its work through db. Feeds that
// are given the same cache deliver to the same one; the empty name is shared with none.
func New(db database.DB, cache string, tables []*schema.Table) *Feed {
	f := &Feed{Log: slog.Default(), db: db, mapped: tables, name: rand.Text()}
	f.cache = digest(cmp.Or(cache, f.name))
	f.dialect = dialectOf(db)
	f.traits = f.dialect.traits()
	f.helpers = install.Parts{
		install.Table{DB: db, Name: outboxTable, Version: 1, Columns: "id " + f.eventID + ", source {name}, old_keys {text}, new_keys {text}"},
		install.Table{DB: db, Name: watchedTable, Version: 1, Columns: "source {name} PRIMARY KEY, fingerprint {name}"},
		install.Table{DB: db, Name: followerTable, Version: 1, Columns: "id integer PRIMARY KEY, holder {name}, expires bigint"},
	}
	for _, t := range tables {
		f.tables = append(f.tables, t.ID())
	}
	return f
}

// A trigger is named for the table that it reports on and for its own text, so
// its name tells whether it is up to date.
type trigger struct {
	name, on   string   // on is a table's ID
	create     []string // of a wanted one
	drop, body string   // of a present one
	disabled   bool
	harmful    bool     // to the application, so that any file's install replaces it
	mend       []string // for a present one that some sessions skip: what makes it fire in all
}

func (t trigger) reportsOn(id string) bool { return strings.HasPrefix(t.name, namePrefix(id)) }

func (t trigger) same(other trigger) bool {
	return t.name == other.name && t.on == other.on && t.disabled == other.disabled
}

// ownName is a regular expression for the names of triggers and their functions.
const ownName = "^" + install.Prefix + "[0-9a-f]{12}_[0-9a-f]{12}"

func namePrefix(source string) string { return install.Prefix + digest(source) + "_" }

// A difference is what separates the installed triggers from the wanted ones.
type difference struct{ missing, outdated, kept []trigger }

func (f *Feed) compare(ctx context.Context, ids ...string) (d difference, err error) {
	if err := f.dialect.checkServer(ctx); err != nil {
		return d, err
	}
	if d.kept, err = f.dialect.present(ctx); err != nil {
		return d, err
	}
	for _, id := range ids {
		wanted, known, err := f.wanted(ctx, id, d.kept)
		if err != nil {
			return d, err
		}
		if !known {
			continue
		}
		d.kept = slices.DeleteFunc(d.kept, func(p trigger) bool {
			outdated := p.reportsOn(id) && !slices.ContainsFunc(wanted, p.same)
			if outdated {
				d.outdated = append(d.outdated, p)
			}
			return outdated
		})
		d.missing = append(d.missing, slices.DeleteFunc(wanted, func(w trigger) bool { return slices.ContainsFunc(d.kept, w.same) })...)
	}
	return d, nil
}

// wanted returns the triggers that should report on a table, if that is known.
func (f *Feed) wanted(ctx context.Context, id string, present []trigger) (wanted []trigger, known bool, err error) {
	if id == outboxTable {
		wanted, err = f.dialect.safeguards(ctx)
		return wanted, true, err
	}
	t, err := f.db.Describe(ctx, id)
	if t == nil || err != nil {
		return nil, false, err
	}
	t = t.WithGroups(f.mapped)
	// What another file's collections had reported stays, so that all files agree.
	t.Groups = append(slices.Clip(t.Groups), reported(t, present))
	wanted, err = f.dialect.wanted(ctx, t)
	return wanted, true, err
}

// own returns what this file needs triggers to report on.
func (f *Feed) own() []string { return append([]string{outboxTable}, f.tables...) }

// harmed returns the tables of other files whose triggers are harmful.
func (f *Feed) harmed(ctx context.Context, watched map[string]string) (ids []string, err error) {
	present, err := f.dialect.present(ctx)
	for _, id := range slices.Sorted(maps.Keys(watched)) {
		if !slices.Contains(f.tables, id) && slices.ContainsFunc(present, func(t trigger) bool { return t.harmful && t.reportsOn(id) }) {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// Install implements install.Part. Changes that fall between an outdated trigger
// and its successor are covered, as the table's fingerprint changes.
func (f *Feed) Install(ctx context.Context) ([]string, error) {
	statements, err := f.helpers.Install(ctx)
	if err != nil {
		return nil, err
	}
	var watched map[string]string
	if f.helpers[1].Check(ctx) == nil {
		if watched, err = f.watched(ctx); err != nil {
			return nil, err
		}
	}
	harmed, err := f.harmed(ctx, watched)
	if err != nil {
		return nil, err
	}
	d, err := f.compare(ctx, append(f.own(), harmed...)...)
	if err != nil {
		return nil, err
	}
	drops, err := f.drop(ctx, d.outdated, append(d.kept, d.missing...))
	if err != nil {
		return nil, err
	}
	statements = append(statements, drops...)
	for _, t := range d.missing {
		statements = append(statements, t.create...)
	}
	for _, t := range d.kept {
		if slices.ContainsFunc(f.own(), t.reportsOn) {
			statements = append(statements, t.mend...)
		}
	}
	for _, id := range f.unwatched(watched) {
		statements = append(statements, f.dialect.insertNew(watchedTable+" (source)", f.dialect.literal(id)))
	}
	return statements, nil
}

// unwatched returns the feed's tables whose DDL no follower would notice.
func (f *Feed) unwatched(watched map[string]string) []string {
	return slices.DeleteFunc(slices.Clone(f.tables), func(id string) bool { _, ok := watched[id]; return ok })
}

func (f *Feed) checkWatched(ctx context.Context) error {
	watched, err := f.watched(ctx)
	ids := f.unwatched(watched)
	if err != nil || len(ids) == 0 {
		return err
	}
	return fmt.Errorf("%s does not list %s; %w", watchedTable, strings.Join(ids, ", "), install.ErrMissing)
}

func (f *Feed) drop(ctx context.Context, dropped, kept []trigger) (statements []string, err error) {
	for _, t := range dropped {
		statements = append(statements, t.drop)
	}
	rest, err := f.dialect.unused(ctx, kept)
	return append(statements, rest...), err
}

// Uninstall implements install.Part, for the tables of every mapping file.
func (f *Feed) Uninstall(ctx context.Context) ([]string, error) {
	present, err := f.dialect.present(ctx)
	if err != nil {
		return nil, err
	}
	drops, err := f.drop(ctx, present, nil)
	if err != nil {
		return nil, err
	}
	tables, err := f.helpers.Uninstall(ctx)
	return append(drops, tables...), err
}

// Check implements install.Part.
func (f *Feed) Check(ctx context.Context) error {
	problems := f.helpers.Check(ctx)
	if problems == nil {
		problems = f.checkRights(ctx)
	}
	if problems == nil {
		problems = f.checkWatched(ctx)
	}
	d, err := f.compare(ctx, f.own()...)
	if err != nil || len(d.missing) == 0 {
		return errors.Join(problems, err)
	}
	var lacking []string
	for _, t := range d.missing {
		lacking = append(lacking, t.on)
	}
	slices.Sort(lacking)
	tables := strings.Join(slices.Compact(lacking), ", ")
	err = fmt.Errorf("the triggers on %s are missing, disabled or out of date; %w%s", tables, install.ErrMissing, f.unseen)
	return errors.Join(problems, err)
}

// checkRights tries the follower's statements on no rows.
func (f *Feed) checkRights(ctx context.Context) (problems error) {
	if !f.db.Dialect().HasAccounts() {
		return nil
	}
	grantee, err := install.Grantee(ctx, f.db)
	if err != nil {
		return err
	}
	for _, table := range []string{outboxTable, watchedTable, followerTable} {
		for _, probe := range []string{"DELETE FROM %s", "UPDATE %s SET format_1 = format_1", "INSERT INTO %[1]s SELECT * FROM %[1]s"} {
			if _, err := f.db.Query(ctx, fmt.Sprintf(probe, table)+" WHERE 1 = 0"); err != nil {
				problems = errors.Join(problems, fmt.Errorf("%w; run: GRANT SELECT, INSERT, UPDATE, DELETE ON %s TO %s", err, table, grantee))
				break
			}
		}
	}
	return problems
}
