// Package compare runs one workload against Throughline and against the caching
// strategies that teams write by hand, and measures staleness and speed.
//
// Every row is a counter and every write adds one, so of two values the smaller is the older.
package compare

import (
	"fmt"
	"testing"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

var contenders = []contender{
	byHand("Update, then set cache", func(a *app) strategy { return updateThenSet{a} }),
	byHand("Delete, then update", func(a *app) strategy { return deleteThenUpdate{a} }),
	byHand("Update, then delete", func(a *app) strategy { return updateThenDelete{a} }),
	byHand("Delayed double delete", func(a *app) strategy { return doubleDelete{a} }),
	byHand("Logical expiry", func(a *app) strategy { return logicalExpiry{a} }),
	byHand("Delete through a queue", newQueuedDelete),
	byHand("Distributed lock", func(a *app) strategy { return distributedLock{a} }),
	byHand("Serial queue per key", func(a *app) strategy { return serialQueue{a} }),
	byHand("No cache", func(a *app) strategy { return noCache{a} }),
	throughline("fresh", "consistency: fresh"),
	throughline("strong", "consistency: strong"),
	throughline("refresh", "write: refresh"),
	throughline("behind", "write: behind"),
	throughline("eventual", "consistency: eventual"),
	throughline("stale_for", "consistency: eventual, ttl: 200ms, stale_for: 1m"),
}

// A contender is one line of the comparison.
type contender struct {
	name  string
	ours  bool
	exact bool // it promises never to be stale
	start func(testing.TB, servers) deployment
}

// A deployment is two application instances or two proxies, numbered 0 and 1.
type deployment interface {
	read(instance, row int) (int64, error)
	write(instance, row int) (int64, error) // returns the new value
	crash()                                 // stops a writer of instance 0 in mid-write
	stop()
}

// servers tells a deployment where to connect.
type servers struct {
	databaseURLs [2]string // by instance
	redisURL     string
}

const (
	rows     = 32
	firstRow = 424200 // long enough for a test to recognize it on the wire
)

func newTable(t testing.TB, server *testserver.Postgres) *harness.Database {
	return harness.PostgresOn(t, server,
		"CREATE TABLE counters (id int PRIMARY KEY, n bigint NOT NULL DEFAULT 0)",
		fmt.Sprintf("INSERT INTO counters (id) SELECT generate_series(%d, %d)", firstRow, firstRow+rows-1))
}

const selectRow = "SELECT n FROM counters WHERE id = $1"

func key(row int) string { return fmt.Sprint("counter:", row) }
