package cache

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/throughline/throughline/backend/cache/epoch"
	"github.com/throughline/throughline/backend/cache/redis"
	"github.com/throughline/throughline/backend/cache/redis/link"
	"github.com/throughline/throughline/backend/cache/shared"
	"github.com/throughline/throughline/backend/clock"
)

// A node is a Cache with one table, whose entries are empty and last for an hour.
type node struct {
	*Cache
	redis  *redis.Tier
	source *Source
}

type noRecord struct{ epoch.Record }

func (noRecord) Read(context.Context) (_, _ string, err error) { return "", "", epoch.ErrNoRecord }

// open returns a single node for an empty url.
func open(t *testing.T, url string) node {
	t.Helper()
	var n node
	o := Options{Shared: &shared.SingleNode{}, LocalBytes: 1 << 20, Clock: clock.System, Log: slog.New(slog.DiscardHandler)}
	if url != "" {
		deployment, err := link.Open(url)
		if err != nil {
			t.Fatal(err)
		}
		n.redis = redis.New(redis.Options{Deployment: deployment, Record: noRecord{}, Clock: o.Clock, Log: o.Log})
		o.Shared = n.redis
	}
	var err error
	if n.Cache, err = Open(o); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(n.Close)
	n.source = n.Source(SourceOptions{Table: n.Table("t", TableOptions{}), Load: func(_ context.Context, entries []*Entry) error {
		entries[0].Life = time.Hour
		return nil
	}})
	return n
}

func (n node) read(name string) *Entry {
	e := n.source.Entry(name, "")
	n.Read([]*Entry{e}, time.Now().Add(time.Minute))
	return e
}

const name = "t\x00row"

// serves reports whether the local copy of name may be served without a new lease.
func (n node) serves() bool {
	at, until := n.clock.Now(), n.shared.LeasedUntil(&n.source.table.shared, 0)
	return n.source.lookUp([]byte(name), at, false).Usable && at < until
}
