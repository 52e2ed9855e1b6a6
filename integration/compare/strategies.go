package compare

import (
	"crypto/rand"
	"errors"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	secondDeleteAfter = 500 * time.Millisecond
	lockLease         = time.Second // short, which favours the lock when its holder dies
	lockRetry         = time.Millisecond
)

type updateThenSet struct{ *app }

func (s updateThenSet) write(row int) (int64, error) {
	return s.updateThen(row, func(n int64) error { return s.redis.Set(ctx, key(row), n, ttl).Err() })
}

type deleteThenUpdate struct{ *app }

func (s deleteThenUpdate) write(row int) (int64, error) { return s.evictThenUpdate(row) }

type updateThenDelete struct{ *app }

func (s updateThenDelete) write(row int) (int64, error) {
	return s.updateThen(row, func(int64) error { return s.evict(row) })
}

// doubleDelete deletes again from a timer, so the caller does not wait.
type doubleDelete struct{ *app }

func (s doubleDelete) write(row int) (int64, error) {
	n, err := s.evictThenUpdate(row)
	if err != nil {
		return 0, err
	}
	life := s.life.Load()
	time.AfterFunc(secondDeleteAfter, func() {
		if s.life.Load() == life {
			_ = s.evict(row) // nobody is left to tell
		}
	})
	return n, nil
}

// logicalExpiry keeps a deadline beside the value, and a write brings it forward.
// Past it, readers get the old value while one of them reloads in the background.
type logicalExpiry struct{ *app }

func (s logicalExpiry) write(row int) (int64, error) {
	return s.updateThen(row, func(int64) error { return s.redis.HSet(ctx, key(row), "expires", 0).Err() })
}

func (s logicalExpiry) read(row int) (int64, error) {
	var entry struct {
		N       *int64 `redis:"n"`
		Expires int64  `redis:"expires"`
	}
	if err := s.redis.HGetAll(ctx, key(row)).Scan(&entry); err != nil {
		return 0, err
	}
	if entry.N == nil {
		return s.reload(row)
	}
	if entry.Expires < time.Now().UnixMilli() {
		unlock, err := s.tryLock(row)
		if err != nil {
			return 0, err
		}
		if unlock != nil {
			s.background.Go(func() {
				defer unlock()
				_, _ = s.reload(row) // the next reader tries again
			})
		}
	}
	return *entry.N, nil
}

func (s logicalExpiry) reload(row int) (int64, error) {
	n, err := s.load(row)
	if err != nil {
		return 0, err
	}
	return n, s.redis.HSet(ctx, key(row), "n", n, "expires", time.Now().Add(ttl).UnixMilli()).Err()
}

// queuedDelete sends deletes through a Redis Stream. Each instance has a consumer.
type queuedDelete struct{ *app }

const stream, group = "deletes", "deleters"

func newQueuedDelete(a *app) strategy {
	s := queuedDelete{a}
	a.redis.XGroupCreateMkStream(ctx, stream, group, "0") // refused for the second instance
	a.background.Go(s.consume)
	return s
}

func (s queuedDelete) write(row int) (int64, error) {
	return s.updateThen(row, func(int64) error {
		return s.redis.XAdd(ctx, &redis.XAddArgs{Stream: stream, Values: []string{"key", key(row)}}).Err()
	})
}

// consume runs until the instance's Redis client closes.
func (s queuedDelete) consume() {
	args := &redis.XReadGroupArgs{Group: group, Consumer: rand.Text(), Streams: []string{stream, ">"}}
	for {
		streams, err := s.redis.XReadGroup(ctx, args).Result()
		if err != nil {
			return
		}
		pipe := s.redis.Pipeline()
		for _, message := range streams[0].Messages {
			pipe.Del(ctx, message.Values["key"].(string))
			pipe.XAck(ctx, stream, group, message.ID)
		}
		if _, err := pipe.Exec(ctx); err != nil {
			return
		}
	}
}

// distributedLock makes writes and fills take a lock in Redis; hits take none.
// It deletes before it updates, the order that survives a crash.
type distributedLock struct{ *app }

func (s distributedLock) write(row int) (int64, error) { return s.locked(row, s.evictThenUpdate) }

func (s distributedLock) read(row int) (int64, error) {
	return s.cachedOr(row, func(row int) (int64, error) { return s.locked(row, s.app.read) })
}

func (s distributedLock) locked(row int, do func(row int) (int64, error)) (int64, error) {
	for ; ; time.Sleep(lockRetry) {
		unlock, err := s.tryLock(row)
		if err != nil {
			return 0, err
		}
		if unlock != nil {
			n, err := do(row)
			if !errors.Is(err, errCrashed) {
				unlock()
			}
			return n, err
		}
	}
}

var release = redis.NewScript(`if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end return 0`)

// tryLock returns no function if another holds the lock.
func (a *app) tryLock(row int) (unlock func(), err error) {
	name, token := "lock:"+strconv.Itoa(row), rand.Text()
	if won, err := a.redis.SetNX(ctx, name, token, lockLease).Result(); !won {
		return nil, err
	}
	return func() { release.Run(ctx, a.redis, []string{name}, token) }, nil
}

// serialQueue runs a row's writes and fills one at a time, in the memory of the
// instance that owns the row. Getting a request to that instance costs nothing here.
type serialQueue struct{ *app }

func (s serialQueue) write(row int) (int64, error) { return s.inTurn(row, s.evictThenUpdate) }

func (s serialQueue) read(row int) (int64, error) {
	return s.cachedOr(row, func(row int) (int64, error) { return s.inTurn(row, s.app.read) })
}

func (s serialQueue) inTurn(row int, do func(row int) (int64, error)) (int64, error) {
	queue := &s.queues[row-firstRow]
	queue.Lock()
	defer queue.Unlock()
	return do(row)
}

type noCache struct{ *app }

func (s noCache) read(row int) (int64, error)  { return s.load(row) }
func (s noCache) write(row int) (int64, error) { return s.update(row) }
