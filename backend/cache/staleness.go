package cache

import (
	"math"
	"time"

	"github.com/throughline/throughline/schema"
)

// Fences cover only the writes of proxies. Any other change is seen because a
// copy is served for at most MaxStaleness after it was last known to be right:
//
//   - just before the query that loaded it, or
//   - at the time of a feed's latest proof. The feed has invalidated whatever
//     changed until then, so the copies that are left were right.
//
// A reader must look at the proof before it looks at the copy.

// forever is later than any instant, and can still be added to one.
const forever = instant(math.MaxInt64 / 4)

// A Basis is what a Source's values are read from. The zero Basis is for values
// that no database decides, which never grow stale.
type Basis struct {
	Tables []*Table
	Opaque bool // the values also depend on what nothing vouches for
}

func (b Basis) bound() time.Duration {
	bound := forever
	for _, t := range b.Tables {
		bound = min(bound, t.MaxStaleness)
	}
	return bound
}

func (b Basis) vouchedUntil() instant {
	if b.Opaque {
		return 0
	}
	until := forever
	for _, t := range b.Tables {
		until = min(until, instant(t.vouchedUntil.Load()))
	}
	return until
}

// Vouched reports whether the values may now be older than Bound.
func (s *Source) Vouched() bool { return now() < s.basis.vouchedUntil() }

// OnlyProxies reports whether they always may.
func (s *Source) OnlyProxies() bool { return s.basis.vouchedUntil() == forever }

// Bound is the least MaxStaleness of the Source's tables.
func (s *Source) Bound() time.Duration { return s.bound }

// anyAgeUntil returns until when a copy that is looked at next may be of any age.
func (s *Source) anyAgeUntil() instant {
	if s.strong {
		return s.basis.vouchedUntil()
	}
	return max(s.basis.vouchedUntil(), s.cache.outage.excusedUntil())
}

// goodUntil returns when a copy must be read again.
func (s *Source) goodUntil(loaded, anyAgeUntil instant) instant {
	return max(loaded+s.bound, anyAgeUntil)
}

// Vouch tells all proxies that whatever had changed in these tables by asOf has
// been invalidated.
func (c *Cache) Vouch(tables []string, asOf Moment) error {
	return c.shared.vouch(tables, instant(asOf))
}

func (c *Cache) takeProof(tables []string, asOf instant) {
	for _, name := range tables {
		found, ok := c.tables.Load(name)
		if !ok {
			continue
		}
		t := found.(*Table)
		if until := int64(asOf + t.MaxStaleness); until > t.vouchedUntil.Load() {
			t.vouchedUntil.Store(until) // if two proofs race, either is true
		}
	}
}

// A proof is a row of its time by Redis's clock, and its tables. It travels on the first shard.
func (r *remote) proofChannel() string { return r.prefix + "proofs" }

func (t *tier) vouch(tables []string, asOf instant) error {
	time.Sleep(leaseWait) // the notices of other shards may still be on their way
	h := t.remotes[0].shard()
	return h.try(func(s *session) error {
		clock, err := s.readClock()
		if err != nil {
			return err
		}
		values := []schema.Value{schema.ValueOf(clock.encode(asOf))}
		for _, table := range tables {
			values = append(values, schema.ValueOf(table))
		}
		return h.publish(s, h.proofChannel(), string(schema.NewRow(values...)))
	})
}

func (r *remote) handleProof(s *session, proof schema.Row) {
	clock, err := s.readClock()
	values := proof.AppendValues(nil)
	if err != nil || len(values) == 0 || len(values[0].Text) != timeLen {
		return
	}
	var tables []string
	for _, v := range values[1:] {
		tables = append(tables, v.Text)
	}
	r.cache.takeProof(tables, clock.decode(values[0].Text))
}
