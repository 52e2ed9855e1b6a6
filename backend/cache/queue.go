package cache

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/redis/go-redis/v9"

	"github.com/throughline/throughline/schema"
)

// A Queue is the Redis side of write-behind: a stream of batches of writes, and
// a pin in place of the entry of each row that they change. Both are opaque
// here. A pin has no expiry and no generation, and only Settle removes it.
type Queue struct {
	r      *remote // of the first shard
	o      schema.WriteBehind
	recent *lru.Cache[string, string] // what this proxy last stored under the names of small pins
}

const maxRecent, maxRecentSize = 1024, 4 << 10

// Queue returns the database's queue, or nil on a single node.
func (c *Cache) Queue(o schema.WriteBehind) *Queue {
	if t, ok := c.shared.(*tier); ok {
		recent, _ := lru.New[string, string](maxRecent) // the only error is for a size below 1
		return &Queue{t.remotes[0], o, recent}
	}
	return nil
}

// Reachable reports whether a write can expect to be queued.
func (q *Queue) Reachable() bool { return q.r.reachable() }

// After these errors of a Queue nothing was written, but for ErrUnsure.
var (
	ErrChanged = errors.New("the row has changed meanwhile")
	ErrFull    = errors.New("the write-behind queue is full (write_behind.queue_size)")
	ErrUnsure  = errors.New("the write may or may not be queued")

	ErrVolatile = errors.New("write: behind needs a Redis with an append-only file, or its restart would lose acknowledged writes; " +
		"set appendonly yes there, or accept the loss with write_behind: {volatile: true}")
)

// A Swap replaces an entry by a pin, if it still is what Entry.Stored was.
type Swap struct {
	Name, Stored string
	Pin          string // empty to leave it as it is
}

// Glance is Read without the database, for writes that do not need their rows.
// It reports which entries it has answered, and sets Stored of the others too.
func (q *Queue) Glance(entries []*Entry) (answered []bool, err error) {
	q.r.tier.fetch(entries)
	for _, e := range entries {
		if e.Unasked || strings.HasPrefix(e.Stored, "F") { // a direct write is under way
			return nil, ErrChanged
		}
		answered = append(answered, e.state == found)
	}
	return answered, nil
}

// A Batch is an item of the stream.
type Batch struct {
	ID, Data string
	Count    int // of its writes
}

func (q *Queue) keys(names []string) []string {
	return q.r.appendKeys([]string{q.r.prefix + "queue", q.r.prefix + "queued", q.r.registryKey()}, names)
}

// swap returns the keys and arguments that the scripts with swaps share.
func (q *Queue) swap(receipt string, swaps []Swap) (keys []string, args []any, pinned []string) {
	names := make([]string, len(swaps))
	args = append(make([]any, 0, 6+2*len(swaps)), q.r.noticeChannel(), nil, q.r.id)
	for i, s := range swaps {
		if names[i], args = s.Name, append(args, s.Stored, s.Pin); s.Pin != "" {
			pinned = append(pinned, s.Name)
		}
	}
	args[1] = q.r.notice(receipt, pinned)
	return q.keys(names), args, pinned
}

// Append queues a batch and makes its swaps, all or nothing. It returns once no
// proxy serves the old rows. It is never repeated.
func (q *Queue) Append(b Batch, swaps []Swap) error {
	var refusal, doubt error
	sent := false
	q.r.reachable()
	h := q.r.shard()
	if h.Phase == moving || now() >= h.view.excused || now() >= h.view.until && !h.named() {
		return &Premature{}
	}
	err := h.try(func(s *session) error {
		return q.r.announce(func(receipt string) (holders []string, err error) {
			keys, args, pinned := q.swap(receipt, swaps)
			var client redis.Scripter = s.client
			var conn *redis.Conn
			if q.o.WaitReplicas > 0 || q.o.WaitAOF {
				conn = s.client.WithTimeout(durableWait + redisTimeout).Conn() // WAIT is about its own connection's writes
				defer conn.Close()
				client = conn
			}
			reply, err := appendScript.Run(s.ctx, client, keys, append(args, b.Data, b.Count, q.o.QueueSize, q.o.Volatile)...).StringSlice()
			if _, answered := errors.AsType[redis.Error](err); err != nil {
				sent = !answered
				return nil, err
			}
			refusal = map[string]error{"changed": ErrChanged, "full": ErrFull, "volatile": ErrVolatile}[reply[0]]
			if refusal == nil {
				q.r.cache.drop(pinned)
				q.remember(reply[0], swaps)
				doubt = q.awaitDurable(s.ctx, conn)
			}
			return reply[1:], nil
		})
	})
	if refusal != nil {
		return refusal
	}
	if doubt != nil {
		return fmt.Errorf("%w: %w", ErrUnsure, doubt)
	} else if sent {
		return fmt.Errorf("%w: %w", ErrUnsure, err)
	}
	return err
}

func (q *Queue) remember(batch string, swaps []Swap) {
	for _, s := range swaps {
		if s.Pin != "" && len(s.Pin) < maxRecentSize {
			q.recent.Add(s.Name, "P"+batch+" "+s.Pin)
		}
	}
}

// Guess answers entries with the pins that this proxy last gave them, if it has
// them all. That saves a hot row a round trip, and only Append can confirm it.
func (q *Queue) Guess(entries []*Entry) bool {
	guesses := make([]Entry, len(entries))
	for i, e := range entries {
		stored, _ := q.recent.Peek(e.Name)
		guesses[i] = *e
		if (codec{}).decode(stored, &guesses[i]); guesses[i].state != found {
			return false
		}
	}
	for i, e := range entries {
		*e = guesses[i]
	}
	return true
}

// durableWait covers appendfsync everysec, which may put a sync off for 2 seconds.
const durableWait = 3 * time.Second

func (q *Queue) awaitDurable(ctx context.Context, conn *redis.Conn) error {
	if n := q.o.WaitReplicas; n > 0 {
		if have, err := conn.Do(ctx, "WAIT", n, durableWait.Milliseconds()).Int(); err != nil || have < n {
			return errors.Join(fmt.Errorf("%d of %d replicas confirmed it (write_behind.wait_replicas)", have, n), err)
		}
	}
	if q.o.WaitAOF {
		if have, err := conn.Do(ctx, "WAITAOF", 1, 0, durableWait.Milliseconds()).Int64Slice(); err != nil || have[0] < 1 {
			return errors.Join(errors.New("it is not known to be on disk (write_behind.wait_aof)"), err)
		}
	}
	return nil
}

// Repin corrects pins, all or none.
func (q *Queue) Repin(swaps []Swap) error {
	keys, args, pinned := q.swap("", swaps)
	var done bool
	err := q.r.shard().try(func(s *session) (err error) {
		done, err = repinScript.Run(s.ctx, s.client, keys, args...).Bool()
		return err
	})
	if err == nil && !done {
		return ErrChanged
	}
	q.r.cache.drop(pinned)
	return err
}

// A View is part of the queue and some rows' pins, as of one moment.
type View struct {
	Batches []Batch
	ToEnd   bool
	Pins    []Swap // each has an empty Pin if the row is not pinned
}

// Read returns the batches that follow the one with the ID after, or the first
// ones if it is empty, up to a bounded size.
func (q *Queue) Read(after string, names []string) (v View, err error) {
	var reply []string
	if err := q.r.shard().try(func(s *session) (err error) {
		reply, err = readScript.Run(s.ctx, s.client, q.keys(names), after).StringSlice()
		return err
	}); err != nil {
		return v, err
	}
	v.ToEnd = reply[0] == "end"
	for i, name := range names {
		v.Pins = append(v.Pins, Swap{name, reply[1+i], pinIn(reply[1+i])})
	}
	for rest := reply[1+len(names):]; len(rest) > 0; rest = rest[3:] {
		count, _ := strconv.Atoi(rest[1])
		v.Batches = append(v.Batches, Batch{rest[0], rest[2], count})
	}
	return v, nil
}

// pinIn returns the pin that an entry holds, if it holds one.
func pinIn(stored string) string {
	if !strings.HasPrefix(stored, "P") {
		return ""
	}
	_, pin, _ := strings.Cut(stored, " ")
	return pin
}

// Settle removes batches that the database has, and the pins of those among
// their rows that no later batch changes. It returns the rows that stay pinned.
func (q *Queue) Settle(batches []Batch, names []string) (pinned []string, err error) {
	args := []any{q.r.noticeChannel(), q.r.notice("", names)}
	for _, b := range batches {
		args = append(args, b.ID, b.Count)
	}
	var places []int64
	err = q.r.shard().try(func(s *session) (err error) {
		places, err = settleScript.Run(s.ctx, s.client, q.keys(names), args...).Int64Slice()
		return err
	})
	q.r.cache.drop(names)
	for _, i := range places {
		pinned = append(pinned, names[i])
	}
	return pinned, err
}

// Last returns the ID of the newest batch among those up to the ID upTo, or
// among all if it is empty. It is empty if there is none.
func (q *Queue) Last(upTo string) (id string, err error) {
	if upTo == "" {
		upTo = "+"
	}
	err = q.r.shard().insist(func(s *session) error {
		items, err := s.client.XRevRangeN(s.ctx, q.keys(nil)[0], upTo, "-", 1).Result()
		if len(items) > 0 {
			id = items[0].ID
		}
		return err
	})
	return id, err
}

// Check returns an error if this Redis cannot be trusted with the queue, or is away.
func (q *Queue) Check() error {
	var info *redis.InfoCmd
	var waitAOF error
	if err := q.r.shard().try(func(s *session) error {
		if q.o.WaitAOF {
			waitAOF = s.client.Do(s.ctx, "WAITAOF", 1, 0, 1).Err()
		}
		info = s.client.InfoMap(s.ctx)
		return info.Err()
	}); err != nil {
		return err
	}
	if policy := info.Item("Memory", "maxmemory_policy"); strings.HasPrefix(policy, "allkeys-") {
		return fmt.Errorf("write: behind needs a Redis that cannot evict its queue, and maxmemory-policy is %s; "+
			"run CONFIG SET maxmemory-policy volatile-lru", policy)
	}
	if waitAOF != nil {
		return fmt.Errorf("write_behind.wait_aof needs Redis 7.2 with appendonly yes; on an older one use appendfsync always instead: %w", waitAOF)
	}
	if !q.o.Volatile && info.Item("Persistence", "aof_enabled") != "1" {
		return ErrVolatile
	}
	return nil
}
