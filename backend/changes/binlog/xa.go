package binlog

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/throughline/throughline/backend/changes"
)

// maxPrepared bounds the XA transactions that are remembered.
const maxPrepared = 10_000

// prepared remembers the tables of XA transactions, whose rows are logged at
// XA PREPARE and become visible at an XA COMMIT that names none.
type prepared struct {
	current map[string]bool            // nil if the transaction's start was not read
	tables  map[string]map[string]bool // by XID
}

func (p *prepared) begin() { p.current = map[string]bool{} }

func (p *prepared) touch(table string) {
	if p.current != nil {
		p.current[table] = true
	}
}

// distributed handles what follows "XA " in a statement that the server wrote.
func (r *follower) distributed(statement string) error {
	verb, xid, _ := strings.Cut(statement, " ")
	tables := r.xa.tables[xid]
	delete(r.xa.tables, xid)
	switch verb {
	case "END":
		if r.xa.tables == nil || len(r.xa.tables) >= maxPrepared {
			r.xa.tables = map[string]map[string]bool{}
		}
		r.xa.tables[xid] = r.xa.current
	case "COMMIT":
		if tables == nil {
			r.batch.Add(changes.Event{})
		}
		for table := range tables {
			r.batch.Add(changes.Event{Table: table})
		}
		if r.flavor == mysql.MariaDBFlavor {
			return r.awaitXA(xid)
		}
	}
	return nil
}

// awaitXA waits until xid is no longer prepared: MariaDB finishes an XA COMMIT
// outside the log's order.
func (s *session) awaitXA(xid string) error {
	for began := time.Now(); time.Since(began) < patience; time.Sleep(time.Millisecond) {
		list, err := s.conn.Execute("XA RECOVER")
		if err != nil {
			return err
		}
		pending := false
		for _, row := range list.Values {
			format := row[0].AsInt64()
			split := row[1].AsInt64()
			data := row[3].AsString()
			pending = pending || strings.EqualFold(xid, fmt.Sprintf("X'%x',X'%x',%d", data[:split], data[split:], format))
		}
		if !pending {
			return nil
		}
	}
	return errors.Join(errGap, fmt.Errorf("the XA transaction %s stays prepared after its commit", xid))
}
