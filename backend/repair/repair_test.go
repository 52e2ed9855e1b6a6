package repair

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/database/mysql"
	"github.com/throughline/throughline/backend/database/postgres"
	"github.com/throughline/throughline/backend/database/sqlite"
	"github.com/throughline/throughline/backend/install"
	"github.com/throughline/throughline/internal/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func onEachDatabase(t *testing.T, test func(*testing.T, context.Context, *Tables)) {
	for name, open := range map[string]func(*testing.T) (database.DB, error){
		"postgres": func(t *testing.T) (database.DB, error) {
			return postgres.Open(t.Context(), testserver.SharedPostgres(t).NewDatabase(t))
		},
		"mysql": func(t *testing.T) (database.DB, error) {
			return mysql.Open(t.Context(), testserver.SharedMySQL(t).NewDatabase(t))
		},
		"sqlite": func(t *testing.T) (database.DB, error) {
			path := filepath.Join(t.TempDir(), "test.db")
			check(t, os.WriteFile(path, nil, 0o600))
			return sqlite.Open(t.Context(), "sqlite:"+path)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, err := open(t)
			check(t, err)
			defer db.Close()
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			defer cancel()
			if _, err := Open(ctx, db); !errors.Is(err, install.ErrMissing) {
				t.Fatal("before installing:", err)
			}
			statements, err := Part(db).Install(ctx)
			check(t, err)
			check(t, install.Run(ctx, db, statements))
			tables, err := Open(ctx, db)
			check(t, err)
			test(t, ctx, tables)
		})
	}
}

func TestOnlyAnItemsOwnFailuresKillIt(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, ctx context.Context, tables *Tables) {
		const poison = "t\x00\xffpoison"
		for _, name := range []string{"a", poison, "b", "rolled back"} {
			_ = tables.transact(ctx, func(tx database.Tx) error {
				check(t, tables.Enqueue(ctx, tx, []string{name}))
				if name == "rolled back" {
					return errors.New(name)
				}
				return nil
			})
		}
		var done []string
		var log bytes.Buffer
		outage := errors.New("away")
		away := true
		tries := 0
		drain := Drain{tables, func(names []string) error {
			switch {
			case away:
				return outage
			case slices.Contains(names, poison):
				if len(names) == 1 {
					tries++
				}
				return errors.New("refused \x00\xff")
			}
			done = append(done, names...)
			return nil
		}, outage, slog.New(slog.NewTextHandler(&log, nil))}

		now := time.Now()
		for range 2 * maxTries {
			now = now.Add(maxPause)
			if _, err := drain.Round(ctx, now); !errors.Is(err, outage) {
				t.Fatal("in an outage:", err)
			}
		}
		away = false
		for want := 1; want <= maxTries; want++ {
			if log.Len() > 0 {
				t.Fatal("it died early:", log.String())
			}
			now = now.Add(maxPause)
			for range 2 { // the second finds it backing off
				_, err := drain.Round(ctx, now)
				check(t, err)
			}
			if tries != want || !slices.Equal(done, []string{"a", "b"}) {
				t.Fatalf("after %d rounds: %d tries, and %q done", want, tries, done)
			}
		}
		letters, err := tables.Letters(ctx, 0)
		if len(letters) != 1 || letters[0].Kind != Invalidation || !strings.HasPrefix(letters[0].Error, "refused") || !strings.Contains(log.String(), "WARN") {
			t.Fatal(letters, err, log.String())
		}
		payload, err := tables.Payload(ctx, letters[0])
		check(t, err)
		if names, err := Names(payload); !slices.Equal(names, []string{poison}) {
			t.Error(names, err)
		}
		check(t, tables.Drop(ctx, letters[0]))
		check(t, Part(tables.db).Empty(ctx))
	})
}

func TestALongQueueIsDrainedInRounds(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, ctx context.Context, tables *Tables) {
		names := make([]string, maxNames*maxItems+1)
		for i := range names {
			names[i] = strconv.Itoa(i)
		}
		check(t, tables.transact(ctx, func(tx database.Tx) error { return tables.Enqueue(ctx, tx, names) }))
		var done []string
		drain := Drain{Tables: tables, Invalidate: func(names []string) error { done = append(done, names...); return nil }}
		for _, want := range []bool{true, false, false} {
			if more, err := drain.Round(ctx, time.Now()); more != want || err != nil {
				t.Fatal(more, err)
			}
		}
		if !slices.Equal(done, names) {
			t.Errorf("%d of %d names were invalidated", len(done), len(names))
		}
	})
}

func TestPayloadsComeBackWhole(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, ctx context.Context, tables *Tables) {
		// The long one is past MariaDB's default max_allowed_packet.
		for _, payload := range []string{"", strings.Repeat("\x00\xff'\\é?", 17<<20/7)} {
			check(t, tables.transact(ctx, func(tx database.Tx) error {
				_, err := tables.AddLetter(ctx, tx, "write", payload, errors.New("no"))
				return err
			}))
			letters, err := tables.Letters(ctx, 0)
			check(t, err)
			if got, err := tables.Payload(ctx, letters[0]); got != payload || err != nil {
				t.Errorf("got %d of %d bytes: %v", len(got), len(payload), err)
			}
			check(t, tables.Drop(ctx, letters[0]))
		}
		if parts, err := tables.db.Query(ctx, "SELECT part FROM "+tables.parts.Name); len(parts) > 0 || err != nil {
			t.Error("parts are left:", parts, err)
		}
	})
}

func TestAPayloadPastTheLimitIsRefused(t *testing.T) {
	_, err := new(Tables).AddLetter(t.Context(), nil, "write", strings.Repeat("x", MaxPayload+1), errors.New("no"))
	if err == nil || !strings.Contains(err.Error(), "at most 268435456 bytes") {
		t.Error(err)
	}
}
