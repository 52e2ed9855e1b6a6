package redis

import (
	"cmp"
	"fmt"
	"strings"
	"time"
)

// Last returns the ID of the newest batch among those up to the ID upTo, or
// among all if it is empty. It is empty if there is none.
func (q *Queue) Last(upTo string) (id string, err error) {
	err = q.remote.shard().insist(func(s *session) error {
		item, err := s.Do(s.ctx, "XREVRANGE", q.streamKey(), cmp.Or(upTo, "+"), "-", "COUNT", "1")
		if len(item) > 0 {
			id = item[0]
		}
		return err
	})
	return id, err
}

// Depth counts the queued writes, and gives the age of the oldest by Redis's clock.
func (q *Queue) Depth() (writes int, age time.Duration, err error) {
	count, err := q.remote.look("GET", q.countKey())
	if err != nil || count[0] == "" {
		return 0, 0, err
	}
	oldest, err := q.remote.look("XRANGE", q.streamKey(), "-", "+", "COUNT", "1")
	if err != nil || len(oldest) == 0 {
		return 0, 0, err
	}
	now, err := q.remote.look("TIME")
	if err != nil {
		return 0, 0, err
	}
	added, _, _ := strings.Cut(oldest[0], "-")
	return number(count[0]), max(timeIn(now)-time.Duration(number(added))*time.Millisecond, 0), nil
}

// Check returns an error if this Redis cannot be trusted with the queue, or is away.
func (q *Queue) Check() error {
	var info []string
	var waitAOF error
	if err := q.remote.shard().try(func(s *session) (err error) {
		if q.options.WaitAOF {
			_, waitAOF = s.Do(s.ctx, "WAITAOF", "1", "0", "1")
		}
		info, err = s.Do(s.ctx, "INFO")
		return err
	}); err != nil {
		return err
	}
	field := func(name string) string {
		_, rest, _ := strings.Cut(info[0], "\n"+name+":")
		value, _, _ := strings.Cut(rest, "\r")
		return value
	}
	if policy := field("maxmemory_policy"); strings.HasPrefix(policy, "allkeys-") {
		return fmt.Errorf("write: behind needs a Redis that cannot evict its queue, and maxmemory-policy is %s; "+
			"run CONFIG SET maxmemory-policy volatile-lru", policy)
	}
	if waitAOF != nil {
		return fmt.Errorf("write_behind.wait_aof needs Redis 7.2 with appendonly yes; on an older one use appendfsync always instead: %w", waitAOF)
	}
	if !q.options.Volatile && field("aof_enabled") != "1" {
		return ErrVolatile
	}
	return nil
}
