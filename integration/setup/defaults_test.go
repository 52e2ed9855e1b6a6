package setup_test

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

// onlyByFeed changes a file from init so that only its feed can show a change to users in time.
func onlyByFeed(file string) string {
	return strings.Replace(file, "table: users\n", "table: users\n    max_staleness: 1h\n", 1)
}

func awaitFollowing(t *testing.T, p *harness.Proxy) {
	t.Helper()
	testserver.Eventually(t, "the proxy follows the feed", func() bool { return strings.Contains(p.Output(), "following the change feed") })
}

var boundedRedis = []string{"--maxmemory", "100mb", "--maxmemory-policy", "volatile-lru"}

func TestSecretsAreExposedOnlyWhenNamed(t *testing.T) {
	t.Parallel()
	db := harness.SQLite(t, `CREATE TABLE shops (id integer PRIMARY KEY, sort_key text, avatar_url text,
			stripe_key text UNIQUE, aws_key text, database_url text, dsn text)`,
		"INSERT INTO shops VALUES (1, 's', 'a', 'hunter1', 'hunter2', 'hunter3', 'named')")
	drafted, remarks := initialize(t, harness.Command(t, "init", "--database", db.URL))
	for _, column := range []string{"stripe_key", "aws_key", "database_url", "dsn"} {
		harness.Contains(t, drafted, "# - "+column+" # looks like a secret")
		harness.Contains(t, remarks, "shops."+column)
	}
	lacks(t, remarks, "sort_key", "avatar_url")

	server := testserver.StartRedis(t, boundedRedis...)
	file := fileOf(db.URL, "redis: "+server.URL, `{key: "shop:{id}", table: shops}`, `{key: "dsn:{id}", table: shops, columns: [dsn]}`)
	harness.Install(t, "", "", file)
	finds(t, file, `warning: key "shop:{id}": …secret: stripe_key, aws_key, database_url, dsn; …columns`)
	c := harness.Start(t, command(t, "serve", file)).Client()
	c.Expect("HSET shop:1 sort_key visible", "0")
	c.Expect("GET shop:1", `{"id":1,"sort_key":"visible","avatar_url":"a"}`)
	c.Expect("HGET dsn:1 dsn", "named")
	c.Expect("HGET shop:1 dsn", harness.Nil)
	for _, refused := range []string{"HSET shop:1 aws_key x", `SET shop:1 {"stripe_key":"x"}`} {
		c.Refused(refused, "list it in the mapping's columns")
	}

	direct := redis.NewClient(&redis.Options{Addr: server.Addr})
	defer direct.Close()
	var stored string
	testserver.Eventually(t, "the row is in Redis", func() bool {
		c.Reply("GET shop:1")
		for _, key := range direct.Keys(t.Context(), "*").Val() {
			stored += key + direct.Get(t.Context(), key).Val()
		}
		return strings.Contains(stored, "visible")
	})
	lacks(t, stored, "hunter")
}

func TestInitMapsAndWritesOnlyWhatIsAsked(t *testing.T) {
	t.Parallel()
	db := harness.SQLite(t, users, "CREATE TABLE orders (id int PRIMARY KEY, v int)", "CREATE TABLE extra (id int PRIMARY KEY)",
		"CREATE VIEW recent AS SELECT id FROM orders", "INSERT INTO users VALUES (1, NULL, 'Ada')", "INSERT INTO orders VALUES (1, 2)")
	file, _ := initialize(t, harness.Command(t, "init", "--database", db.URL))
	if n := strings.Count(file, "\n    read_only: true\n    on_delete: evict\n"); n != 3 {
		t.Errorf("%d of 3 tables are read-only in:\n%s", n, file)
	}

	file, _ = initialize(t, harness.Command(t, "init", "--database", db.URL, "--tables", "users, main.orders", "--write", "orders"))
	lacks(t, file, "extra", "recent")
	c := harness.Start(t, command(t, "serve", file)).Client()
	c.Refused("HSET users:1 name Grace", "read_only")
	c.Reply("DEL users:1")
	c.Expect("HGET users:1 name", "Ada")
	c.Expect("HSET orders:1 v 3", "0")

	for flags, cause := range map[string]string{
		"--tables user":                 `--tables: the database has no table "user"; did you mean "users"?`,
		"--write users,ordres":          `--write: the database has no table "ordres"; did you mean "orders"?`,
		"--tables users --write orders": "not among --tables",
		"--tables users,recent":         "cannot map recent: it is a view",
	} {
		output, code := harness.Run(t, harness.Command(t, append(strings.Fields("init "+flags), "--database", db.URL)...))
		harness.Contains(t, output, cause)
		if lacks(t, output, "mappings:"); code == 0 {
			t.Errorf("init took %s", flags)
		}
	}
}

// Each grant allows a better feed, and what init then chooses can be installed.
func TestInitChoosesTheBestFeed(t *testing.T) {
	t.Parallel()
	type step struct{ grant, feed, reason string }
	climb := func(t *testing.T, db *harness.Database, steps ...step) {
		for _, s := range steps {
			db.Run(s.grant)
			file, remarks := initialize(t, harness.Command(t, "init", "--database", as(t, db, "app", ""), "--tables", "users"))
			harness.Contains(t, remarks, s.reason)
			if s.feed == "" {
				lacks(t, file, "changes:")
				continue
			}
			harness.Contains(t, file, "\nchanges: "+s.feed+"\n")
			harness.Install(t, "", "", file)
			harness.Succeed(t, command(t, "uninstall", file))
		}
	}
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		db := harness.PostgresOn(t, testserver.StartPostgres(t, "wal_level=logical"), users, "CREATE USER app")
		climb(t, db,
			step{"GRANT SELECT ON users TO app", "", "lacks the CREATE privilege"},
			step{"GRANT CREATE ON SCHEMA public TO app", "", "does not own table users"},
			step{"ALTER TABLE users OWNER TO app", "triggers", "REPLICATION"},
			step{"ALTER ROLE app REPLICATION; GRANT CREATE ON DATABASE " + db.Value("SELECT current_database()") + " TO app", "triggers", "guard"},
			step{"ALTER ROLE app SUPERUSER", "log", ""})
	})
	t.Run("mysql", func(t *testing.T) {
		t.Parallel()
		db := harness.MySQLOn(t, testserver.StartMySQL(t), users, "CREATE USER app")
		climb(t, db,
			step{"GRANT SELECT ON users TO app", "", "lacks the TRIGGER privilege"},
			step{"GRANT ALL ON * TO app", "", "log_bin_trust_function_creators"},
			step{"SET GLOBAL log_bin_trust_function_creators = 1", "triggers", "GRANT REPLICATION"},
			step{"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO app", "log", ""},
			step{"SET GLOBAL binlog_format = 'MIXED'", "triggers", "binlog_format is MIXED"})
	})
}

func TestServeFollowsOnceTheFeedIsInstalled(t *testing.T) {
	t.Parallel()
	const ada = "INSERT INTO users VALUES (1, NULL, 'Ada')"
	for name, db := range map[string]*harness.Database{
		"pglog":    harness.PostgresOn(t, testserver.StartPostgres(t, "wal_level=logical"), users, ada),
		"binlog":   harness.MySQL(t, users, ada),
		"triggers": harness.SQLite(t, users, ada),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			file, _ := initialize(t, harness.Command(t, "init", "--database", db.URL))
			finds(t, file, "error: changes: …throughline install")
			p := harness.Serve(t, "", "", file)
			harness.Contains(t, p.Output(), "serving without the change feed", "throughline install")
			harness.Contains(t, p.Reload(onlyByFeed(file)), "msg=reloaded", "throughline install")
			c := p.Client()
			c.Expect("HGET users:1 name", "Ada")

			harness.Install(t, "", "", file)
			awaitFollowing(t, p)
			c.Expect("HGET users:1 name", "Ada")
			db.Run("UPDATE users SET name = 'Grace'")
			testserver.Eventually(t, "the feed reports the update", func() bool { return c.Reply("HGET users:1 name") == "Grace" })
		})
	}
}

func TestKeysThatAMappingWouldHide(t *testing.T) {
	t.Parallel()
	db := harness.SQLite(t, users, "CREATE TABLE jobs (id integer PRIMARY KEY)", "CREATE TABLE queues (name text PRIMARY KEY)")
	cluster := testserver.StartCluster(t, 0, boundedRedis...)
	direct := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{cluster.Nodes[0].Addr}})
	defer direct.Close()
	for _, key := range []string{"jobs:default", "queues:mail"} {
		harness.Check(t, direct.RPush(t.Context(), key, "x").Err())
	}
	for _, key := range []string{"jobs:1", "users:1", "users:1:session"} {
		harness.Check(t, direct.Set(t.Context(), key, "x", 0).Err())
	}
	file := fileOf(db.URL, "redis: "+cluster.URL, `{key: "jobs:{id}", table: jobs}`, `{key: "queues:{name}", table: queues}`, `{key: "users:{id}", table: users}`)
	harness.Install(t, "", "", file)
	const copied = `warning: key "users:{id}": …the string "users:1"…old cached copy`
	finds(t, file, `error: key "jobs:{id}": …the list "jobs:default"`, `error: key "queues:{name}": …the list "queues:mail"`, copied)

	file, remarks := initialize(t, harness.Command(t, "init", "--database", db.URL, "--redis", cluster.URL))
	harness.Contains(t, remarks, `"jobs:default"`, `"queues:mail"`, `"users:1"`)
	harness.Contains(t, file, `"jobs_2:{id}"`, `"queues_2:{name...}"`)
	harness.Install(t, "", "", file)
	finds(t, file, copied)
}
