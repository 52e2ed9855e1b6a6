package redis

import (
	"errors"
	"slices"
	"testing"

	"github.com/throughline/throughline/backend/cache/redis/link"
	"github.com/throughline/throughline/backend/cache/shared"
	"github.com/throughline/throughline/internal/testserver"
)

// Queued writes outlive a release, so their rows must stay where they are.
func TestPlacesOnACluster(t *testing.T) {
	if got, want := hashTags(), []string{"{10}", "{3}", "{43}", "{11}", "{2}", "{42}", "{12}", "{1}", "{41}", "{13}", "{0}", "{40}"}; !slices.Equal(got, want) {
		t.Errorf("hash tags %q", got)
	}
	v := &view{shards: make([]shard, clusterShards)}
	if got := v.shardOf("t", shared.Hash("123456789")); got != 0xE3069283%clusterShards { // CRC-32C's check value
		t.Error("an entry has moved")
	}
}

func TestLoneWriterFindsNoHolder(t *testing.T) {
	server := testserver.StartRedis(t)
	deployment, err := link.Open(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	k := keys{"test:"}
	s := &session{Link: deployment.Dial(server.Addr, link.Call{Script: connectScript, Keys: []string{k.epochKey(), k.registryKey()}}), ctx: t.Context()}
	defer s.Close()
	testserver.Eventually(t, "the new registry is trusted", func() bool {
		_, renewing := s.run(renewScript, []string{k.registryKey()}, "me", k.inbox("me"), "0")
		reply, err := s.run(fenceScript, []string{k.epochKey(), k.registryKey(), k.key("row")},
			shared.NewToken(), "1", shared.NewToken(), "unheard", "", "me", "0", "0")
		if err := errors.Join(renewing, err); err != nil {
			t.Fatal(err)
		}
		return len(reply) == 1 // the epoch
	})
}
