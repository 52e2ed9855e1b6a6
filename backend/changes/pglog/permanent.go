package pglog

import (
	"context"
	"fmt"
	"time"

	"github.com/throughline/throughline/backend/catalog"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/install"
)

// NoPermanentSlot returns the Part whose installing drops the permanent slot that
// earlier versions made. A Feed includes it; a file with another feed or none needs
// it too.
func NoPermanentSlot(db database.DB) install.Part {
	return permanentSlot{New(db, catalog.New(db), "", nil)}
}

type permanentSlot struct{ feed *Feed }

func (p permanentSlot) Install(ctx context.Context) ([]string, error) {
	name, err := p.feed.value(ctx, `SELECT slot_name::text FROM pg_replication_slots WHERE slot_name = $1`, p.feed.slotPrefix())
	if name == "" {
		return nil, err
	}
	return []string{dropSlots(name)}, nil
}

func (p permanentSlot) Uninstall(ctx context.Context) ([]string, error) { return p.Install(ctx) }

func (p permanentSlot) Check(ctx context.Context) error {
	if statements, err := p.Install(ctx); len(statements) == 0 {
		return err
	}
	return fmt.Errorf("replication slot %s is an earlier version's, and keeps WAL without limit; to drop it, %w", p.feed.slotPrefix(), install.ErrMissing)
}

// abandonedAfter is several times what proxies of an earlier version take to replace their follower.
const abandonedAfter = 3 * time.Second

// DropAbandonedSlot is called again and again in the place of Follow while Check fails. It
// drops the permanent slot once nobody follows it, so that an upgrade without install
// does not fill the disk.
func (f *Feed) DropAbandonedSlot(ctx context.Context) error {
	const idle = ` FROM pg_replication_slots WHERE slot_name = $1 AND NOT active`
	found, err := f.value(ctx, `SELECT 1`+idle, f.slotPrefix())
	switch {
	case found == "":
		f.idleSince = time.Time{}
	case f.idleSince.IsZero():
		f.idleSince = time.Now()
	case time.Since(f.idleSince) >= abandonedAfter:
		if _, err = f.query(ctx, `SELECT pg_drop_replication_slot(slot_name)::text`+idle, f.slotPrefix()); err == nil {
			f.Log.Info("dropped the replication slot of an earlier version", "slot", f.slotPrefix())
		}
	}
	return err
}
