package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/throughline/throughline/backend"
	"github.com/throughline/throughline/backend/behind/format"
	"github.com/throughline/throughline/backend/cache/shared"
	"github.com/throughline/throughline/backend/changes/broker"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/install"
	"github.com/throughline/throughline/backend/repair"
	"github.com/throughline/throughline/schema"
)

// letterLimit bounds the work on one dead letter.
const letterLimit = 5 * time.Minute

// openRepairs returns nil if the repair tables are not installed.
func openRepairs(ctx context.Context, db database.DB) (*repair.Tables, error) {
	ctx, cancel := context.WithTimeout(ctx, connectLimit)
	defer cancel()
	tables, err := repair.Open(ctx, db)
	if errors.Is(err, install.ErrMissing) {
		return nil, nil
	}
	return tables, err
}

// A letterKind says what to make of a payload. describe quotes users' data.
type letterKind struct {
	describe func(payload string) (string, error)
	retry    func(ctx context.Context, work letterWork, id int64, payload string) error
}

// A letterWork is what the work on dead letters needs.
type letterWork struct {
	config *schema.Config
	db     database.DB
	store  *backend.Store
	tables *repair.Tables
}

var letterKinds = map[string]letterKind{
	repair.Invalidation: {describeInvalidation, retryInvalidation},
	format.LetterKind:   {describeWrite, retryWrite},
	broker.LetterKind:   {broker.Describe, retryMessage},
}

func retryMessage(ctx context.Context, work letterWork, _ int64, payload string) error {
	feed, err := newWiring(work.config, work.db, work.store.Tables(), slog.Default()).broker(work.tables)
	if err != nil {
		return err
	}
	return feed.Retry(ctx, payload, work.store.Deliver)
}

func describeWrite(payload string) (string, error) {
	records, err := format.Decode(payload)
	if err != nil {
		return "", err
	}
	return records[0].String(), nil
}

func retryWrite(ctx context.Context, work letterWork, id int64, payload string) error {
	return work.store.Replay(ctx, id, payload)
}

func describeInvalidation(payload string) (string, error) {
	names, err := repair.Names(payload)
	tables := make([]string, len(names))
	for i, name := range names {
		tables[i] = shared.TableOf(name)
	}
	slices.Sort(tables)
	return fmt.Sprintf("tables %q, entries: %d", slices.Compact(tables), len(names)), err
}

func retryInvalidation(_ context.Context, work letterWork, _ int64, payload string) error {
	names, err := repair.Names(payload)
	if err != nil {
		return err
	}
	return work.store.Repair(names)
}

type deadLettersCmd struct {
	Action string  `arg:"" enum:"list,retry,drop" help:"list, retry or drop."`
	IDs    []int64 `arg:"" optional:"" name:"id" help:"The letters, as list shows them."`
	All    bool    `help:"Every letter."`
	configFlags
}

func (c *deadLettersCmd) Run(ctx context.Context) error {
	if c.All && len(c.IDs) > 0 || !c.All && len(c.IDs) == 0 && c.Action != "list" {
		return fmt.Errorf("dead-letters %s takes either ids or --all", c.Action)
	}
	config, err := c.load()
	if err != nil {
		return err
	}
	return withStore(ctx, config, func(db database.DB, store *backend.Store) error {
		tables, err := repair.Open(ctx, db)
		if err != nil {
			return err
		}
		seen, failed := 0, 0
		err = c.each(ctx, tables, func(l repair.Letter) {
			seen++
			if err := c.act(ctx, letterWork{config, db, store, tables}, l); err != nil {
				failed++
				fmt.Printf("%d kept: %q\n", l.ID, err)
			}
		})
		switch {
		case err != nil:
			return err
		case failed > 0:
			return fmt.Errorf("could not %s %d of %d dead letters", c.Action, failed, seen)
		case seen == 0:
			fmt.Println("There are no dead letters.")
		}
		return nil
	})
}

// each visits the chosen letters. If an id is unknown it visits none.
func (c *deadLettersCmd) each(ctx context.Context, tables *repair.Tables, visit func(repair.Letter)) error {
	var letters []repair.Letter
	for _, id := range slices.Compact(slices.Sorted(slices.Values(c.IDs))) {
		l, err := tables.Letter(ctx, id)
		if err != nil {
			return err
		}
		letters = append(letters, l)
	}
	for last := int64(0); ; {
		for _, l := range letters {
			if err := ctx.Err(); err != nil {
				return err
			}
			visit(l)
			last = l.ID
		}
		if len(c.IDs) > 0 {
			return nil
		}
		var err error
		letters, err = tables.Letters(ctx, last)
		if len(letters) == 0 {
			return err
		}
	}
}

func (c *deadLettersCmd) act(ctx context.Context, work letterWork, l repair.Letter) error {
	ctx, cancel := context.WithTimeout(ctx, letterLimit)
	defer cancel()
	done := "dropped"
	switch c.Action {
	case "list":
		var about string
		kind, payload, err := openLetter(ctx, work.tables, l)
		if err == nil {
			about, err = kind.describe(payload)
		}
		if err != nil {
			about = fmt.Sprintf("%d bytes, unreadable: %q", l.Size, err)
		}
		fmt.Printf("%d\t%s\t%q\t%s\t%q\n", l.ID, l.Died.UTC().Format(time.RFC3339), l.Kind, about, l.Error)
		return nil
	case "retry":
		kind, payload, err := openLetter(ctx, work.tables, l)
		if err == nil {
			err = kind.retry(ctx, work, l.ID, payload)
		}
		if err != nil {
			return err
		}
		done = "retried"
	}
	if err := work.tables.Drop(ctx, l); err != nil {
		return err
	}
	fmt.Println(l.ID, done)
	return nil
}

func openLetter(ctx context.Context, tables *repair.Tables, l repair.Letter) (letterKind, string, error) {
	kind, known := letterKinds[l.Kind]
	if !known {
		return kind, "", errors.New("this version of Throughline does not know its kind")
	}
	payload, err := tables.Payload(ctx, l)
	return kind, payload, err
}
