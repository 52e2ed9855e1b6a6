package cache

import (
	"cmp"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// look is try for a call that only observes, whose failure must not end the session.
func (r *remote) look(call func(*session) error) error {
	if s := r.current.Load(); s != nil {
		return call(s)
	}
	return ErrAway
}

// first returns the shard of the queue and the notes, or nil on a single node.
func (c *Cache) first() *remote {
	if t, ok := c.shared.(*tier); ok {
		return t.remotes[0]
	}
	return nil
}

// Owed counts the invalidations that wait in memory for Redis, and gives the age
// of the oldest. A debt past its bounds counts as full.
func (c *Cache) Owed() (count int, age time.Duration) {
	t, ok := c.shared.(*tier)
	if !ok {
		return 0, 0
	}
	for _, r := range t.remotes {
		r.mu.Lock()
		if d := &r.owed; !d.empty() {
			count, age = count+cmp.Or(len(d.names), maxOwed), max(age, now()-d.since)
		}
		r.mu.Unlock()
	}
	return count, age
}

// Depth counts the queued writes, and gives the age of the oldest by Redis's clock.
func (q *Queue) Depth() (writes int, age time.Duration, err error) {
	keys := q.keys(nil)
	err = q.r.look(func(s *session) error {
		count, err := s.client.Get(s.ctx, keys[1]).Int()
		if err != nil {
			return ignoreNil(err)
		}
		oldest, err := s.client.XRangeN(s.ctx, keys[0], "-", "+", 1).Result()
		if err != nil || len(oldest) == 0 {
			return err
		}
		clock, err := s.client.Time(s.ctx).Result()
		added, _, _ := strings.Cut(oldest[0].ID, "-")
		millis, _ := strconv.ParseInt(added, 10, 64) // Redis made the ID
		writes, age = count, max(clock.Sub(time.UnixMilli(millis)), 0)
		return err
	})
	return writes, age, err
}

// Note leaves a text about a task for all proxies.
func (c *Cache) Note(task, text string) error {
	r := c.first()
	if r == nil {
		return ErrSolo
	}
	return r.look(func(s *session) error { return s.client.Set(s.ctx, r.prefix+"note:"+task, text, 0).Err() })
}

// Noted returns the last Note about a task, if there is one, in one round trip.
func (c *Cache) Noted(task string) (text string, err error) {
	r := c.first()
	if r == nil {
		return "", ErrSolo
	}
	err = r.look(func(s *session) error {
		text, err = s.client.Get(s.ctx, r.prefix+"note:"+task).Result()
		return ignoreNil(err)
	})
	return text, err
}

func ignoreNil(err error) error {
	if errors.Is(err, redis.Nil) {
		return nil
	}
	return err
}
