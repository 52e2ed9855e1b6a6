package broker

import (
	"cmp"
	"context"
	"regexp"
	"strconv"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/throughline/throughline/backend/changes/pglog"
	"github.com/throughline/throughline/backend/database"
)

// A dialect is what differs between databases.
type dialect struct {
	homeSQL        string // selects the name of the URL's database
	spansDatabases bool   // a mapped table's namespace is a database
	publishesXA    bool   // rows are published at XA PREPARE
	namespace      func(change) string
	// candidates returns the targets of a message, without their descriptions.
	candidates func(context.Context, database.DB, tableName) ([]target, error)
	// look takes transaction ids on Postgres, and GTIDs on MySQL.
	look func(context.Context, database.DB, map[string]visibility) error
}

var dialects = [...]dialect{
	database.Postgres: {
		homeSQL:    "SELECT current_database()::text",
		namespace:  func(m change) string { return cmp.Or(m.schema, "public") },
		candidates: lineage,
		look:       lookPostgres,
	},
	database.MySQL: {
		homeSQL:        "SELECT DATABASE()",
		spansDatabases: true,
		publishesXA:    true,
		namespace:      databaseOf,
		candidates:     itself,
		look:           lookMySQL,
	},
	database.SQLite: {
		homeSQL:    "SELECT 'main'",
		namespace:  databaseOf,
		candidates: itself,
		look:       func(context.Context, database.DB, map[string]visibility) error { return nil },
	},
}

func databaseOf(m change) string { return m.database }

func itself(_ context.Context, _ database.DB, n tableName) ([]target, error) {
	return []target{{id: n.id(), keyed: true}}, nil
}

// lineageSQL lists a table and those above it, and tells whether its replica
// identity holds the primary key. If not, Debezium makes one up, of zeros.
const lineageSQL = `WITH RECURSIVE own AS (
	SELECT c.oid, relreplident = 'f' OR EXISTS (SELECT FROM pg_index
		WHERE indrelid = c.oid AND indisprimary AND (relreplident = 'd' OR indisreplident)) AS keyed
	FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname::text = $1 AND relname::text = $2
), line AS (SELECT * FROM own UNION SELECT inhparent, keyed FROM line JOIN pg_inherits ON inhrelid = line.oid)
SELECT nspname || '.' || relname, CASE WHEN keyed THEN 'keyed' END
FROM line JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace`

func lineage(ctx context.Context, db database.DB, n tableName) (line []target, err error) {
	rows, err := db.Query(ctx, lineageSQL, n.namespace, n.table)
	for _, row := range rows {
		line = append(line, target{id: row.At(0).Text, keyed: row.At(1).Valid})
	}
	return line, err
}

// A visibility is what the database says of a commit. Only one that it is
// working on is waited for, so a wrong id in a message holds nothing up.
type visibility uint8

const (
	unknown visibility = iota
	underWay
	visible
)

// look fills in commits.
func look(ctx context.Context, db database.DB, commits map[string]visibility) error {
	if len(commits) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return dialects[db.Dialect()].look(ctx, db, commits)
}

func lookPostgres(ctx context.Context, db database.DB, commits map[string]visibility) error {
	rows, err := db.Query(ctx, "SELECT txid_current_snapshot()::text")
	if err != nil {
		return err
	}
	snapshot, err := pglog.ParseSnapshot(rows[0].At(0).Text)
	if err != nil {
		return err
	}
	all := true
	for commit := range commits {
		if xid, err := strconv.ParseUint(commit, 10, 32); err == nil && snapshot.Sees(uint32(xid)) {
			commits[commit] = visible
		} else {
			all = false
		}
	}
	if all {
		return nil
	}
	// A transaction holds the lock on its id until it is visible.
	rows, err = db.Query(ctx, "SELECT transactionid::text FROM pg_locks WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' AND granted")
	for _, row := range rows {
		if _, asked := commits[row.At(0).Text]; asked {
			commits[row.At(0).Text] = underWay
		}
	}
	return err
}

// owner is the thread that gtid_owned gives after each number.
var owner = regexp.MustCompile(`#\d+`)

// lookMySQL reads with SHOW, which finds nothing on MariaDB and does not fail.
func lookMySQL(ctx context.Context, db database.DB, commits map[string]visibility) error {
	rows, err := db.Query(ctx, "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('gtid_executed', 'gtid_owned')")
	for _, row := range rows {
		set, err := mysql.ParseMysqlGTIDSet(owner.ReplaceAllString(row.At(1).Text, ""))
		if err != nil || len(row.At(1).Text) >= shownLength {
			continue
		}
		state := underWay
		if row.At(0).Text == "gtid_executed" {
			state = visible
		}
		for commit := range commits {
			if gtid, err := mysql.ParseMysqlGTIDSet(commit); err == nil && set.Contain(gtid) {
				commits[commit] = max(commits[commit], state)
			}
		}
	}
	return err
}

// shownLength is where SHOW may cut a value short.
const shownLength = 1024
