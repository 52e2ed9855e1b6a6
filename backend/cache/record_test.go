package cache

import (
	"encoding/json"
	"flag"
	"reflect"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/throughline/throughline/backend/topology"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line is parsed later, and wins
	m.Run()
}

// However the steps interleave, whoever may still serve and whoever may still
// commit have the same master, and the writer a fence.
func TestNoStepLetsAWriterPassAReader(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		type era struct {
			standing
			from, to time.Duration
		}
		eras, at := []era{{standing: standing{"", on, seat{"a", 0}}}}, time.Duration(0)
		for range 60 {
			at += rapid.SampledFrom([]time.Duration{1, offAtLeast + 1, recordWait + 1, commitLife}).Draw(t, "pause")
			last := &eras[len(eras)-1]
			last.to = at
			next := last.next(sighting{
				age:       at - last.from,
				found:     seat{rapid.SampledFrom([]string{"", "", "", "", "", "a", "b"}).Draw(t, "master"), rapid.Int64Range(0, 2).Draw(t, "rank")},
				connected: rapid.IntRange(0, 5).Draw(t, "connected") > 0, cutOff: rapid.IntRange(0, 5).Draw(t, "cut off") == 0,
			}, rapid.Bool().Draw(t, "overruled"))
			if next != last.standing {
				eras = append(eras, era{next, at, at})
			}
		}
		for _, reader := range eras {
			for _, writer := range eras {
				overlap := reader.from < writer.to+recordLease+commitLife && writer.from < reader.to+recordLease
				if overlap && reader.Phase == on && writer.Phase != moving && (writer.Phase == off || writer.Master != reader.Master) {
					t.Fatalf("reader %v, writer %v", reader, writer)
				}
			}
		}
	})
}

// Queued writes and the record outlive a release, so neither may move.
func TestStoredFormats(t *testing.T) {
	if got, want := hashTags(), []string{"{10}", "{3}", "{43}", "{11}", "{2}", "{42}", "{12}", "{1}", "{41}", "{13}", "{0}", "{40}"}; !slices.Equal(got, want) {
		t.Errorf("hash tags %q", got)
	}
	v := &view{shards: make([]shard, clusterShards)}
	if got := v.shardOf([]byte("123456789")); got != &v.shards[0xE3069283%clusterShards] { // CRC-32C's check value
		t.Error("an entry has moved")
	}
	var got state
	text := `{"kind":2,"shards":[{"epoch":"E","phase":"on","master":"h:1","rank":3}],"home":["t"],"doubted":true}`
	want := state{topology.Cluster, []standing{{"E", on, seat{"h:1", 3}}}, []string{"t"}, true}
	if err := json.Unmarshal([]byte(text), &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("the record reads as %+v, %v", got, err)
	}
}

func TestAnotherAddressOfAWorkingMasterChangesNothing(t *testing.T) {
	s := standing{"E", on, seat{"localhost:1", 3}}
	if got := s.next(sighting{found: seat{"127.0.0.1:1", 3}, connected: true}, true); got != s {
		t.Error("it became", got)
	}
}
