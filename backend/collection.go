package backend

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/throughline/throughline/backend/cache"
	"github.com/throughline/throughline/backend/members"
	"github.com/throughline/throughline/schema"
)

// A collection is a mapping of many rows, with the sources of its cache entries.
//
// No writer fences a key's entry. It is stamped with the versions of its groups
// that were read before its query, and is served only while they are current:
//
//  1. A writer fences the versions of the rows that it changes, and commits.
//  2. A version is stored only while none fences it, and never has the same value twice.
//  3. So a version that is current has seen no commit since it was made, nor has
//     the query that followed it.
type collection struct {
	*schema.Collection
	store   *Store
	mapping *schema.Mapping
	groups  []*group // of each dependency
	prefix  string   // of its entries' names

	// The least that its tables allow.
	ttl, missingTTL time.Duration
	cache           bool

	cached                     *cache.Table
	values, renewals, uncached *cache.Source
}

// reloadBatch is small, as each key takes a query and all are as old as the first.
const reloadBatch = 50

var errCollectionInTx = errors.New("a collection cannot be watched, nor read in a transaction that writes or watches mapped keys; " +
	"read it before or after, and watch its members' row keys")

func (s *Store) addCollection(m *schema.Mapping) {
	c := &collection{
		Collection: m.Collection, store: s, mapping: m, cached: s.groups[m.Table.ID()][0].cached,
		ttl: m.Table.TTL, missingTTL: m.Table.MissingTTL, cache: true,
	}
	// Proxies share entries only if they would load the same.
	definition := fmt.Appendln(nil, members.Format, c.Type, c.Member, c.Score, c.MaxBytes, s.db.SelectSQL(c.selection("")), c.MaxMembers, c.Viewer)
	for _, p := range c.Parameters {
		definition = fmt.Appendf(definition, "%q %q\n", p.Name, p.Column.Type)
	}
	basis := cache.Basis{Opaque: c.Opaque}
	for _, d := range c.Dependencies {
		t := d.Table
		g := s.groups[t.ID()][slices.Index(t.Groups, d.Group)]
		c.groups, c.ttl, c.missingTTL, c.cache = append(c.groups, g), min(c.ttl, t.TTL), min(c.missingTTL, t.MissingTTL), c.cache && t.Cache
		definition = fmt.Appendln(definition, g.wideName, d.Parameters, t.TTL, t.MissingTTL, t.Viewer)
		basis.Tables = append(basis.Tables, g.cached)
		basis.Opaque = basis.Opaque || t.Viewer != ""
	}
	sum := sha256.Sum256(definition)
	c.prefix = fmt.Sprintf("%sc%x", cache.Prefix(m.Table.ID()), sum[:8])
	c.values = s.cache.Source(cache.SourceOptions{Table: c.cached, Load: c.loadStamped, Basis: basis, ReloadBatch: reloadBatch})
	c.renewals = s.cache.Source(cache.SourceOptions{Load: c.renew})
	c.uncached = s.cache.Source(cache.SourceOptions{Load: c.load})
	s.collections[m.Collection] = c
}

func isCollection(key schema.Key) bool { return key.Mapping.Collection != nil }

func (c *collection) entry(source *cache.Source, key schema.Row) *cache.Entry {
	return &cache.Entry{Source: source, Name: string(appendHashed(nil, c.prefix, []byte(key))), Key: key}
}

// appendVersionName appends the name of the key's version in the i'th group, which has columns.
func (c *collection) appendVersionName(dst []byte, i int, key schema.Row) []byte {
	parts := make([]byte, 0, nameSize)
	for _, at := range c.Dependencies[i].Parameters {
		parts = schema.AppendValue(parts, key.At(at).Text)
	}
	return appendHashed(dst, c.groups[i].keyPrefix, parts)
}

// versionsOf adds the key's versions to set, and returns them in the order of a
// stamp. watch, unless nil, follows them.
func (c *collection) versionsOf(key schema.Row, set *entrySet, watch *Watch) (all versions) {
	for i, g := range c.groups {
		names := []string{g.wideName}
		if len(g.Columns) > 0 {
			names = append(names, string(c.appendVersionName(nil, i, key)))
		}
		for _, name := range names {
			e := set.add(&cache.Entry{Source: g.versions, Name: name})
			if all = append(all, e); watch != nil {
				watch.watcher.Follow(g.cached, e)
			}
		}
	}
	return all
}

type versions []*cache.Entry

// stamp is empty if one of them is fenced, or was not kept for another reason.
func (v versions) stamp() string {
	var stamp strings.Builder
	for _, e := range v {
		if e.Err != nil || e.Unkept {
			return ""
		}
		stamp.WriteString(e.Value)
	}
	return stamp.String()
}

// A snapshot is a collection's entry: a row of its stamp, the time at which a member
// expires if any does, the setting that it exceeds if any, its members and its key.
type snapshot schema.Row

func newSnapshot(key schema.Row, stamp string, until time.Time, exceeds string, m members.Members) snapshot {
	var end []byte
	if !until.IsZero() {
		end = binary.BigEndian.AppendUint64(nil, uint64(until.UnixMicro()))
	}
	return snapshot(schema.NewRow(schema.ValueOf(stamp), schema.ValueOf(string(end)), schema.ValueOf(exceeds),
		schema.ValueOf(string(m)), schema.ValueOf(string(key))))
}

func (s snapshot) stamp() string       { return schema.Row(s).At(0).Text }
func (s snapshot) exceeds() string     { return schema.Row(s).At(2).Text }
func (s snapshot) members() schema.Row { return schema.Row(schema.Row(s).At(3).Text) }
func (s snapshot) key() schema.Row     { return schema.Row(schema.Row(s).At(4).Text) }

func (s snapshot) until() (time.Time, bool) {
	end := schema.Row(s).At(1).Text
	if len(end) != 8 {
		return time.Time{}, false
	}
	return time.UnixMicro(int64(binary.BigEndian.Uint64([]byte(end)))), true
}

func (s snapshot) expired() bool {
	until, ends := s.until()
	return ends && !until.After(time.Now())
}

// holds reports whether s may be served under the current stamp.
func (s snapshot) holds(stamp string) bool { return stamp != "" && s.stamp() == stamp && !s.expired() }
