package backend

import (
	"context"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/throughline/throughline/backend/cache"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/members"
	"github.com/throughline/throughline/schema"
)

const (
	// maxSelects bounds the queries of all collections. It is half of the
	// database's pool, so that slow ones leave connections for rows.
	maxSelects = 10
	// maxBatchSelects leaves some of those to other batches.
	maxBatchSelects = 4
)

func (c *collection) selection(key schema.Row) database.Selection {
	return database.Selection{Mapping: c.mapping, Key: key, Limit: c.MaxMembers + 1}
}

// load runs a query for each entry, which fails alone and gets no stamp.
func (c *collection) load(ctx context.Context, entries []*cache.Entry) error {
	return c.loadUnder(ctx, entries, make([]versions, len(entries)))
}

// loadStamped is load for entries that are to be kept.
func (c *collection) loadStamped(ctx context.Context, entries []*cache.Entry) error {
	var current entrySet
	stamps := make([]versions, len(entries))
	for i, e := range entries {
		stamps[i] = c.versionsOf(e.Key, &current, nil)
	}
	deadline, _ := ctx.Deadline()
	c.store.cache.Read(current.list, deadline)
	return c.loadUnder(ctx, entries, stamps)
}

func (c *collection) loadUnder(ctx context.Context, entries []*cache.Entry, stamps []versions) error {
	var queries errgroup.Group
	queries.SetLimit(maxBatchSelects)
	for i, e := range entries {
		queries.Go(func() error {
			e.Err = c.query(ctx, e, stamps[i].stamp())
			return nil
		})
	}
	return queries.Wait()
}

func (c *collection) query(ctx context.Context, e *cache.Entry, stamp string) error {
	if err := c.store.selects.Acquire(ctx, 1); err != nil {
		return fmt.Errorf("waiting for the queries of other collections: %w", err)
	}
	defer c.store.selects.Release(1)
	g, s := gathering{collection: c, now: time.Now()}, c.selection(e.Key)
	s.Visit = g.add
	c.store.queried.Add(1)
	if err := c.store.db.Select(ctx, s); err != nil {
		return err
	} else if g.err != nil {
		return g.err
	}
	var found members.Members
	if g.exceeds == "" { // otherwise that is cached, which spares the database the next read
		found = g.Build(c.Type)
	}
	switch e.Value = string(newSnapshot(e.Key, stamp, g.until, g.exceeds, found)); {
	case stamp == "":
		e.Life = 0
	case found == "":
		e.Life = vary(c.missingTTL)
	default:
		e.Life = vary(c.ttl)
	}
	return nil
}

// A gathering turns a key's rows into members.
type gathering struct {
	members.Builder
	collection *collection
	now        time.Time
	rows       int
	until      time.Time // when the first member expires
	exceeds    string
	err        error
	json       []byte
}

// add reports whether to go on.
func (g *gathering) add(fields []schema.Field) bool {
	c := g.collection
	if g.rows++; g.rows > c.MaxMembers {
		g.exceeds = "max_members"
		return false
	}
	if c.Query == "" && c.mapping.Table.Expiry != nil {
		at, expires := schema.ExpiryOf(fields[len(fields)-1].Value)
		if expires && !at.After(g.now) {
			return true
		} else if expires && (g.until.IsZero() || at.Before(g.until)) {
			g.until = at
		}
	}
	switch {
	case c.OfObjects():
		g.json = schema.AppendObject(g.json[:0], fields)
		g.Add(string(g.json), 0)
	case c.Type == schema.SortedSet:
		if member, score := g.field(fields, c.Member, 0), g.score(g.field(fields, c.Score, 1)); member.Value.Valid && !math.IsNaN(score) {
			g.Add(member.Value.Text, score)
		}
	default:
		if member := g.field(fields, c.Member, 0); member.Value.Valid {
			g.Add(member.Value.Text, 0)
		}
	}
	if g.Bytes() > c.MaxBytes {
		g.exceeds = "max_bytes"
	}
	return g.exceeds == "" && g.err == nil
}

// field returns the column that a query calls name, and that is at place without one.
func (g *gathering) field(fields []schema.Field, name string, place int) schema.Field {
	if g.collection.Query != "" {
		place = slices.IndexFunc(fields, func(f schema.Field) bool { return f.Column.Name == name })
	}
	if place < 0 {
		g.err = fmt.Errorf("the query of %s no longer has a column %q", g.collection.mapping.Pattern, name)
		return schema.Field{}
	}
	return fields[place]
}

// score is NaN for NULL.
func (g *gathering) score(f schema.Field) float64 {
	if !f.Value.Valid {
		return math.NaN()
	}
	if at, err := time.Parse(time.RFC3339, f.Value.Text); err == nil {
		return float64(at.UnixMicro()) / 1e6
	}
	if seconds, ok := distantTime(f.Value.Text); ok {
		return seconds
	}
	score, err := strconv.ParseFloat(f.Value.Text, 64)
	if err != nil && !math.IsInf(score, 0) {
		g.err = fmt.Errorf("score column %q of %s holds a value that is neither a number nor a timestamp", g.collection.Score, g.collection.mapping.Pattern)
	}
	return score
}

var distantForm = regexp.MustCompile(`^(\d{4,6})-(\d\d)-(\d\d) (\d\d):(\d\d):(\d\d(?:\.\d+)?)(?:\+00)?( BC)?$`)

// distantTime returns the Unix seconds of a time that RFC 3339 cannot express: one
// before Christ or after 9999, or a MySQL date with zeros in it.
func distantTime(text string) (float64, bool) {
	parts := distantForm.FindStringSubmatch(text)
	if parts == nil {
		return 0, false
	}
	part := func(i int) int {
		n, _ := strconv.Atoi(parts[i])
		return n
	}
	year := part(1)
	if parts[7] != "" {
		year = 1 - year // there is no year 0
	}
	minute := time.Date(year, time.Month(part(2)), part(3), part(4), part(5), 0, 0, time.UTC)
	seconds, _ := strconv.ParseFloat(parts[6], 64)
	return float64(minute.Unix()) + seconds, true
}
