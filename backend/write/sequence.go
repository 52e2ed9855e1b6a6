package write

import (
	"fmt"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

// maxLead is how far ahead of its sequence an id may be. Writing it moves the
// sequence for good, rollback or not, and one at its end stops all inserts.
const maxLead = 1000

// movesSequence reports whether writing f to r may move its column's sequence.
func (e *env) movesSequence(r *Row, f schema.Field) bool {
	if !f.Column.Sequenced || !f.Value.Valid || f.Value == r.Stored.At(f.Column.Pos) {
		return false
	}
	return !r.Stored.Exists() || e.DB.Dialect() == database.MySQL // where an UPDATE does too
}

// checkLeads refuses the rows of one statement if an id is too far ahead.
func (t *sqlTarget) checkLeads(alike []*Row) error {
	if t.queued {
		return nil // they have been acknowledged
	}
	table := alike[0].Index.Table
	sequences := map[*schema.Column]database.Sequence{}
	for _, r := range alike {
		for _, f := range r.fields {
			if !t.env.movesSequence(r, f) {
				continue
			}
			sequence, known := sequences[f.Column]
			if !known {
				var err error
				if sequence, err = t.sql.Sequence(t.ctx, table, f.Column); err != nil {
					return err
				}
				sequences[f.Column] = sequence
			}
			if !sequence.Within(f.Value.Text, maxLead) {
				return fmt.Errorf("column %q: %.40s is more than 1,000 ahead of the sequence of table %s, which even insert: true does not allow; "+
					"use a nearer id, or move the sequence with SQL", f.Column.Name, f.Value.Text, table.Name)
			}
		}
	}
	return nil
}
