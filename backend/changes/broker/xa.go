package broker

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

const (
	// maxPrepared bounds the XA transactions that are watched.
	maxPrepared = 100
	// watchEvery is how often the database is asked whether they have ended.
	watchEvery = 50 * time.Millisecond
	// refusedFor is how long it is not asked after it has refused to tell.
	refusedFor = time.Minute
)

// prepared watches the XA transactions of MySQL and MariaDB. Their rows are
// published at XA PREPARE, and become visible at an XA COMMIT that a connector
// may pass over. No message names its transaction, so an event is delivered again
// at the end of each one that was prepared when it came. That may be days away,
// so no acknowledgement waits for it.
type prepared struct {
	db      database.DB
	log     *slog.Logger
	held    map[schema.Row]*changes.Batch // by the transaction's row in XA RECOVER
	refused time.Time
}

// watch holds events that are about to be delivered, and returns those held for
// transactions that have ended. Its error is an outage.
func (p *prepared) watch(ctx context.Context, events []changes.Event) (ended []changes.Event, err error) {
	if !dialects[p.db.Dialect()].publishesXA || len(events) == 0 && len(p.held) == 0 {
		return nil, nil
	}
	xids, err := p.list(ctx)
	if err != nil {
		return nil, err
	}
	held := map[schema.Row]*changes.Batch{}
	for _, xid := range xids {
		if batch := p.held[xid]; batch != nil {
			held[xid] = batch
			delete(p.held, xid)
		}
	}
	for _, batch := range p.held {
		ended = append(ended, batch.Take()...)
	}
	p.held = held
	for _, xid := range xids {
		if held[xid] == nil && len(events) > 0 && len(held) < maxPrepared {
			held[xid] = &changes.Batch{}
		}
	}
	for _, batch := range held {
		for _, e := range events {
			batch.Add(e)
		}
	}
	return ended, nil
}

func (p *prepared) list(ctx context.Context) ([]schema.Row, error) {
	if time.Since(p.refused) < refusedFor {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	xids, err := p.db.Query(ctx, "XA RECOVER")
	if err == nil || errors.Is(err, database.ErrUnavailable) || ctx.Err() != nil {
		return xids, err
	}
	if p.refused.IsZero() {
		p.log.Info("XA transactions, if the application has any, are seen only within max_staleness",
			"fix", "GRANT XA_RECOVER_ADMIN ON *.* TO the user", "error", err)
	}
	p.refused = time.Now()
	return nil, nil
}
