// Package broker tests the built binary on change events from RabbitMQ and Kafka.
package broker

import (
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	usersTable = "CREATE TABLE users (id bigint PRIMARY KEY, name varchar(40), email varchar(40) UNIQUE)"
	usersRows  = "INSERT INTO users VALUES (1, 'Ada', 'ada@x'), (2, 'Bob', 'bob@x')"
)

// A stack has a mapping file in which nothing expires or is read again within a test.
type stack struct {
	t      *testing.T
	db     *harness.Database
	name   string // of the database
	redis  *testserver.Redis
	broker string // the setting
}

func newStack(t *testing.T, db *harness.Database, broker string) *stack {
	name, _, _ := strings.Cut(db.URL[strings.LastIndex(db.URL, "/")+1:], "?")
	return &stack{t, db, name, testserver.StartRedis(t), broker}
}

func (s *stack) file(redis string) string {
	return fmt.Sprintf(`
database: %q
redis: %s
broker: {%s}
mappings:
  - {key: "name:{id}", table: users, value: name, ttl: 1h, missing_ttl: 1h, max_staleness: 1h}
  - {key: "email:{email}", table: users, value: id}
`, s.db.URL, redis, s.broker)
}

func (s *stack) command(args ...string) *exec.Cmd {
	cmd := harness.ServeCommand(s.t, s.file(s.redis.URL))
	cmd.Args = slices.Replace(cmd.Args, 1, 2, args...)
	return cmd
}

func (s *stack) serve(redis string) *harness.Proxy {
	p := harness.Serve(s.t, s.db.URL, redis, s.file(redis))
	s.awaitLog(p, "following the change feed", 1)
	return p
}

func (s *stack) awaitLog(p *harness.Proxy, text string, times int) {
	s.t.Helper()
	testserver.Eventually(s.t, "the log says "+text, func() bool { return strings.Count(p.Output(), text) >= times })
}

func (s *stack) await(c harness.Client, key, want string) {
	s.t.Helper()
	testserver.Eventually(s.t, key+" is "+want, func() bool { return c.Reply("GET", key) == want })
}

// cache waits until the key is cached with this value.
func (s *stack) cache(c harness.Client, key, want string) {
	s.t.Helper()
	testserver.Eventually(s.t, key+" is cached as "+want, func() bool {
		return c.Reply("GET", key) == want && cached.MatchString(c.Reply("CACHE EXPLAIN", key))
	})
}

var cached = regexp.MustCompile(`tier[: ](local|redis)`)

// rename changes a cached row past the proxy, and returns Debezium's message for it.
func (s *stack) rename(c harness.Client, name string) string {
	s.t.Helper()
	s.cache(c, "name:1", s.db.Value("SELECT name FROM users WHERE id = 1"))
	xid := s.db.Value("UPDATE users SET name = '" + name + "' WHERE id = 1 RETURNING txid_current()")
	return fmt.Sprintf(`{"before":null,"after":{"id":1,"name":%q,"email":"ada@x"},"op":"u",
		"source":{"connector":"postgresql","db":%q,"schema":"public","table":"users","txId":%s}}`, name, s.name, xid)
}

// A queue is a durable queue of RabbitMQ's.
type queue struct {
	t       *testing.T
	channel *amqp.Channel
	name    string
	mode    uint8
}

func declare(t *testing.T, server *testserver.RabbitMQ, name string, mode uint8) *queue {
	conn, err := amqp.Dial("amqp://" + server.Addr)
	harness.Check(t, err)
	t.Cleanup(func() { conn.Close() })
	channel, err := conn.Channel()
	harness.Check(t, err)
	kind := amqp.QueueTypeClassic
	if name == amqp.QueueTypeQuorum {
		kind = name
	}
	_, err = channel.QueueDeclare(name, true, false, false, false, amqp.Table{amqp.QueueTypeArg: kind})
	harness.Check(t, err)
	return &queue{t, channel, name, mode}
}

func (q *queue) publish(bodies ...string) {
	for _, body := range bodies {
		harness.Check(q.t, q.channel.PublishWithContext(q.t.Context(), "", q.name, false, false, amqp.Publishing{Body: []byte(body), DeliveryMode: q.mode}))
	}
}

// awaitUnread waits until no proxy is connected, and one of these counts of messages is left.
func (q *queue) awaitUnread(want ...int) {
	q.t.Helper()
	testserver.Eventually(q.t, fmt.Sprint(want, " unread messages"), func() bool {
		state, err := q.channel.QueueDeclarePassive(q.name, true, false, false, false, nil)
		return err == nil && state.Consumers == 0 && slices.Contains(want, state.Messages)
	})
}

func TestRabbitMQ(t *testing.T) {
	t.Parallel()
	server := testserver.StartRabbitMQ(t)
	start := func(t *testing.T, name string, mode uint8, settings string) (*stack, *queue) {
		t.Parallel()
		s := newStack(t, harness.Postgres(t, usersTable, usersRows), settings+", queue: "+name)
		harness.Succeed(t, s.command("install"))
		return s, declare(t, server, name, mode)
	}
	plain := "url: 'amqp://guest:guest@" + server.Addr + "'"

	t.Run("dead letters, over TLS", func(t *testing.T) {
		s, q := start(t, "letters", amqp.Persistent, fmt.Sprintf("url: 'amqps://%s', ca: %q, format: canal, invalidate_again_after: off", server.TLSAddr, server.Certificate.CertFile))
		p := s.serve(s.redis.URL)
		c := p.Client()
		s.cache(c, "name:2", "Bob")
		s.db.Run("DELETE FROM users WHERE id = 2")
		q.publish("default", fmt.Sprintf(`{"data":[{"id":"2"}],"database":%q,"isDdl":false,"table":"users","type":"DELETE"}`, s.name))
		s.await(c, "name:2", harness.Nil)
		s.rename(c, "Amy")
		q.publish("{cut short")
		s.await(c, "name:1", "Amy")
		q.publish(s.rename(c, "Eve"))
		s.await(c, "name:1", "Eve")
		s.rename(c, "Ann")
		c.Expect("GET name:1", "Eve")
		harness.Contains(t, harness.Succeed(t, s.command("dead-letters", "list")), `"message"`, "routing key letters", "{cut short", "broker.format is canal")

		s.broker = plain + ", queue: letters"
		output, _ := harness.Run(t, s.command("dead-letters", "retry", "--all"))
		harness.Contains(t, output, "1 kept", "2 retried")
		s.await(c, "name:1", "Ann")
		harness.Contains(t, harness.Succeed(t, s.command("dead-letters", "drop", "1")), "1 dropped")
	})

	t.Run("a proxy without Redis leaves the work to another", func(t *testing.T) {
		s, q := start(t, "shared", amqp.Persistent, plain+", invalidate_again_after: off")
		link := testserver.NewLink(t, s.redis.Addr)
		cut := s.serve("redis://" + link.Addr)
		message := s.rename(cut.Client(), "Ann")
		link.Cut()
		q.publish(message)
		s.awaitLog(cut, "cannot follow", 1)
		q.awaitUnread(1)

		other := s.serve(s.redis.URL)
		s.await(other.Client(), "name:1", "Ann")
		other.Terminate()
		link.Restore()
		c := cut.Client()
		q.publish(s.rename(c, "Amy"))
		s.await(c, "name:1", "Amy")
		for i := range 2 { // once the second is taken, all before it is acknowledged
			q.publish("unreadable")
			s.awaitLog(cut, "now a dead letter", i+1)
		}
		cut.Terminate()
		q.awaitUnread(0, 1)
	})

	t.Run("the second invalidation outlives the proxy", func(t *testing.T) {
		s, q := start(t, amqp.QueueTypeQuorum, amqp.Persistent, plain+", invalidate_again_after: 5m")
		p := s.serve(s.redis.URL)
		c := p.Client()
		q.publish(strings.Replace(s.rename(c, "Ann"), "txId", "lsn", 1))
		s.await(c, "name:1", "Ann")
		s.rename(c, "Amy") // as if the commit became visible only now
		c.Expect("GET name:1", "Ann")
		p.Restart()
		s.await(p.Client(), "name:1", "Amy")
	})

	t.Run("outages and lost messages", func(t *testing.T) {
		link := testserver.NewLink(t, server.Addr)
		s, q := start(t, "outage", amqp.Persistent, "url: 'amqp://"+link.Addr+"'")
		p := s.serve(s.redis.URL)
		c := p.Client()
		for i, mode := range []uint8{amqp.Persistent, amqp.Transient} {
			q.mode = mode
			q.publish(s.rename(c, "Ann"))
			s.await(c, "name:1", "Ann")
			link.Cut()
			s.awaitLog(p, "hung up", i+1)
			if message := s.rename(c, "Amy"); mode == amqp.Persistent {
				q.publish(message)
			}
			link.Restore()
			s.await(c, "name:1", "Amy")
			if got := strings.Count(p.Output(), "everything is invalidated"); got != i {
				t.Errorf("with delivery mode %d, everything was invalidated %d times", mode, got)
			}
		}
		_, err := q.channel.QueueDelete(q.name, false, false, false)
		harness.Check(t, err)
		s.awaitLog(p, "is gone", 1)
		s.rename(c, "Eve")
		declare(t, server, q.name, q.mode)
		s.await(c, "name:1", "Eve")
	})
}

// offsetOf returns what the group has committed, or -1.
func offsetOf(cluster *kfake.Cluster, topic string) int64 {
	if g := cluster.GroupInfo("g"); g != nil && len(g.Commits[topic]) > 0 {
		return g.Commits[topic][0].Offset
	}
	return -1
}

func awaitOffset(t *testing.T, cluster *kfake.Cluster, topic string, offset int64) {
	t.Helper()
	testserver.Eventually(t, fmt.Sprint("offset ", offset), func() bool { return offsetOf(cluster, topic) == offset })
}

func TestKafka(t *testing.T) {
	t.Parallel()
	cluster, err := kfake.NewCluster(kfake.NumBrokers(2), kfake.SeedTopics(1, "canal"))
	harness.Check(t, err)
	t.Cleanup(cluster.Close)
	producer, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...))
	harness.Check(t, err)
	t.Cleanup(producer.Close)
	s := newStack(t, harness.MySQL(t, usersTable, usersRows),
		fmt.Sprintf("url: 'kafka://%s', topics: [canal], group: g, invalidate_again_after: 100ms", strings.Join(cluster.ListenAddrs(), ",")))
	publish := func(kind, data, old string) {
		body := fmt.Sprintf(`{"data":[%s],"database":%q,"isDdl":false,"old":[%s],"pkNames":["id"],"table":"users","type":%q}`, data, s.name, old, kind)
		harness.Check(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: "canal", Value: []byte(body)}).FirstErr())
	}
	awaitCommit := func(offset int64) { awaitOffset(t, cluster, "canal", offset) }

	output, _ := harness.Run(t, s.command("serve"))
	harness.Contains(t, output, "dead letters", "throughline install")
	harness.Succeed(t, s.command("install"))
	link := testserver.NewLink(t, s.redis.Addr)
	p := s.serve("redis://" + link.Addr)
	c := p.Client()
	awaitCommit(0)
	publish("INSERT", "not JSON", "")
	awaitCommit(1)

	for key, want := range map[string]string{"name:1": "Ada", "name:2": "Bob", "name:7": harness.Nil, "email:NEW@x": harness.Nil} {
		s.cache(c, key, want)
	}
	s.db.Run("UPDATE users SET id = 7, email = 'new@x' WHERE id = 1", "UPDATE users SET name = 'Bea' WHERE id = 2")
	publish("UPDATE", `{"id":"7","name":"Ada","email":"new@x"}`, `{"id":"1","email":"ada@x"}`)
	s.await(c, "name:1", harness.Nil)
	s.await(c, "name:7", "Ada")
	s.await(c, "email:NEW@x", "7")
	awaitCommit(2)
	c.Expect("GET name:2", "Bob") // no event has told of it
	harness.Contains(t, harness.Succeed(t, s.command("dead-letters", "list")), "canal, partition 0, offset 0")

	link.Cut()
	publish("UPDATE", `{"id":"two"}`, `{"name":"Bob"}`) // a key that cannot be decoded
	s.awaitLog(p, "cannot follow", 1)
	if p.Kill(); offsetOf(cluster, "canal") != 2 {
		t.Error("an offset was committed without Redis")
	}
	s.await(s.serve(s.redis.URL).Client(), "name:2", "Bea")
	awaitCommit(3)
}
