package cache

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/throughline/throughline/internal/batch"
)

const (
	// redisTimeout bounds each call to Redis and each attempt to connect.
	redisTimeout = time.Second
	// A session that ends sooner than steadySession counts as a failed attempt: a
	// Redis that refuses writes still takes connections.
	steadySession = 500 * time.Millisecond
	// reportEvery bounds the log lines of one outage.
	reportEvery = 10 * time.Second
)

// remote is the Redis tier. This file keeps it connected: any failure ends the
// session, calls fail at once until there is a new one, and what could not be
// invalidated meanwhile is made up for before that one is used.
type remote struct {
	cache   *Cache
	options redis.Options
	log     *slog.Logger
	id      string // this proxy's, in notices and the lease registry
	prefix  string // of this database's keys and channels

	fetches      batch.Queue[[]*Entry]
	renewals     batch.Queue[struct{}]
	refusedUntil atomic.Int64 // an instant
	renewing     atomic.Bool
	receipts     sync.Map    // *receipts by number
	crowded      atomic.Bool // the last write found too many lease holders to ask

	current atomic.Pointer[session] // nil while Redis is away; stored under mu
	mu      sync.Mutex
	owed    debt
	retried chan struct{} // closed after the first attempt to replace a session

	stop    context.CancelFunc
	running sync.WaitGroup
}

// A session lasts while every call succeeds and no notice can have been missed.
type session struct {
	client  *redis.Client
	notices *redis.PubSub
	until   atomic.Int64  // the end of the local lease, an instant
	echoed  chan struct{} // signals that until has moved
	ctx     context.Context
	end     context.CancelCauseFunc
}

func openRemote(o Options, c *Cache) (*remote, error) {
	options, err := redis.ParseURL(o.Redis)
	if quoting, ok := errors.AsType[*url.Error](err); ok {
		err = quoting.Err // the rest repeats the password
	}
	if err != nil {
		return nil, fmt.Errorf("redis: %w", err)
	}
	r := &remote{
		cache: c, options: *options, log: o.Log, id: newToken(),
		prefix: keyPrefix + digest(o.Database) + ":", retried: make(chan struct{}),
	}
	r.options.Protocol = 2
	r.options.MaxRetries, r.options.DialerRetries = -1, 1
	r.options.DialerRetryTimeout = time.Nanosecond
	r.options.DialTimeout, r.options.ReadTimeout, r.options.WriteTimeout = redisTimeout, redisTimeout, redisTimeout
	r.options.ContextTimeoutEnabled, r.options.DisableIdentity = true, true
	r.options.PoolSize = 64
	r.options.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	r.options.OnConnect = r.checkServer
	r.fetches = batch.Queue[[]*Entry]{Run: r.fetchAll, MaxSize: maxBatch, Patience: 3 * time.Millisecond, Lanes: 4}
	r.renewals = batch.Queue[struct{}]{Run: r.renewLease, Patience: redisTimeout, Lanes: 1}

	ctx, stop := context.WithCancel(context.Background())
	r.stop = stop
	r.running.Go(func() { r.stayConnected(ctx) })
	r.reachable()
	return r, nil
}

func (r *remote) stayConnected(ctx context.Context) {
	pauses := &backoff.ExponentialBackOff{
		InitialInterval: 10 * time.Millisecond, MaxInterval: 250 * time.Millisecond,
		Multiplier: 2, RandomizationFactor: 0.2,
	}
	var reported string
	var reportedAt instant
	for away := false; ctx.Err() == nil; {
		s, err := r.connect(ctx)
		if err == nil {
			steady := time.AfterFunc(steadySession, func() { r.log.Info("connected to Redis", "address", r.options.Addr) })
			r.running.Go(func() { r.fail(s, r.listen(s)) })
			<-s.ctx.Done()
			s.close()
			r.cache.dropAll()
			err = context.Cause(s.ctx)
			if !steady.Stop() {
				pauses.Reset()
				away = false
			}
		}
		if ctx.Err() != nil {
			return
		}
		// The first failure may be a mere timeout, and a later one the cause.
		if !away || err.Error() != reported && now()-reportedAt > reportEvery {
			r.log.Warn("Redis is away; reading from the database", "address", r.options.Addr, "error", err)
			reported, reportedAt = err.Error(), now()
		}
		if !away {
			away = true
			continue
		}
		select {
		case <-ctx.Done():
		case <-time.After(pauses.NextBackOff()):
		}
	}
}

// connect starts a session and makes it the current one.
func (r *remote) connect(ctx context.Context) (*session, error) {
	options := r.options
	s := &session{client: redis.NewClient(&options), echoed: make(chan struct{}, 1)}
	s.ctx, s.end = context.WithCancelCause(ctx)
	ctx, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	err := r.subscribe(ctx, s)
	r.cache.dropAll() // reads under way may have missed notices

	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil && r.retried == nil {
		r.retried = make(chan struct{}) // writers wait now, or they could run up new debts for ever
	}
	for err == nil && !r.owed.empty() {
		err = r.pay(s)
	}
	if err == nil {
		r.current.Store(s)
	} else {
		s.close()
	}
	if r.retried != nil {
		close(r.retried)
		r.retried = nil
	}
	return s, err
}

func (s *session) close() {
	s.end(nil)
	_ = s.notices.Close()
	_ = s.client.Close()
}

// fail ends s.
func (r *remote) fail(s *session, cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s != nil && r.current.CompareAndSwap(s, nil) {
		if s.ctx.Err() == nil {
			r.retried = make(chan struct{})
		}
		s.end(cause)
	}
}

func (r *remote) reachable() bool {
	r.mu.Lock()
	retried := r.retried
	r.mu.Unlock()
	if retried != nil {
		select {
		case <-retried:
		case <-time.After(2 * redisTimeout):
		}
	}
	return r.current.Load() != nil
}

// try makes a call on the current session.
func (r *remote) try(call func(*session) error) error {
	s := r.current.Load()
	if s == nil {
		return ErrAway
	}
	err := call(s)
	if err == nil {
		return nil
	}
	// A full Redis still deletes and publishes, which is what writers need most.
	if !isFull(err) {
		r.fail(s, err)
	}
	return fmt.Errorf("%w: %w", ErrAway, err)
}

// insist is try for a writer's calls, which are safe to repeat: one broken
// connection is no reason to write without a fence.
func (r *remote) insist(call func(*session) error) error {
	err := r.try(call)
	if err != nil && !isFull(err) && r.reachable() {
		return r.try(call)
	}
	return err
}

func isFull(err error) bool { return redis.IsOOMError(err) }

func (r *remote) status() string {
	if r.current.Load() == nil {
		return "down"
	}
	return "up"
}

func (r *remote) close() {
	r.stop()
	r.running.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.owed.empty() {
		r.log.Warn("stopping with writes that Redis has not heard of; run CACHE FLUSH once it is back")
	}
}
