package cache

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/throughline/throughline/backend/batch"
	"github.com/throughline/throughline/backend/topology"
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

// A remote keeps one shard connected: any failure ends the session, calls fail
// at once until there is a new one, and what could not be invalidated meanwhile
// is made up for before that one is used.
type remote struct {
	tier   *tier
	cache  *Cache
	number int
	log    *slog.Logger
	id     string // this proxy's, in notices and the lease registry
	prefix string // of the shard's keys and channels

	renewals     batch.Queue[struct{}]
	refusedUntil atomic.Int64 // an instant
	renewing     atomic.Bool
	receipts     sync.Map     // *receipts by number
	crowded      atomic.Bool  // the last write found too many lease holders to ask
	cutOff       atomic.Int64 // writes that wait to go without it

	current atomic.Pointer[session] // nil while Redis is away; stored under mu
	mu      sync.Mutex
	owed    debt
	retried chan struct{} // closed after the first attempt to replace a session
}

// A session lasts while every call succeeds and no notice can have been missed.
type session struct {
	master  string // as the view had it
	client  *redis.Client
	notices *redis.PubSub
	until   atomic.Int64  // the end of the local lease, an instant
	echoed  chan struct{} // signals that until has moved
	clock   atomic.Pointer[redisClock]
	ctx     context.Context
	end     context.CancelCauseFunc
}

var errDeposed = errors.New("it is no longer the master")

func newRemote(t *tier, number int, prefix string) *remote {
	r := &remote{tier: t, cache: t.cache, number: number, log: t.log, id: newToken(), prefix: prefix, retried: make(chan struct{})}
	if r.sharded() {
		r.log = r.log.With("shard", number)
	}
	r.renewals = batch.Queue[struct{}]{Run: r.renewLease, Patience: redisTimeout, Lanes: 1}
	return r
}

func (r *remote) sharded() bool { return r.tier.deployment.Kind == topology.Cluster }

// shard returns r under the current view.
func (r *remote) shard() *shard { return &r.tier.view.Load().shards[r.number] }

func (r *remote) dial(addr string) *redis.Client {
	o := r.tier.deployment.Node(addr)
	o.Protocol = 2
	o.MaxRetries, o.DialerRetries, o.DialerRetryTimeout = -1, 1, time.Nanosecond
	o.DialTimeout, o.ReadTimeout, o.WriteTimeout = redisTimeout, redisTimeout, redisTimeout
	o.ContextTimeoutEnabled, o.DisableIdentity = true, true
	o.PoolSize = 64
	o.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	o.OnConnect = r.checkServer
	return redis.NewClient(&o)
}

// probe returns nil if the server at addr takes this shard's writes.
func (r *remote) probe(ctx context.Context, addr string) error {
	client := r.dial(addr)
	defer client.Close()
	return client.Ping(ctx).Err() // after checkServer
}

// address returns where to find a view's master.
func (r *remote) address(ctx context.Context, master string) string {
	if d := r.tier.deployment; d.Kind == topology.Single {
		layout, _ := d.Discover(ctx) // which asks nobody
		return layout.Masters[0]
	}
	return master
}

func (r *remote) stayConnected(ctx context.Context) {
	pauses := &backoff.ExponentialBackOff{
		InitialInterval: 10 * time.Millisecond, MaxInterval: 250 * time.Millisecond,
		Multiplier: 2, RandomizationFactor: 0.2,
	}
	var reported string
	var reportedAt instant
	for away := false; ctx.Err() == nil; {
		master := r.shard().Master
		addr := r.address(ctx, master)
		s, err := r.connect(ctx, master, addr)
		if err == nil {
			steady := time.AfterFunc(steadySession, func() { r.log.Info("connected to Redis", "address", addr) })
			r.tier.running.Go(func() { r.fail(s, r.listen(s)) })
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
			r.log.Warn("Redis is away; reading from the database", "address", addr, "error", err)
			reported, reportedAt = err.Error(), now()
		}
		if !away {
			away = true
			continue
		}
		pause(ctx, pauses.NextBackOff(), nil)
	}
}

// connect starts a session and makes it the current one.
func (r *remote) connect(ctx context.Context, master, addr string) (*session, error) {
	s := &session{master: master, client: r.dial(addr), echoed: make(chan struct{}, 1)}
	s.ctx, s.end = context.WithCancelCause(ctx)
	s.notices = s.client.Subscribe(ctx)
	ctx, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	err := errors.New("no master is known")
	if addr != "" {
		err = r.subscribe(ctx, s)
	}
	if err == nil {
		r.cache.dropAll() // reads under way may have missed notices
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil && r.retried == nil {
		r.retried = make(chan struct{}) // writers wait now, or they could run up new debts for ever
	}
	for err == nil && !r.owed.empty() {
		err = r.pay(s)
	}
	if err == nil {
		r.current.Store(s) // if the master has changed meanwhile, the next view ends it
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
	return r.connected()
}

func (r *remote) connected() bool { return r.current.Load() != nil }

// session returns the current one, if it is with the view's master.
func (h *shard) session() *session {
	if s := h.current.Load(); s != nil && s.master == h.Master {
		return s
	}
	return nil
}

// try makes a call on the current session.
func (h *shard) try(call func(*session) error) error {
	s := h.session()
	if s == nil {
		return ErrAway
	}
	err := call(s)
	if err == nil {
		return nil
	}
	// A full Redis still deletes and publishes, which is what writers need most.
	if !isFull(err) {
		h.fail(s, err)
	}
	return fmt.Errorf("%w: %w", ErrAway, err)
}

// insist is try for a writer's calls, which are safe to repeat: one broken
// connection is no reason to write without a fence.
func (h *shard) insist(call func(*session) error) error {
	err := h.try(call)
	if err != nil && !isFull(err) && h.reachable() {
		return h.try(call)
	}
	return err
}

func isFull(err error) bool { return redis.IsOOMError(err) }
