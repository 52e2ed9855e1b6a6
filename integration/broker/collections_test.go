package broker

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

func TestCollections(t *testing.T) {
	tables := []string{usersTable, "CREATE TABLE tracks (id int PRIMARY KEY, playlist int)", "INSERT INTO tracks VALUES (1, 1), (2, 9)"}
	for name, c := range map[string]struct {
		open  func(testing.TB, ...string) *harness.Database
		move  string // track 1's, given the database and the new and old playlists
		spare bool   // it tells the old playlist
	}{
		"canal": {harness.MySQL, `{"data":[{"id":"1","playlist":"%[2]d"}],"old":[{"playlist":"%[3]d"}],"database":%[1]q,
			"isDdl":false,"table":"tracks","type":"UPDATE"}`, true},
		"debezium": {harness.Postgres, `{"before":{"id":1,"playlist":0},"after":{"id":1,"playlist":%[2]d},"op":"u",
			"source":{"connector":"postgresql","db":%[1]q,"schema":"public","table":"tracks"}}`, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, name))
			harness.Check(t, err)
			t.Cleanup(cluster.Close)
			producer, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...))
			harness.Check(t, err)
			t.Cleanup(producer.Close)
			s := newStack(t, c.open(t, tables...), fmt.Sprintf("url: 'kafka://%s', topics: [%s], group: g", strings.Join(cluster.ListenAddrs(), ","), name))
			harness.Succeed(t, s.command("install"))
			p := harness.Serve(t, s.db.URL, s.redis.URL, s.file(s.redis.URL)+`  - {key: "playlist:{playlist}", table: tracks, set: id, ttl: 1h, missing_ttl: 1h, max_staleness: 1h}`)
			s.awaitLog(p, "following the change feed", 1)
			client := p.Client()
			await := func(key, want string) {
				testserver.Eventually(t, key+" is cached as "+want, func() bool {
					return client.Reply("SMEMBERS", key) == want && cached.MatchString(client.Reply("CACHE EXPLAIN", key))
				})
			}
			for from := 1; from <= 2; from++ { // a group's first message drops everything
				source, target := fmt.Sprint("playlist:", from), fmt.Sprint("playlist:", from+1)
				await(source, "[1]")
				await(target, "[]")
				await("playlist:9", "[2]")
				s.db.Run("UPDATE tracks SET playlist = playlist + 1 WHERE id = 1")
				harness.Check(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: name, Value: fmt.Appendf(nil, c.move, s.name, from+1, from)}).FirstErr())
				await(source, "[]")
				await(target, "[1]")
			}
			if spared := cached.MatchString(client.Reply("CACHE EXPLAIN playlist:9")); spared != c.spare {
				t.Errorf("another playlist is cached: %t", spared)
			}
		})
	}
}
