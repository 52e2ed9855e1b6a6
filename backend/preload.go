package backend

import (
	"context"
	"fmt"
	"time"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

const (
	preloadPage   = 1000
	progressEvery = 2 * time.Second
)

// Preload caches the rows of the named table, or those that its preload setting
// selects, and returns their number. It logs its progress.
//
// A page only supplies the keys. The rows are then read as a client's would be,
// under fill leases, so it is safe beside writes.
func (s *Store) Preload(ctx context.Context, table string) (count int, err error) {
	t, err := s.tableNamed(table)
	if err != nil {
		return 0, err
	} else if !t.Cache {
		return 0, fmt.Errorf("table %q has cache: false", table)
	}
	s.awaitFeed(t)
	mapped := map[*index]bool{}
	for _, m := range t.Mappings {
		mapped[s.indexes[m.Index]] = true
	}
	page := database.Page{Index: t.Primary, Limit: preloadPage, Where: t.Preload.Where}
	for reported := time.Now(); ctx.Err() == nil; {
		rows, err := s.list(page)
		if err != nil {
			return count, classify(err)
		}
		var keys []schema.Key
		for _, row := range rows {
			for x := range mapped {
				if id := x.Key(row); id != "" {
					keys = append(keys, x.key(id))
				}
			}
			page.After = t.Primary.Key(row)
		}
		for _, r := range s.Read(keys) {
			if r.Err != nil {
				return count, r.Err
			}
		}
		if count += len(rows); len(rows) < page.Limit {
			s.log.Info("preloaded", "table", t.ID(), "rows", count)
			return count, nil
		}
		if time.Since(reported) > progressEvery {
			s.log.Info("preloading", "table", t.ID(), "rows", count)
			reported = time.Now()
		}
	}
	return count, ctx.Err()
}
