package replicas

import (
	"fmt"
	"strings"
	"testing"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

func TestFeedsMoveWithThePrimary(t *testing.T) {
	for _, kind := range []string{"log", "triggers"} {
		t.Run(kind, func(t *testing.T) {
			onEach(t, func(t *testing.T, r rig) {
				heir, redis := r.replica(), testserver.StartRedis(t)
				mapping := fmt.Sprintf("changes: %s\nreplicas: [%q]\nmappings: [{key: 'n:{id}', table: t, value: n, max_staleness: 1h}]", kind, r.at(heir.addr))
				harness.Install(t, r.url, redis.URL, mapping)
				proxy := harness.Serve(t, r.url, redis.URL, mapping)
				client := proxy.Client()
				sees := func(on node, follows, value int) {
					t.Helper()
					testserver.Eventually(t, "the feed is followed", func() bool { return strings.Count(proxy.Output(), "following the change feed") >= follows })
					for _, n := range []int{value, value + 1} { // the first one is cached
						r.write(on, n)
						testserver.Eventually(t, "the write is seen", func() bool { return client.Reply("GET n:1") == fmt.Sprint(n) })
					}
				}
				sees(r.primary, 1, 1)
				r.await(heir, 2)
				r.primary.Kill()
				heir.Promote()
				sees(heir, 2, 3)
				harness.Serve(t, r.url, redis.URL, mapping).Client().Expect("GET n:1", "4")
			})
		})
	}
}
