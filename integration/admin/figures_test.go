package admin

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
	"github.com/throughline/throughline/proxy/metrics"
)

func TestCountsInMetricsAndInfo(t *testing.T) {
	t.Parallel()
	const odd = `  - {key: "a,b=\"c\n:{id}", table: users, value: name}` + "\n"
	p, s := serve(t, harness.SQLite(t, usersTable, usersRows).URL, "", mappings+odd)
	c := p.Client()
	for range 3 {
		c.Expect("GET name:1", "Lovelace")
	}
	c.Expect("INCR visits:2", "1")
	harness.Contains(t, c.Reply("HGET name:1 x"), "WRONGTYPE")
	s.await(`mapping_reads_total{mapping="name:{id}",tier="database"} = 1`, `mapping_reads_total{mapping="name:{id}",tier="local"} > 1`,
		`mapping_writes_total{mapping="visits:{id}"} = 1`, `mapping_writes_total{mapping="a,b=\"c\n:{id}"} = 0`,
		`command_duration_seconds_bucket{kind="write",le="+Inf"} = 1`, `errors_total{code="WRONGTYPE"} = 1`,
		"database_commits_total = 1", "database_up = 1", "connections = 1", "redis_up absent", "dead_letters absent")
	harness.Contains(t, c.Reply("INFO"), "errorstat_WRONGTYPE:count=1\r\n", "latency_percentiles_usec_write:p50=", "\ncommits:1\r\n", "database_up:1\r\n",
		"mapping_1:key=visits:{id},local=0,redis=0,database=0,written=1\r\n", `mapping_2:key=a%2Cb%3D"c%0A:{id},local=0`)

	p.Reload("mappings: [")
	s.await("last_reload_failed = 1", "reloads_total = 0")
	harness.Contains(t, c.Reply("INFO throughline"), "last_reload_failed:1")

	var many strings.Builder
	for i := range 500 {
		fmt.Fprintf(&many, "  - {key: \"k%d:{id}\", table: users, value: name}\n", i)
	}
	p.Reload(mappings + many.String())
	c.Expect("GET k499:1", "Lovelace")
	s.await("last_reload_failed = 0", "reloads_total = 1", "mappings = 502")
	harness.Contains(t, c.Reply("INFO mappings"), "mapping_501:key=k499:{id},local=0,redis=0,database=1")
	page := s.expect(http.StatusOK, "/status.json")
	harness.Contains(t, page, `"mappings":[{"Pattern":"k499:{id}"`)
	if info := c.Reply("INFO"); strings.Contains(info+page, "k400") {
		t.Error("plain INFO or the page lists every mapping")
	}
}

func TestRedisGoesAway(t *testing.T) {
	t.Parallel()
	db, redis := harness.MySQL(t, usersTable, usersRows), testserver.StartRedis(t)
	harness.Install(t, db.URL, redis.URL, mappings)
	p, s := serve(t, db.URL, redis.URL, mappings)
	s.await("redis_up = 1", "redis_round_trip_seconds > 0", `queue_depth{queue="durable_repairs"} = 0`)

	redis.Kill()
	s.await("redis_up = 0", "redis_round_trip_seconds absent")
	p.Client().Expect("SET name:1 Hopper", "OK")
	s.await(`queue_depth{queue="durable_repairs"} = 1`, `queue_age_seconds{queue="durable_repairs"} > 1`,
		`queue_depth{queue="memory_repairs"} > 0`, `queue_age_seconds{queue="memory_repairs"} > 1`, "ready = 1")
	redis.Start()
	s.await("redis_up = 1", `queue_depth{queue="durable_repairs"} = 0`, `queue_age_seconds{queue="durable_repairs"} = 0`, `queue_depth{queue="memory_repairs"} = 0`)
}

func TestWritesWaitForAHungDatabaseAndOneDies(t *testing.T) {
	t.Parallel()
	db, redis := harness.Postgres(t, usersTable, usersRows), testserver.StartRedis(t)
	harness.Install(t, db.URL, redis.URL, writingBehind)
	url, link := through(t, db, testserver.SharedPostgres(t).Addr)
	p, s := serve(t, url, redis.URL, writingBehind)
	c := p.Client()
	s.await("database_up = 1", "dead_letters = 0", "redis_up = 1", "redis_paused = 0", `queue_depth{queue="write_behind"} = 0`)

	lock, err := db.Begin()
	harness.Check(t, err)
	_, err = lock.Exec("SELECT 1 FROM users FOR UPDATE")
	harness.Check(t, err)
	c.Expect("SET visits:1 5", "OK")
	c.Expect("SET visits:2 500", "OK")
	link.Hang()
	s.await("database_up = 0", "database_round_trip_seconds absent", "dead_letters absent", "ready = 1",
		`queue_depth{queue="write_behind"} = 2`, `queue_age_seconds{queue="write_behind"} > 1`)
	harness.Contains(t, c.Reply("INFO"), "database_up:0", "queue_depth_write_behind:2")

	harness.Check(t, lock.Rollback())
	link.Restore()
	s.await("database_up = 1", "dead_letters = 1", `queue_depth{queue="write_behind"} = 0`)
}

func TestEveryProxyShowsTheLastAudit(t *testing.T) {
	t.Parallel()
	db, redis := harness.SQLite(t, usersTable, usersRows), testserver.StartRedis(t)
	p, s := serve(t, db.URL, redis.URL, mappings)
	s.await("redis_up = 1", "audit_checked absent")
	p.Client().Expect("MGET name:1 name:2", "[Lovelace Turing]")
	db.Run("UPDATE users SET name = 'Hopper' WHERE id = 1")
	audit := func(flags ...string) {
		cmd := harness.ServeCommand(t, mappings, append(flags, "--database", db.URL, "--redis", redis.URL)...)
		cmd.Args[1] = "audit"
		harness.Run(t, cmd)
	}
	audit()
	s.await("audit_checked = 2", "audit_wrong = 1", "audit_repaired = 0", "audit_timestamp_seconds > 1e9")

	audit("--repair")
	s.await("audit_repaired = 1")

	serve(t, db.URL, redis.URL, mappings+"audit: {every: 2s}")
	s.await("audit_checked = 1", "audit_wrong = 0")
}

func TestFeedLag(t *testing.T) {
	for name, feed := range map[string]struct {
		changes string
		create  func(testing.TB, ...string) *harness.Database
	}{
		"triggers": {"triggers", harness.SQLite},
		"binlog":   {"log", harness.MySQL},
		"pglog": {"log", func(t testing.TB, statements ...string) *harness.Database {
			return harness.PostgresOn(t, testserver.StartPostgres(t, "wal_level=logical"), statements...)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, redis := feed.create(t, usersTable, usersRows, "CREATE TABLE unmapped (n int)"), testserver.StartRedis(t)
			file, link := mappings+"changes: "+feed.changes, testserver.NewLink(t, redis.Addr)
			harness.Install(t, db.URL, redis.URL, file)
			_, s := serve(t, db.URL, "redis://"+link.Addr, file)
			const lag = `feed_lag_seconds{feed="changes"}`
			s.await(`feed_following{feed="changes"} = 1`)
			db.Run("INSERT INTO unmapped VALUES (1)")
			s.await(lag + " < 0.2")

			// Each delivery now takes a round trip of 0.4 s.
			link.Delay(200 * time.Millisecond)
			stop, stopped := make(chan struct{}), make(chan error)
			go func() {
				for i := 0; ; i++ {
					_, err := db.Exec(fmt.Sprint("UPDATE users SET visits = ", i%100))
					select {
					case <-stop:
						stopped <- err
						return
					case <-time.After(20 * time.Millisecond):
					}
				}
			}()
			s.await(lag + " > 0.3")
			close(stop)
			harness.Check(t, <-stopped)
			link.Restore()
			s.await(lag+" < 0.2", `feed_events_total{feed="changes"} > 0`)

			link.Cut()
			s.await("redis_up = 0")
			db.Run("UPDATE users SET name = 'Hopper'")
			s.await(`feed_failures_total{feed="changes"} > 0`)
			if feed.changes == "triggers" {
				s.await(lag + " > 2")
			}
		})
	}
}

func TestBrokerLag(t *testing.T) {
	t.Parallel()
	kafka, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "changes"))
	harness.Check(t, err)
	t.Cleanup(kafka.Close)
	db, redis := harness.Postgres(t, usersTable, usersRows), testserver.StartRedis(t)
	file := mappings + fmt.Sprintf("broker: {url: 'kafka://%s', topics: [changes], group: g, format: debezium}", kafka.ListenAddrs()[0])
	harness.Install(t, db.URL, redis.URL, file)
	_, s := serve(t, db.URL, redis.URL, file)
	s.await(`feed_following{feed="broker"} = 1`, `feed_lag_seconds{feed="broker"} absent`)

	producer, err := kgo.NewClient(kgo.SeedBrokers(kafka.ListenAddrs()...))
	harness.Check(t, err)
	defer producer.Close()
	message := fmt.Sprintf(`{"after":{"id":1},"op":"u","source":{"connector":"postgresql","db":%q,"schema":"public","table":"users","ts_ms":%d}}`,
		db.Value("SELECT current_database()"), time.Now().Add(-time.Hour).UnixMilli())
	harness.Check(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: "changes", Value: []byte(message)}).FirstErr())
	s.await(`feed_lag_seconds{feed="broker"} > 3599`, `feed_lag_seconds{feed="broker"} < 4000`)
}

func TestReplicas(t *testing.T) {
	t.Parallel()
	db, primary := harness.Postgres(t, usersTable, usersRows), testserver.SharedPostgres(t).Addr
	url, link := through(t, db, primary)
	link.Cut()
	p, s := serve(t, db.URL, "", mappings+fmt.Sprintf("replicas: [%q, %q]", db.URL, url))
	p.Client().Expect("GET name:1", "Lovelace")
	of := func(name, address, condition string) string {
		return fmt.Sprintf("replica_%s{address=%q} %s", name, address, condition)
	}
	s.await(of("is_primary", primary, "= 1"), of("usable", primary, "= 1"), of("loads_total", primary, "= 1"),
		of("usable", link.Addr, "= 0"), "database_connections_limit > 0")
}

func found(pattern, text string) (names []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		names = append(names, match[1])
	}
	return names
}

func TestDocsAndAlertsKeepToTheFigures(t *testing.T) {
	want := []string{"ready"}
	for _, f := range metrics.Figures {
		name := f.Name
		if f.Labels != nil {
			name += "{" + strings.Join(f.Labels, ",") + "}"
		}
		want = append(want, name)
	}
	documented := found("(?m)^\\| `throughline_(\\S+)` \\|", readFile(t, "../../docs/monitoring.md"))
	slices.Sort(want)
	if slices.Sort(documented); !slices.Equal(documented, want) {
		t.Errorf("docs/monitoring.md lists\n%v\nand the code has\n%v", documented, want)
	}

	alerts, guide := readFile(t, "../../deploy/alerts.yaml"), readFile(t, "../../docs/operating.md")
	for _, name := range found(`throughline_(\w+)`, alerts) {
		if !slices.ContainsFunc(want, func(w string) bool { return strings.Split(w, "{")[0] == strings.TrimSuffix(name, "_bucket") }) {
			t.Errorf("an alert names throughline_%s, which does not exist", name)
		}
	}
	if rules, described := found(`alert: (\w+)`, alerts), found("(?m)^\\| `(Throughline\\w+)`", guide); rules == nil || !slices.Equal(rules, described) {
		t.Errorf("the rules are %v, and docs/operating.md describes %v", rules, described)
	}
}

func TestDependenciesAreAskedOnlyOnDemand(t *testing.T) {
	t.Parallel()
	db := harness.Postgres(t, usersTable, usersRows)
	url, link := through(t, db, testserver.SharedPostgres(t).Addr)
	p, s := serve(t, url, "", mappings)
	asked, release := link.Hold("SELECT 1")
	defer release()
	c := p.Client()
	c.Expect("GET name:1", "Lovelace")
	harness.Contains(t, c.Reply("INFO server stats"), "uptime_in_seconds")
	s.expect(http.StatusOK, "/readyz")
	select {
	case <-asked:
		t.Fatal("the database was asked though nobody wanted its state")
	case <-time.After(2 * time.Second):
	}
	harness.Contains(t, c.Reply("INFO"), "mappings:2") // while the query hangs
	<-asked
}
