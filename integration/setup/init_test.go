package setup_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

func TestPostgresFromInitToServe(t *testing.T) {
	t.Parallel()
	samples := slices.Concat(commonSamples, postgresSamples)
	db := harness.Postgres(t, statementsOf(
		[]string{`CREATE TYPE mood AS ENUM ('good', 'bad')`, `CREATE SCHEMA billing`, `CREATE SCHEMA "Other Schema"`}, samples,
		`CREATE MATERIALIZED VIEW totals AS SELECT 1 id`)...)
	walk(t, db, testserver.StartRedis(t).URL, samples, strings.Clone, "events_all: it is a partition of events", "totals: it is a materialized view")
}

func TestMySQLFromInitToServe(t *testing.T) {
	t.Parallel()
	samples := slices.Concat(commonSamples, mysqlSamples)
	db := harness.MySQL(t, backticks(statementsOf(nil, samples, `CREATE TABLE archive (id int PRIMARY KEY) ENGINE=MyISAM`)...)...)
	walk(t, db, testserver.StartRedis(t).URL, samples, func(s string) string { return backticks(s)[0] }, "archive: the table's engine has no transactions")
}

func TestSQLiteFromInitToServe(t *testing.T) {
	t.Parallel()
	samples := slices.Concat(commonSamples, sqliteSamples)
	db := harness.SQLite(t, statementsOf(nil, samples, `CREATE VIRTUAL TABLE search USING fts5(body)`)...)
	walk(t, db, "", samples, strings.Clone, "search: it is a virtual table", "search_data: it holds the data of a virtual table")
}

// suggestion matches the settings and mappings that init's file has as comments.
var suggestion = regexp.MustCompile(`(?m)^( *)# (- \{key: |- key: |  table: |  columns: |admin: |users: )`)

func walk(t *testing.T, db *harness.Database, redisURL string, samples []sample, dialect func(string) string, omissions ...string) {
	file, remarks := initialize(t, harness.Command(t, "init", "--database", db.URL, "--redis", redisURL, "--write", "all"))
	omissions = append(omissions, commonOmissions...)
	harness.Contains(t, file, omissions...)
	harness.Contains(t, remarks, omissions...)
	harness.Contains(t, file, "# - password_hash # looks like a secret", "# - apiKey # looks like a secret", "\n      - token_count\n")
	harness.Contains(t, remarks, "commented out users.password_hash", fmt.Sprint("tables mapped: ", len(samples), "."))
	validate(t, file)
	harness.Install(t, "", "", file)
	harness.Contains(t, harness.Succeed(t, command(t, "check", file)), "mapping.yaml: ok")

	c := harness.Start(t, command(t, "serve", file)).Client()
	for _, s := range samples {
		harness.Contains(t, c.Reply("GET", s.key), `"v":"old"`)
		if got := c.Reply("HSET", s.key, "v", "new"); got != "0" {
			t.Errorf("HSET %s = %s", s.key, got)
		}
		harness.Contains(t, c.Reply("GET", s.key), `"v":"new"`)
		db.Expect(dialect("SELECT v FROM "+s.name), "new")
	}
	lacks(t, c.Reply("GET users:1"), "hunter")
	lacks(t, c.Reply("GET sessions:t"), `"user_id"`)
	c.Refused("DEL users:1", "on_delete")
	c.Expect("HSET skus:B2 v made", "1")

	// What the comments suggest works too.
	suggested := strings.Replace(suggestion.ReplaceAllString(file, "$1$2"), "127.0.0.1:6381", freeAddr(t), 1)
	validate(t, suggested)
	serve := command(t, "serve", suggested)
	serve.Env = append(serve.Env, "APP_PASSWORD=pw")
	proxy := harness.Start(t, serve)
	harness.Contains(t, proxy.Tool("redis-cli", "AUTH app pw\nGET users_by_email:a@example.com\nHGET sessions:t user_id\n"), "OK\n1\n1\n")
	lacks(t, suggested, "users_by_apiKey")
}

func TestInitKeepsPasswordsOutOfLogs(t *testing.T) {
	t.Parallel()
	db := harness.MySQL(t, "CREATE TABLE t (id int PRIMARY KEY, v int)", "INSERT INTO t VALUES (1, 2)",
		`CREATE USER odd IDENTIFIED BY 's3cr3t$x: #"${HOME}'`, "GRANT ALL ON t TO odd")
	url := as(t, db, "odd", `s3cr3t$x: #"${HOME}`)
	server := testserver.StartRedis(t)
	tell(t, server, "ACL SETUSER app on >s3cr3t ~* &* +@all")
	redisURL := "redis://app:s3cr3t@" + server.Addr
	first := harness.Command(t, "init", "--database", url, "--redis", redisURL)
	first.Env = append(first.Env, "DATABASE_URL=", "REDIS_URL=")
	file, remarks := initialize(t, first)
	harness.Contains(t, remarks, "export DATABASE_URL='"+as(t, db, "odd", "PASSWORD")+"'", "export REDIS_URL='redis://app:PASSWORD@"+server.Addr+"'")
	serve := command(t, "serve", file)
	serve.Env = append(serve.Env, "DATABASE_URL="+url, "REDIS_URL="+redisURL)
	proxy := harness.Start(t, serve)
	proxy.Client().Expect("HGET t:1 v", "2")
	lacks(t, file+remarks+proxy.Output(), "s3cr3t")

	for variable, args := range map[string][]string{"THROUGHLINE_DATABASE": {"init"}, "DATABASE_URL": {"init", "--database", url}} {
		cmd := harness.Command(t, args...)
		cmd.Env = append(cmd.Env, variable+"="+url)
		file, remarks = initialize(t, cmd)
		harness.Contains(t, file, "\ndatabase: ${"+variable+"}\n")
		check := command(t, "check", file)
		check.Env = append(check.Env, variable+"="+url)
		lacks(t, file+remarks+harness.Succeed(t, check), "s3cr3t", "export")
	}

	for bad, cause := range map[string]string{
		as(t, db, "odd", "s3cr3t"):                  "denied",
		"postgres://u:s3cr3t/x@127.0.0.1/db":        "percent-encode",
		"oracle://u:s3cr3t@127.0.0.1/db":            "not a supported kind",
		"postgres://u:s3cr3t@" + freeAddr(t):        "refused",
		"sqlite:absent.db":                          "must exist",
		"":                                          "is empty",
		harness.SQLite(t, "CREATE TABLE t (a)").URL: "no table to map",
	} {
		output, code := harness.Run(t, harness.Command(t, "init", "--database", bad))
		harness.Contains(t, output, cause)
		if lacks(t, output, "s3cr3t", "mappings:"); code == 0 {
			t.Errorf("init took %s", bad)
		}
	}
}

func TestInitTakesARelativeSQLitePath(t *testing.T) {
	t.Parallel()
	db := harness.SQLite(t, "CREATE TABLE t (id integer PRIMARY KEY, v)", "INSERT INTO t VALUES (1, 'a')")
	const name = `shop: ${HOME} $${HOME} ${1} #".db`
	cmd := harness.Command(t, "init", "--database", "sqlite:"+name)
	harness.Check(t, os.Rename(strings.TrimPrefix(db.URL, "sqlite:"), filepath.Join(cmd.Dir, name)))
	file, _ := initialize(t, cmd)
	harness.Start(t, command(t, "serve", file)).Client().Expect("HGET t:1 v", "a") // from another folder
}

func TestInitPointsEditorsAtTheSchemaBesideIt(t *testing.T) {
	t.Parallel()
	url := harness.SQLite(t, "CREATE TABLE t (id integer PRIMARY KEY)").URL
	file, _ := initialize(t, harness.Command(t, "init", "--database", url))
	lacks(t, file, "yaml-language-server")

	cmd := harness.Command(t, "init", "--database", url)
	copied, schema := filepath.Join(cmd.Dir, "throughline"), filepath.Join(cmd.Dir, "mapping.schema.json")
	harness.Check(t, os.Link(cmd.Path, copied))
	harness.Check(t, os.WriteFile(schema, []byte("{}"), 0o600))
	cmd.Path = copied
	if file, _ = initialize(t, cmd); !strings.HasPrefix(file, "# yaml-language-server: $schema="+schema+"\n") {
		t.Errorf("no modeline in:\n%s", file)
	}
}

func TestInitFollowsPrivileges(t *testing.T) {
	t.Parallel()
	tables := []string{"CREATE TABLE open (id int PRIMARY KEY, v int)", "CREATE TABLE shown (id int PRIMARY KEY, v int)",
		"CREATE TABLE partly (id int PRIMARY KEY, v int, salary int)", "CREATE TABLE closed (id int PRIMARY KEY)",
		"INSERT INTO shown VALUES (1, 2)", "INSERT INTO partly VALUES (1, 2, 3)", "CREATE USER limited",
		"GRANT SELECT, INSERT, UPDATE ON open TO limited", "GRANT SELECT ON shown TO limited", "GRANT SELECT (id, v) ON partly TO limited", "GRANT INSERT ON closed TO limited"}
	postgres := harness.Postgres(t, append(tables, "CREATE SCHEMA vault CREATE TABLE t (id int PRIMARY KEY)", "GRANT SELECT ON vault.t TO limited")...)
	for db, remarks := range map[*harness.Database][]string{
		postgres:                    {"partly.salary: this user may not read it", "vault.t: this user lacks the USAGE privilege"},
		harness.MySQL(t, tables...): {"partly: this user needs the SELECT privilege on the whole table"},
	} {
		file, said := initialize(t, harness.Command(t, "init", "--database", as(t, db, "limited", ""), "--write", "all"))
		harness.Contains(t, said, append(remarks, "closed: this user lacks the SELECT privilege", "kept shown read-only")...)
		finds(t, file)
		c := harness.Start(t, command(t, "serve", file)).Client()
		c.Expect("HSET open:1 v 2", "1")
		c.Expect("HGET shown:1 v", "2")
		harness.Contains(t, file, "table: shown\n    columns: [id, v]\n    # this user may not update it\n    read_only: true")
		if db == postgres {
			c.Expect("GET partly:1", `{"id":1,"v":2}`)
		}
	}
}
