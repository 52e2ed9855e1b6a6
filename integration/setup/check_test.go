package setup_test

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

const (
	users    = "CREATE TABLE users (id int PRIMARY KEY, email varchar(40), name varchar(40))"
	mapUsers = `{key: "user:{id}", table: users}`
)

// fileOf has the database on line 1, and the mappings from line 3.
func fileOf(url, settings string, mappings ...string) string {
	return "database: " + url + "\nmappings:\n  - " + strings.Join(mappings, "\n  - ") + "\n" + settings + "\n"
}

func TestCheckListsEveryKindOfProblemAtOnce(t *testing.T) {
	t.Parallel()
	db := harness.MySQL(t, users, "CREATE TABLE logs (id int)", "CREATE TABLE old (id int PRIMARY KEY) ENGINE=MyISAM",
		"CREATE TABLE notes (id int PRIMARY KEY, title text, body text NOT NULL, n int NOT NULL DEFAULT 0)")
	file := fileOf(db.URL, "local_cash: 1MB\nchanges: triggers\ntls: {cert: a.crt, key: a.key}\nredis: redis://:s3cr3t@"+freeAddr(t),
		`{key: "a:{id}", table: users, ttl: 60}`,
		`{key: "b:{id}", table: old}`,
		`{key: "c:{id}", table: users, columns: [nama]}`,
		`{key: "d:{id}", table: user}`,
		`{key: "e:{email}", table: users}`,
		`{key: "f:{id}", table: logs}`,
		"key: \"g:{id}\"\n    table: notes\n    value: title\n    preload: {where: nope > 1}")
	wanted := []string{
		"error: mapping.yaml:3: ttl: 60 has no unit",
		"error: mapping.yaml:4: …ENGINE=InnoDB",
		`error: mapping.yaml:5: …did you mean "name"`,
		`error: mapping.yaml:6: …did you mean "users"`,
		"error: mapping.yaml:7: …CREATE UNIQUE INDEX `users_email_key` ON …`users` (`email`);",
		"error: mapping.yaml:8: …ADD PRIMARY KEY (`id`);",
		`error: mapping.yaml:13: …did you mean "local_cache"`,
		"error: table …notes: …preload's where…nope",
		"error: changes: …throughline install",
		"error: tls: …a.crt",
		"error: redis 127.0.0.1…does not answer",
		`warning: key "g:{id}": …cannot fill body of`,
		"warning: epoch record: …throughline install",
	}
	finds(t, "\ufeff"+strings.ReplaceAll(file, "\n", "\r\n"), wanted...)
	output := finds(t, file, wanted...)
	lacks(t, output, "s3cr3t")
	db.Expect("SELECT count(*) FROM information_schema.tables WHERE table_schema = DATABASE()", "4")
	mend(db, output)
	finds(t, fileOf(db.URL, "", `{key: "e:{email}", table: users, read_only: true}`, `{key: "f:{id}", table: logs}`))
}

func TestCheckGoesOnPastWhatIsMissing(t *testing.T) {
	t.Parallel()
	url, dead := harness.SQLite(t, users).URL, "redis: redis://"+freeAddr(t)
	const noRedis, noRecord = "error: redis …does not answer", "warning: epoch record"
	finds(t, "", "error: mapping.yaml:1: the file is empty")
	finds(t, "mappings: [\n", "error: mapping.yaml:…not valid YAML")
	finds(t, dead+"\nmappings: ["+mapUsers+"]", "error: …database is missing", noRedis)
	finds(t, dead+"\ndatabase: "+url, "error: …mappings is missing", noRedis, noRecord)
	finds(t, fileOf("${NO_SUCH_VARIABLE}", dead, mapUsers), "error: …NO_SUCH_VARIABLE", noRedis)
	finds(t, fileOf(url, dead, `{key: "a:{id}", table: nothing}`), "error: …no table", noRedis, noRecord)
	lacks(t, finds(t, fileOf("postgres://u:s3cr3t@"+freeAddr(t)+"/db", dead, mapUsers), "error: database: …refused", noRedis), "s3cr3t")
}

func TestCheckGivesUpOnSilentServers(t *testing.T) {
	t.Parallel()
	link := testserver.NewLink(t, testserver.StartRedis(t).Addr)
	link.Hang()
	finds(t, fileOf("postgres://u@"+link.Addr+"/db", "redis: redis://"+link.Addr, mapUsers), "error: database: ", "error: redis …does not answer")
}

func TestCheckOfAddresses(t *testing.T) {
	t.Parallel()
	file, addr := fileOf(harness.SQLite(t, users).URL, "", mapUsers), freeAddr(t)
	finds(t, "listen: 0.0.0.0:0\n"+file, "error: listen: …beyond loopback")
	finds(t, fmt.Sprintf("listen: %s\nadmin: %[1]s\n%s", addr, file), "error: admin: …the port of listen")
	taken, err := net.Listen("tcp", addr)
	harness.Check(t, err)
	defer taken.Close()
	finds(t, "listen: "+addr+"\n"+file, "warning: listen: …in use")
}

func TestCheckOfPostgresPrivileges(t *testing.T) {
	t.Parallel()
	db := harness.Postgres(t, users, "CREATE USER app", "CREATE SCHEMA vault CREATE TABLE t (id int PRIMARY KEY)",
		"CREATE TABLE a (id serial PRIMARY KEY, v int, w int); GRANT SELECT (id, v), UPDATE (v), INSERT ON a TO app",
		"CREATE TABLE b (id int GENERATED ALWAYS AS IDENTITY (CACHE 5) PRIMARY KEY, v int); GRANT ALL ON b TO app; GRANT USAGE ON b_id_seq TO app",
		"CREATE TABLE c (id int PRIMARY KEY, v int); GRANT SELECT, UPDATE ON c TO app",
		"ALTER TABLE b ENABLE ROW LEVEL SECURITY; GRANT SELECT ON users, vault.t TO app")
	file := fileOf(as(t, db, "app", ""), "", `{key: "user:{id}", table: users, on_delete: row}`, `{key: "a:{id}", table: a, insert: true}`,
		`{key: "b:{id}", table: b, insert: true}`, `{key: "c:{id}", table: c}`, `{key: "t:{id}", table: vault.t, read_only: true}`)
	mend(db, finds(t, file,
		`error: key "user:{id}": …GRANT DELETE ON "public"."users" TO "app";`,
		`error: key "user:{id}": …read_only: true…GRANT INSERT, UPDATE ON "public"."users"`,
		`error: table public.a: …GRANT SELECT ("w") ON`,
		`error: key "a:{id}": …GRANT UPDATE ("w") ON`,
		`error: table vault.t: …GRANT USAGE ON SCHEMA "vault"`,
		`warning: key "c:{id}": …GRANT INSERT ON`,
		"warning: table public.b: row-level security",
		"warning: sequences: …GRANT USAGE, UPDATE ON SEQUENCE a_id_seq, b_id_seq"))
	finds(t, file, "warning: table public.b: row-level security")
	c := harness.Start(t, command(t, "serve", file)).Client()
	for _, write := range []string{"HSET user:1 name Ada", "DEL user:1", "HSET a:500 w 1", "HSET b:500 v 1", "HSET c:1 v 1"} {
		c.Expect(write, "1")
	}

	harness.Install(t, db.URL, "", file)
	file = fileOf(as(t, db, "app", ""), "", mapUsers)
	mend(db, finds(t, file, "error: table throughline_…GRANT SELECT, INSERT, UPDATE, DELETE"))
	finds(t, file)
	db.Run("ALTER USER app SET default_transaction_read_only = on")
	finds(t, file, "error: database: …read-only…default_transaction_read_only")
}

func TestCheckOfMySQLPrivileges(t *testing.T) {
	t.Parallel()
	db := harness.MySQLOn(t, testserver.StartMySQL(t), users, "CREATE TABLE a (id int PRIMARY KEY, v int, w int)",
		"CREATE USER app", "CREATE ROLE reader", "GRANT SELECT ON users TO reader", "GRANT reader TO app", "GRANT SELECT, INSERT, UPDATE (v) ON a TO app")
	if _, err := db.Exec("SET DEFAULT ROLE reader FOR app"); err != nil {
		db.Run("SET DEFAULT ROLE reader TO app") // MySQL
	}
	file := fileOf(as(t, db, "app", ""), "", `{key: "user:{id}", table: users, on_delete: row}`, `{key: "a:{id}", table: a}`)
	mend(db, finds(t, file, `error: key "user:{id}": …GRANT DELETE`, `error: key "user:{id}": …GRANT INSERT, UPDATE`, "error: key \"a:{id}\": …GRANT UPDATE (`w`)"))
	finds(t, file)
	db.Run("SET GLOBAL binlog_format = 'STATEMENT'")
	finds(t, file+"changes: log", "error: database: …STATEMENT", "error: changes: binlog_format is STATEMENT", "error: changes: …GRANT REPLICATION", "error: changes: …throughline install")
	db.Run("SET GLOBAL binlog_format = 'ROW'", "SET GLOBAL read_only = 1")
	finds(t, file, "error: database: the server is read-only")
	drafted, _ := initialize(t, harness.Command(t, "init", "--database", as(t, db, "app", "")))
	finds(t, drafted)
}

func TestCheckOfAReadOnlySQLiteFile(t *testing.T) {
	t.Parallel()
	url := harness.SQLite(t, users).URL
	// Root writes any file, but SQLite only reads one of a later write version.
	f, err := os.OpenFile(strings.TrimPrefix(url, "sqlite:"), os.O_WRONLY, 0)
	harness.Check(t, err)
	defer f.Close()
	_, err = f.WriteAt([]byte{3}, 18)
	harness.Check(t, err)
	finds(t, fileOf(url, "", mapUsers), "error: database: the SQLite file is read-only")
}

func TestCheckOfPostgresServers(t *testing.T) {
	t.Parallel()
	server := testserver.StartPostgres(t, "wal_level=replica")
	db := harness.PostgresOn(t, server, users)
	standby := strings.Replace(db.URL, server.Addr, server.StartReplica(t).Addr, 1)
	finds(t, fileOf(db.URL, "changes: log", mapUsers), "error: changes: …wal_level", "error: changes: …throughline install")
	finds(t, fileOf(standby, "", mapUsers), "error: database: …standby")
	finds(t, fileOf(standby, "", `{key: "user:{id}", table: users, read_only: true}`), "warning: database: …standby")
	dead := freeAddr(t)
	finds(t, fileOf(db.URL, "replicas:\n  - "+standby+"\n  - postgres://u@"+dead+"/db", mapUsers), "warning: replicas: "+dead)
}

func TestCheckOfCascadesAndTriggers(t *testing.T) {
	t.Parallel()
	tables := []string{"CREATE TABLE teams (id int PRIMARY KEY)", "CREATE TABLE sales (id int PRIMARY KEY)", "CREATE TABLE totals (id int PRIMARY KEY, n int)",
		"CREATE TABLE users (id int PRIMARY KEY, team int, FOREIGN KEY (team) REFERENCES teams (id) ON DELETE CASCADE)",
		"CREATE TABLE posts (id int PRIMARY KEY, author int, FOREIGN KEY (author) REFERENCES users (id) ON DELETE SET NULL)"}
	with := func(more ...string) []string {
		return slices.Concat(tables, more)
	}
	mappings := []string{`{key: "post:{id}", table: posts}`, `{key: "total:{id}", table: totals}`}
	const cascade, trigger = "warning: table …posts: plain SQL on …teams, …users cascades", "warning: table …totals: trigger tally on …sales writes it"

	postgres := harness.Postgres(t, with(
		`CREATE FUNCTION tally() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE ONLY public."totals" SET n = n + 1; RETURN NEW; END'`,
		`CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.n = 1; RETURN NEW; END'`,
		`CREATE FUNCTION relay() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM elsewhere(); RETURN NEW; END'`,
		"CREATE TRIGGER tally AFTER INSERT ON sales FOR EACH ROW EXECUTE FUNCTION tally()",
		"CREATE TRIGGER stamp BEFORE INSERT ON totals FOR EACH ROW EXECUTE FUNCTION stamp()",
		"CREATE TRIGGER relay AFTER INSERT ON posts FOR EACH ROW EXECUTE FUNCTION relay()")...)
	sqlite := harness.SQLite(t, with("CREATE TRIGGER tally AFTER INSERT ON sales BEGIN INSERT OR REPLACE INTO Totals VALUES (1, 1); END")...)
	mysql := harness.MySQL(t, with("CREATE TRIGGER tally AFTER INSERT ON sales FOR EACH ROW DELETE FROM `totals`")...)
	finds(t, fileOf(postgres.URL, "changes: off", mappings...), cascade, trigger, "warning: table public.posts: its trigger relay")
	finds(t, fileOf(sqlite.URL, "changes: off", mappings...), cascade, trigger)
	finds(t, fileOf(mysql.URL, "changes: off", mappings...), cascade, trigger)

	const unlogged = "warning: table …posts: cascades from …teams, …users fire no triggers"
	for db, wanted := range map[*harness.Database][]string{postgres: nil, sqlite: nil, mysql: {unlogged}} {
		finds(t, fileOf(db.URL, "", mappings...)) // max_staleness covers them
		file := fileOf(db.URL, "changes: triggers", mappings...)
		harness.Install(t, "", "", file)
		finds(t, file, wanted...)
	}
	finds(t, fileOf(sqlite.URL, "", mappings...), "warning: changes: the triggers feed is installed")
}

func TestCheckOfCollections(t *testing.T) {
	t.Parallel()
	const tracks = "CREATE TABLE tracks (id int PRIMARY KEY, playlist int NOT NULL, title varchar(40) NOT NULL)"
	for _, db := range []*harness.Database{harness.Postgres(t, tracks), harness.MySQL(t, tracks), harness.SQLite(t, tracks)} {
		sound := []string{`{key: "list:{playlist}", table: tracks, list: title}`, `{key: titles, table: tracks, set: title}`,
			`{key: "q:{p}", query: "SELECT title FROM tracks WHERE playlist = :p", depends_on: {tracks: playlist}}`}
		mend(db, finds(t, fileOf(db.URL, "", append(sound,
			`{key: "z:{playlist}", table: tracks, sorted_set: title, score: title}`,
			`{key: "bad:{p}", query: "SELECT nothing_here FROM tracks WHERE playlist = :p", depends_on: {tracks: playlist}}`)...),
			`warning: key "list:{playlist}": …CREATE INDEX`, "error: mapping.yaml:6: score needs", "error: mapping.yaml:7: …nothing_here"))
		finds(t, fileOf(db.URL, "", sound...))
	}
}

func TestCheckOfABroker(t *testing.T) {
	t.Parallel()
	file := fileOf(harness.SQLite(t, users).URL, "broker: {url: 'kafkas://u:s3cr3t@"+freeAddr(t)+"', topics: t, group: g, sasl: plain, ca: absent.pem}", mapUsers)
	lacks(t, finds(t, file, "error: broker: …does not answer", "error: broker: ca: …absent.pem", "error: broker: …throughline install"), "s3cr3t")
}
