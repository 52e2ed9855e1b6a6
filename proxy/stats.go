package proxy

import (
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/throughline/throughline/backend"
)

// MappingStats count the keys of one mapping, since the last reload.
type MappingStats struct {
	Pattern                string
	Local, Redis, Database uint64 // read, by the farthest tier that was needed
	Written                uint64
}

// LatencyBounds are the upper ends of a Latency's buckets.
var LatencyBounds = [...]time.Duration{
	10 * time.Microsecond, 25 * time.Microsecond, 50 * time.Microsecond, 100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond, time.Second, 2500 * time.Millisecond, 5 * time.Second,
}

// A Latency counts commands by how long the batch took that answered them.
type Latency struct {
	Buckets [len(LatencyBounds) + 1]uint64 // not cumulative; the last has no bound
	Seconds float64                        // of all commands together
}

// Count returns the number of commands.
func (l Latency) Count() (count uint64) {
	for _, n := range l.Buckets {
		count += n
	}
	return count
}

// quantile estimates the time within which a share q of the commands was answered.
func (l Latency) quantile(q float64) time.Duration {
	left, floor := q*float64(l.Count()), time.Duration(0)
	for i, bound := range LatencyBounds {
		n := float64(l.Buckets[i])
		if left <= n {
			return floor + time.Duration(left/max(n, 1)*float64(bound-floor))
		}
		left, floor = left-n, bound
	}
	return floor
}

type histogram struct {
	buckets [len(LatencyBounds) + 1]atomic.Uint64
	micros  atomic.Uint64
}

func (h *histogram) add(took time.Duration, commands int) {
	i, _ := slices.BinarySearch(LatencyBounds[:], took)
	h.buckets[i].Add(uint64(commands))
	h.micros.Add(uint64((took * time.Duration(commands)).Round(time.Microsecond).Microseconds()))
}

func (h *histogram) read() (l Latency) {
	for i := range l.Buckets {
		l.Buckets[i] = h.buckets[i].Load()
	}
	l.Seconds = float64(h.micros.Load()) / 1e6
	return l
}

type tally struct {
	read    [backend.Local + 1]atomic.Uint64
	written atomic.Uint64
}

// errorCodes are the kinds of error that are counted. The first stands for all others too.
var errorCodes = [...]string{"ERR", "WRONGTYPE", "EXECABORT", "NOAUTH", "NOPERM", "WRONGPASS", "TRYAGAIN", "UNKNOWN"}

func (s *Server) countError(text string) {
	code, _, _ := strings.Cut(text, " ")
	s.errors[max(slices.Index(errorCodes[:], code), 0)].Add(1)
}

func (e *edition) mappingStats() []MappingStats {
	stats := make([]MappingStats, len(e.tallies))
	for i, m := range e.schema.Mappings {
		t := &e.tallies[i]
		stats[i] = MappingStats{m.Pattern, t.read[backend.Local].Load(), t.read[backend.Redis].Load(), t.read[backend.Database].Load(), t.written.Load()}
	}
	return stats
}

// A streak is local hits that are not counted yet, which spares each the cost of
// the clock and of memory that other connections write too.
type streak struct {
	since          backend.Moment
	commands, keys int
	mapping        int // of the keys
}

// hit notes a key that the local tier answered.
func (c *conn) hit(mapping int) {
	s := &c.run.streak
	if s.mapping != mapping {
		c.countKeys()
	}
	s.since, s.mapping, s.keys = c.run.arrived, mapping, s.keys+1
}

func (c *conn) countKeys() {
	if s := &c.run.streak; s.keys > 0 {
		c.tallies[s.mapping].read[backend.Local].Add(uint64(s.keys))
		s.keys = 0
	}
}

func (c *conn) countHits() {
	if s := &c.run.streak; s.commands > 0 {
		c.countKeys()
		c.server.latency[reading].add(time.Duration(backend.Now()-s.since), s.commands)
		s.commands = 0
	}
}

func (c *conn) countWritten(req *request) {
	for _, key := range req.keys {
		c.tallies[key.Mapping.Number].written.Add(1)
	}
}

// timed records that requests, begun at start, have their answers.
func (c *conn) timed(r route, start backend.Moment, requests []request) {
	took := time.Duration(backend.Now() - start)
	c.server.latency[r].add(took, len(requests))
	if took >= c.server.slowlog.threshold {
		c.logSlow(took, requests)
	}
}
