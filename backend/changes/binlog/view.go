package binlog

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// A view is what the server that answers the proxy's queries says of its log.
type view struct {
	server   string // tells it from others
	blind    string // why the log may miss changes of any table, if it may
	unlogged string // changes whenever the server has replayed something without logging it
}

const showSettings = `SHOW GLOBAL VARIABLES WHERE Variable_name IN ('log_bin', 'binlog_format', 'binlog_order_commits',
	'log_replica_updates', 'log_slave_updates', 'gtid_slave_pos', 'wsrep_on', 'hostname', 'port', 'server_id', 'server_uuid')`

func serverIn(settings map[string]string) string {
	return fmt.Sprint([]string{settings["hostname"], settings["port"], settings["server_id"], settings["server_uuid"]})
}

// look asks through the pool, which after a failover may reach another server than the follower.
func (f *Feed) look(ctx context.Context, flavor string) (v view, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	settings, err := f.pairs(ctx, showSettings)
	if err != nil {
		return v, err
	}
	v.server = serverIn(settings)
	switch {
	case settings["binlog_format"] != "ROW":
		v.blind = "binlog_format is not ROW"
	case settings["binlog_order_commits"] == "OFF":
		v.blind = "binlog_order_commits is OFF"
	case cmp.Or(settings["log_replica_updates"], settings["log_slave_updates"]) == "ON":
	case flavor == mysql.MySQLFlavor:
		v.blind = "log_replica_updates is OFF"
	default: // MariaDB's default, which does no harm on a server that replays nothing
		v.unlogged = settings["gtid_slave_pos"]
		status, err := f.pairs(ctx, "SHOW GLOBAL STATUS LIKE 'Slaves_running'")
		if err != nil {
			return v, err
		}
		if status["slaves_running"] != "0" || settings["wsrep_on"] == "ON" {
			v.blind = "the server replays another's changes, and log_slave_updates is OFF"
		}
	}
	return v, nil
}

func (f *Feed) pairs(ctx context.Context, show string) (map[string]string, error) {
	rows, err := f.db.Query(ctx, show)
	values := map[string]string{}
	for _, row := range rows {
		values[strings.ToLower(row.At(0).Text)] = row.At(1).Text
	}
	return values, err
}
