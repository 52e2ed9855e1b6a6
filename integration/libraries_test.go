package integration

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

// TestClientLibraries takes each library, with its default options, on one
// tour: a row, a mixed pipeline, transactions of both kinds, and pub/sub.
func TestClientLibraries(t *testing.T) {
	for name, tour := range map[string]func(*testing.T, *harness.Proxy){
		"redis-cli": redisCLITour,
		"go-redis":  goRedisTour,
		"rueidis":   rueidisTour,
		"redis-py":  scriptTour("/usr/bin/python3", "clients/python.py"),
		"redis":     scriptTour("node", "clients/node.js", "redis"),
		"ioredis":   scriptTour("node", "clients/node.js", "ioredis"),
	} {
		t.Run(name, func(t *testing.T) {
			db := harness.Postgres(t, shopTables)
			p := harness.Serve(t, db.URL, testserver.StartRedis(t).URL, shopMapping)
			tour(t, p)
			db.Expect("SELECT name || visits FROM users WHERE id = 7", "Grace2")
			p.Client().Expect("GET plain", "2")
		})
	}
}

func scriptTour(program string, args ...string) func(*testing.T, *harness.Proxy) {
	return func(t *testing.T, p *harness.Proxy) {
		_, err := os.Stat("clients/node_modules")
		if program == "node" && err != nil {
			t.Fatalf("%v; scripts/test installs what the tests need", err)
		}
		_, port, err := net.SplitHostPort(p.Addr)
		harness.Check(t, err)
		harness.Succeed(t, exec.Command(testserver.Program(t, program), append(args, port)...))
	}
}

// printsAs reports values that fmt does not print as want.
func printsAs(t *testing.T, want string, values ...any) {
	t.Helper()
	if got := fmt.Sprintln(values...); got != want+"\n" {
		t.Errorf("got %q, want %q", got, want)
	}
}

func redisCLITour(t *testing.T, p *harness.Proxy) {
	printsAs(t, "OK\n2\n1\na\nb\nOK\nQUEUED\n2\nOK\nQUEUED\nQUEUED\nOK\n2\nGrace\n2\n", p.Tool("redis-cli", `SET user:7:name Grace
RPUSH list a b
INCR user:7:visits
LRANGE list 0 -1
MULTI
INCR user:7:visits
EXEC
MULTI
SET plain 1
INCR plain
EXEC
MGET user:7:name plain
`))
}

func goRedisTour(t *testing.T, p *harness.Proxy) {
	ctx, client := t.Context(), p.ClientWith(redis.Options{})
	run := func(pipe redis.Pipeliner, commands ...[]any) (replies []any) {
		for _, command := range commands {
			pipe.Do(ctx, command...)
		}
		done, err := pipe.Exec(ctx)
		harness.Check(t, err)
		for _, cmd := range done {
			replies = append(replies, cmd.(*redis.Cmd).Val())
		}
		return replies
	}
	printsAs(t, "OK 2 1 [a b]", run(client.Pipeline(),
		[]any{"SET", "user:7:name", "Grace"}, []any{"RPUSH", "list", "a", "b"}, []any{"INCR", "user:7:visits"}, []any{"LRANGE", "list", 0, -1})...)
	harness.Check(t, client.Watch(ctx, func(tx *redis.Tx) error {
		printsAs(t, "2 Grace", run(tx.TxPipeline(), []any{"INCR", "user:7:visits"}, []any{"GET", "user:7:name"})...)
		return nil
	}, "user:7:visits"))
	printsAs(t, "OK 2", run(client.TxPipeline(), []any{"SET", "plain", 1}, []any{"INCR", "plain"})...)

	listener := client.Subscribe(ctx, "news")
	defer listener.Close()
	receive := func() any {
		message, err := listener.ReceiveTimeout(ctx, 30*time.Second)
		harness.Check(t, err)
		return message
	}
	printsAs(t, "subscribe: news 1 Message<news: hello>", receive(), client.Publish(ctx, "news", "hello").Val(), receive())
}

func newRueidis(t *testing.T, p *harness.Proxy) rueidis.Client {
	t.Helper()
	client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{p.Addr}})
	harness.Check(t, err)
	t.Cleanup(client.Close)
	return client
}

func rueidisTour(t *testing.T, p *harness.Proxy) {
	ctx, client := t.Context(), newRueidis(t, p)
	b := client.B
	run := func(commands ...rueidis.Completed) (replies []any) {
		for _, result := range client.DoMulti(ctx, commands...) {
			reply, err := result.ToAny()
			harness.Check(t, err)
			replies = append(replies, reply)
		}
		return replies
	}
	printsAs(t, "OK 2 1 [a b]", run(b().Set().Key("user:7:name").Value("Grace").Build(), b().Rpush().Key("list").Element("a", "b").Build(),
		b().Incr().Key("user:7:visits").Build(), b().Lrange().Key("list").Start(0).Stop(-1).Build())...)
	printsAs(t, "OK QUEUED [2]", run(b().Multi().Build(), b().Incr().Key("user:7:visits").Build(), b().Exec().Build())...)
	printsAs(t, "OK QUEUED [2]", run(b().Multi().Build(), b().Incrby().Key("plain").Increment(2).Build(), b().Exec().Build())...)

	messages := make(chan string, 1)
	go func() { // ends with the test
		_ = client.Receive(ctx, b().Subscribe().Channel("news").Build(), func(m rueidis.PubSubMessage) { messages <- m.Message })
	}()
	testserver.Eventually(t, "a subscriber", func() bool { return run(b().Publish().Channel("news").Message("hello").Build())[0] == int64(1) })
	testserver.Eventually(t, "the message", func() bool { return len(messages) > 0 })
	printsAs(t, "hello", <-messages)
}

func TestClientSideCacheFollowsAnotherProxy(t *testing.T) {
	db, shared := harness.Postgres(t, shopTables), testserver.StartRedis(t).URL
	client, writer := newRueidis(t, harness.Serve(t, db.URL, shared, shopMapping)), harness.Serve(t, db.URL, shared, shopMapping).Client()
	for key, write := range map[string]string{"user:1:name": "HMSET user:1 name ", "plain": "SET plain "} {
		for _, value := range []string{"first", "second", "third"} {
			writer.Expect(write+value, "OK")
			testserver.Eventually(t, key+" is cached as "+value, func() bool {
				result := client.DoCache(t.Context(), client.B().Get().Key(key).Cache(), time.Hour)
				got, err := result.ToString()
				harness.Check(t, err)
				return got == value && result.IsCacheHit()
			})
		}
	}
}
