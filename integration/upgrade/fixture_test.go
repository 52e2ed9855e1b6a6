// Package upgrade tests that the built binary takes over what the released one
// stored. testdata/README.md says what that is.
package upgrade

import (
	"crypto/sha256"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

func TestMain(m *testing.M) { harness.Main(m) }

type dialect struct {
	name     string
	settings string // for the mapping file
	identity string // selects what the release knew a database by
	// open starts a server if it needs one, so that the database is named as in the stored data.
	open func(t *testing.T, statements ...string) *harness.Database
}

var dialects = []dialect{
	{
		name:     "postgres",
		identity: "SELECT format('postgres:%s:%s', system_identifier, oid) FROM pg_control_system(), pg_database WHERE datname = current_database()",
		open: func(t *testing.T, statements ...string) *harness.Database {
			return harness.PostgresOn(t, testserver.StartPostgres(t), statements...)
		},
	},
	{
		name:     "mariadb",
		settings: "changes: log\n",
		identity: "SELECT CONCAT_WS(':', 'mysql', /*M! @@hostname, @@port, @@server_id, @@datadir */ /*!80000 @@server_uuid */, DATABASE())",
		open: func(t *testing.T, statements ...string) *harness.Database {
			return harness.MySQLOn(t, testserver.StartMySQL(t), statements...)
		},
	},
	{
		name:     "sqlite",
		identity: "SELECT 'sqlite:' || file FROM pragma_database_list WHERE name = 'main'",
		open: func(t *testing.T, statements ...string) *harness.Database {
			return harness.SQLite(t, statements...)
		},
	},
}

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", name))
	harness.Check(t, err)
	return string(text)
}

// databaseHash and serverHash are the release's formulas, whatever the present ones are.
func databaseHash(db *harness.Database, d dialect) string {
	return fmt.Sprintf("%.6x", sha256.Sum256([]byte(db.Value(d.identity))))
}

func serverHash(t *testing.T, client *redis.Client) string {
	t.Helper()
	hash, err := client.Eval(t.Context(), `return redis.sha1hex(redis.call('INFO', 'server'):match('run_id:(%x+)') ..
		redis.call('INFO', 'replication'):match('master_replid:(%x+)')):sub(1, 16)`, nil).Text()
	harness.Check(t, err)
	return hash
}

// restoreRedis starts a Redis as the release left it, and returns its URL.
func restoreRedis(t *testing.T, db *harness.Database, d dialect) string {
	t.Helper()
	server := testserver.StartRedis(t, "--appendonly", "yes")
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	defer client.Close()
	hashes := strings.NewReplacer("{database}", databaseHash(db, d), "{server}", serverHash(t, client))
	for line := range strings.Lines(hashes.Replace(read(t, d.name+".redis"))) {
		var args []any
		for line != "" {
			quoted, err := strconv.QuotedPrefix(line)
			harness.Check(t, err)
			arg, err := strconv.Unquote(quoted)
			harness.Check(t, err)
			args = append(args, arg)
			line = strings.TrimSpace(line[len(quoted):])
		}
		harness.Check(t, client.Do(t.Context(), args...).Err())
	}
	return server.URL
}

// movePosition points the stored position at this server's last event, which it
// marks as the release did.
func movePosition(t *testing.T, db *harness.Database) {
	t.Helper()
	folder := db.Value("SELECT @@datadir")
	files, err := filepath.Glob(filepath.Join(folder, "binlog.0*"))
	harness.Check(t, err)
	file := filepath.Base(files[len(files)-1])
	events, err := db.Query("SHOW BINLOG EVENTS IN '" + file + "'")
	harness.Check(t, err)
	defer events.Close()
	var start, end int
	for events.Next() {
		var other string
		harness.Check(t, events.Scan(&other, &start, &other, &other, &end, &other))
	}
	harness.Check(t, events.Err())
	log, err := os.ReadFile(filepath.Join(folder, file))
	harness.Check(t, err)
	db.Run(fmt.Sprintf("UPDATE throughline_binlog SET log_file = '%s', log_offset = %d, event_size = %d, event_crc = %d",
		file, start, end-start, crc32.Checksum(log[start:end], crc32.MakeTable(crc32.Castagnoli))))
}
