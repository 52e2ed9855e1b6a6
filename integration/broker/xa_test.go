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

// Connectors publish an XA transaction's rows when it is prepared, and nothing when it commits.
func TestXAIsSeenAtItsCommit(t *testing.T) {
	t.Parallel()
	server := testserver.StartMySQL(t) // prepared transactions concern the whole server
	for format, event := range map[string]string{
		"canal":    `{"data":[{"id":"1","name":"Ann","email":"ada@x"}],"old":[{"name":"Ada"}],"database":%q,"isDdl":false,"table":"users","type":"UPDATE"}`,
		"debezium": `{"before":{"id":1},"after":{"id":1,"name":"Ann","email":"ada@x"},"op":"u","source":{"connector":"mysql","db":%q,"table":"users"}}`,
	} {
		t.Run(format, func(t *testing.T) {
			cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, format))
			harness.Check(t, err)
			t.Cleanup(cluster.Close)
			producer, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...))
			harness.Check(t, err)
			t.Cleanup(producer.Close)
			s := newStack(t, harness.MySQLOn(t, server, usersTable, usersRows),
				fmt.Sprintf("url: 'kafka://%s', topics: [%s], group: g, invalidate_again_after: 100ms", strings.Join(cluster.ListenAddrs(), ","), format))
			harness.Succeed(t, s.command("install"))
			c := s.serve(s.redis.URL).Client()
			awaitOffset(t, cluster, format, 0)

			s.db.SetMaxOpenConns(1)
			s.db.Run("XA START 'x'", "UPDATE users SET name = 'Ann' WHERE id = 1", "XA END 'x'", "XA PREPARE 'x'")
			harness.Check(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: format, Value: fmt.Appendf(nil, event, s.name)}).FirstErr())
			awaitOffset(t, cluster, format, 1) // both invalidations are over
			s.cache(c, "name:1", "Ada")
			s.db.Run("XA COMMIT 'x'")
			s.await(c, "name:1", "Ann")
		})
	}
}
