package compare

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/throughline/throughline/integration/harness"
)

const ttl = 10 * time.Minute // Throughline's default too

var (
	ctx        = context.Background()
	errCrashed = errors.New("the writer crashed")
)

// A strategy is the caching code of one application instance.
type strategy interface {
	read(row int) (int64, error)
	write(row int) (int64, error)
}

// An app is an application instance: what every strategy builds on.
type app struct {
	db               *sql.DB
	selects, updates *sql.Stmt
	redis            *redis.Client
	queues           *[rows]sync.Mutex // shared by the instances, as if each row were routed to one
	background       sync.WaitGroup
	doomed           atomic.Bool  // the next writer crashes
	life             atomic.Int64 // changes when the instance loses its memory
}

func newApp(t testing.TB, databaseURL, redisURL string, queues *[rows]sync.Mutex) *app {
	db, err := sql.Open("postgres", databaseURL)
	harness.Check(t, err)
	db.SetMaxIdleConns(clients)
	selects, err := db.Prepare(selectRow)
	harness.Check(t, err)
	updates, err := db.Prepare("UPDATE counters SET n = n + 1 WHERE id = $1 RETURNING n")
	harness.Check(t, err)
	return &app{db: db, selects: selects, updates: updates, redis: connect(t, redisURL), queues: queues}
}

func connect(t testing.TB, url string) *redis.Client {
	options, err := redis.ParseURL(url)
	harness.Check(t, err)
	options.PoolSize, options.MaxRetries, options.DialerRetries = 2*clients, -1, 1
	return redis.NewClient(options)
}

func (a *app) load(row int) (n int64, err error) {
	err = a.selects.QueryRow(row).Scan(&n)
	return n, err
}

// read is cache-aside's.
func (a *app) read(row int) (int64, error) { return a.cachedOr(row, a.fill) }

func (a *app) cachedOr(row int, miss func(row int) (int64, error)) (int64, error) {
	n, err := a.redis.Get(ctx, key(row)).Int64()
	if errors.Is(err, redis.Nil) {
		return miss(row)
	}
	return n, err
}

func (a *app) fill(row int) (int64, error) {
	n, err := a.load(row)
	if err != nil {
		return 0, err
	}
	return n, a.redis.Set(ctx, key(row), n, ttl).Err()
}

func (a *app) evict(row int) error { return a.redis.Del(ctx, key(row)).Err() }

// update commits the write. This is where a doomed writer stops dead: the row
// has changed, and whatever the strategy does next never happens.
func (a *app) update(row int) (n int64, err error) {
	if err := a.updates.QueryRow(row).Scan(&n); err != nil {
		return 0, err
	}
	if a.doomed.CompareAndSwap(true, false) {
		a.life.Add(1)
		return 0, errCrashed
	}
	return n, nil
}

func (a *app) updateThen(row int, next func(n int64) error) (int64, error) {
	n, err := a.update(row)
	if err != nil {
		return 0, err
	}
	return n, next(n)
}

func (a *app) evictThenUpdate(row int) (int64, error) {
	if err := a.evict(row); err != nil {
		return 0, err
	}
	return a.update(row)
}

// apps is the deployment of a hand-written strategy.
type apps [2]struct {
	app      *app
	strategy strategy
}

func byHand(name string, build func(*app) strategy) contender {
	return contender{name: name, start: func(t testing.TB, s servers) deployment {
		var d apps
		queues := new([rows]sync.Mutex)
		for i := range d {
			d[i].app = newApp(t, s.databaseURLs[i], s.redisURL, queues)
			d[i].strategy = build(d[i].app)
		}
		return d
	}}
}

func (d apps) read(instance, row int) (int64, error)  { return d[instance].strategy.read(row) }
func (d apps) write(instance, row int) (int64, error) { return d[instance].strategy.write(row) }
func (d apps) crash()                                 { d[0].app.doomed.Store(true) }

func (d apps) stop() {
	for _, instance := range d {
		instance.app.life.Add(1)
		instance.app.redis.Close()
		instance.app.background.Wait()
		instance.app.db.Close()
	}
}
