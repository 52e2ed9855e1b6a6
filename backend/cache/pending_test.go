package cache

import (
	"errors"
	"strconv"
	"strings"
	"testing"

	"github.com/throughline/throughline/backend/cache/redis"
	"github.com/throughline/throughline/backend/cache/shared"
	"github.com/throughline/throughline/internal/testserver"
)

func TestPendingInvalidationsEmptyTheCacheOnlyPastTheirBound(t *testing.T) {
	t.Parallel()
	toRedis := testserver.NewLink(t, testserver.StartRedis(t).Addr)
	n := open(t, "redis://"+toRedis.Addr)
	names := make([]string, redis.MaxPending+1)
	for i := range names {
		names[i] = shared.Prefix("t") + strconv.Itoa(i)
	}
	first, other := names[0], shared.Prefix("t")+"other"
	for _, pending := range []struct {
		names []string
		other shared.Condition
	}{
		{names[:2*shared.MaxBatch+1], shared.Served},
		{names, shared.Idle},
		{[]string{first, strings.Repeat("x", redis.MaxPendingBytes)}, shared.Idle},
	} {
		n.read(first)
		n.read(other)
		toRedis.Cut()
		if err := n.Invalidate(pending.names, Everywhere); !errors.Is(err, shared.ErrAway) {
			t.Fatal(err)
		}
		toRedis.Restore()
		testserver.Eventually(t, "Redis is back", n.Reachable)
		got, err := n.redis.Inspect([]string{first, other})
		if err != nil || got[0].Condition != shared.Idle || got[1].Condition != pending.other {
			t.Errorf("after %d pending names: %v, %v", len(pending.names), got, err)
		}
	}
}

func TestRepairTellsARefusalFromAnOutage(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t, "--user", "default", "on", "nopass", "+@all", "&*", "~*[^!]")
	n := open(t, server.URL)
	if err := n.Invalidate([]string{shared.Prefix("t") + "!"}, Repaired); err == nil || errors.Is(err, shared.ErrAway) {
		t.Error("a name that the ACL refuses:", err)
	}
	server.Kill()
	if err := n.Invalidate([]string{shared.Prefix("t")}, Repaired); !errors.Is(err, shared.ErrAway) {
		t.Error("without Redis:", err)
	}
}
