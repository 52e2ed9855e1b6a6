package metrics

import (
	"sync/atomic"

	"github.com/throughline/throughline/backend/cache"
	"github.com/throughline/throughline/backend/clock"
	"github.com/throughline/throughline/backend/rows"
	"github.com/throughline/throughline/schema"
)

// MappingStats count the keys of one mapping, since the last reload.
type MappingStats struct {
	Pattern                string
	Local, Redis, Database uint64 // read, by the farthest tier that was needed
	Written                uint64
}

// Tallies count keys, by the number of their mapping. Any goroutine may use them.
type Tallies []tally

type tally struct {
	read    [cache.Local + 1]atomic.Uint64
	written atomic.Uint64
}

// CountRead counts the keys that were read without an error.
func (t Tallies) CountRead(keys []schema.Key, results []rows.Result) {
	for i, result := range results {
		if result.Err == nil {
			t[keys[i].Mapping.Number].read[result.Tier].Add(1)
		}
	}
}

// CountWritten counts keys that were written.
func (t Tallies) CountWritten(keys []schema.Key) {
	for _, key := range keys {
		t[key.Mapping.Number].written.Add(1)
	}
}

func (t Tallies) stats(s *schema.Schema) []MappingStats {
	stats := make([]MappingStats, len(t))
	for i, m := range s.Mappings {
		stats[i] = MappingStats{
			Pattern:  m.Pattern,
			Local:    t[i].read[cache.Local].Load(),
			Redis:    t[i].read[cache.Redis].Load(),
			Database: t[i].read[cache.Database].Load(),
			Written:  t[i].written.Load(),
		}
	}
	return stats
}

// A Streak is one connection's local hits that are not counted yet, which spares
// each the cost of the clock and of memory that other connections write too.
type Streak struct {
	since          clock.Instant
	commands, keys int
	mapping        int // of the keys
}

// AddKey notes a key that the local tier answered.
func (s *Streak) AddKey(t Tallies, mapping int) {
	if s.mapping != mapping {
		s.countKeys(t)
		s.mapping = mapping
	}
	s.keys++
}

// AddCommand notes a command whose keys have been added.
func (s *Streak) AddCommand(arrived clock.Instant) {
	s.since = arrived
	s.commands++
}

// End counts what has been noted.
func (s *Streak) End(c *Counters, t Tallies) {
	if s.commands > 0 {
		s.countKeys(t)
		c.Time(Reads, clock.System.Now()-s.since, s.commands)
		s.commands = 0
	}
}

func (s *Streak) countKeys(t Tallies) {
	if s.keys > 0 {
		t[s.mapping].read[cache.Local].Add(uint64(s.keys))
		s.keys = 0
	}
}
