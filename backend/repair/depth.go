package repair

import (
	"context"
	"fmt"
)

// maxDepth is where counting stops, which bounds its cost.
const maxDepth = 100_000

// A Depth tells how much work the tables hold.
type Depth struct {
	Items, Letters int
	Oldest         int64 // the lowest id of an item, or 0
}

// Depth takes one query.
func (t *Tables) Depth(ctx context.Context) (Depth, error) {
	count := func(table string) string {
		return fmt.Sprintf("(SELECT count(*) FROM (SELECT 1 FROM %s LIMIT %d) AS counted)", table, maxDepth)
	}
	rows, err := t.db.Query(ctx, fmt.Sprintf("SELECT %s, %s, (SELECT min(id) FROM %s)", count(t.items.Name), count(t.letters.Name), t.items.Name))
	if err != nil {
		return Depth{}, err
	}
	return Depth{Items: int(numberAt(rows[0], 0)), Letters: int(numberAt(rows[0], 1)), Oldest: numberAt(rows[0], 2)}, nil
}
