package broker

import (
	"context"
	"regexp"
	"strconv"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/throughline/throughline/backend/changes/pglog"
	"github.com/throughline/throughline/backend/database"
)

// A visibility is what the database says of a commit. Only one that it is
// working on is waited for, so a wrong id in a message holds nothing up.
type visibility uint8

const (
	unknown visibility = iota
	underWay
	visible
)

// look fills in commits: transaction ids on Postgres, GTIDs on MySQL.
func look(ctx context.Context, db database.DB, commits map[string]visibility) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	switch {
	case len(commits) == 0:
	case db.Dialect() == database.Postgres:
		return lookPostgres(ctx, db, commits)
	case db.Dialect() == database.MySQL:
		return lookMySQL(ctx, db, commits)
	}
	return nil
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
