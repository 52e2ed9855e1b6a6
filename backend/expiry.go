package backend

import (
	"time"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

const (
	sweepEvery = 2 * time.Second
	// sweepShare stretches that for a table that is slow to search, so that
	// sweeping takes at most one part in this many of the time.
	sweepShare = 100
	sweepBatch = 500
)

// live hides an expired row. Every tier holds the expiry with the row, so all
// of them agree on it before anything is deleted.
func live(t *schema.Table, row schema.Row) schema.Row {
	if t.Expiry != nil && t.Expired(row, time.Now()) {
		return ""
	}
	return row
}

// keepSwept deletes t's expired rows until the Store closes.
func (s *Store) keepSwept(t *schema.Table) {
	for pause := sweepEvery; s.sleep(pause); {
		searching, err := s.sweep(t)
		if pause = max(sweepEvery, searching*sweepShare); err != nil && s.closing.Err() == nil {
			s.log.Warn("cannot delete expired rows", "table", t.ID(), "error", err)
			pause = max(pause, time.Minute)
		}
	}
}

// sweep returns how long its last search took.
func (s *Store) sweep(t *schema.Table) (searching time.Duration, failure error) {
	page := database.Page{Index: t.Primary, Limit: sweepBatch, ExpiredBy: time.Now()}
	for {
		began := time.Now()
		rows, err := s.list(page)
		if searching = time.Since(began); err != nil {
			return searching, err
		}
		writes := make([]*Write, len(rows))
		for i, row := range rows {
			page.After = t.Primary.Key(row)
			key := s.indexes[t.Primary].key(page.After)
			writes[i] = &Write{Keys: []schema.Key{key}, Apply: func(tx *Tx) (err error) {
				// Locking has deleted the row if it is still expired; write-behind does so on finding it.
				if tx.pins != nil {
					_, err = tx.find(key)
				}
				return err
			}}
		}
		s.Write(writes)
		for _, w := range writes {
			if w.Err != nil {
				failure = w.Err
			}
		}
		if len(rows) < sweepBatch {
			return searching, failure
		}
	}
}

// sleep reports false if the Store closes first.
func (s *Store) sleep(d time.Duration) bool {
	select {
	case <-s.closing.Done():
		return false
	case <-time.After(d):
		return true
	}
}
