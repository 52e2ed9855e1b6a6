package cache

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/throughline/throughline/internal/testserver"
)

func TestADebtEmptiesTheCacheOnlyPastItsBound(t *testing.T) {
	link := testserver.NewLink(t, testserver.StartRedis(t).Addr)
	c, err := Open(Options{Redis: "redis://" + link.Addr, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	source := c.Source(SourceOptions{Table: c.Table("t", TableOptions{}), Load: func(_ context.Context, entries []*Entry) error {
		entries[0].Life = time.Hour
		return nil
	}})
	names := make([]string, maxOwed+1)
	for i := range names {
		names[i] = Prefix("t") + strconv.Itoa(i)
	}
	owed, other := names[0], Prefix("t")+"other"
	for _, debt := range []struct {
		names []string
		other Condition
	}{
		{names[:2*maxBatch+1], Served},
		{names, Idle},
		{[]string{owed, strings.Repeat("x", maxOwedBytes)}, Idle},
	} {
		for _, name := range []string{owed, other} {
			c.Read([]*Entry{{Source: source, Name: name}}, time.Now().Add(time.Minute))
		}
		link.Cut()
		if err := c.Evict(debt.names); !errors.Is(err, ErrAway) {
			t.Fatal(err)
		}
		link.Restore()
		testserver.Eventually(t, "Redis is back", c.Reachable)
		got, err := c.Inspect([]string{owed, other})
		if err != nil || got[0].Condition != Idle || got[1].Condition != debt.other {
			t.Errorf("after a debt of %d names: %v, %v", len(debt.names), got, err)
		}
	}
}

func TestRepairTellsARefusalFromAnOutage(t *testing.T) {
	server := testserver.StartRedis(t, "--user", "default", "on", "nopass", "+@all", "&*", "~*[^!]")
	c, err := Open(Options{Redis: server.URL, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	if err := c.Repair([]string{Prefix("t") + "!"}); err == nil || errors.Is(err, ErrAway) {
		t.Error("a name that the ACL refuses:", err)
	}
	server.Kill()
	if err := c.Repair([]string{Prefix("t")}); !errors.Is(err, ErrAway) {
		t.Error("without Redis:", err)
	}
}
