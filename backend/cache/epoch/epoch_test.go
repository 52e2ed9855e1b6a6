package epoch

import (
	"encoding/json"
	"flag"
	"reflect"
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
			Shard
			from, to time.Duration
		}
		eras, at := []era{{Shard: Shard{"", On, Master{"a", 0}}}}, time.Duration(0)
		for range 60 {
			at += rapid.SampledFrom([]time.Duration{1, offAtLeast + 1, LeaseWait + 1, CommitLife}).Draw(t, "pause")
			last := &eras[len(eras)-1]
			last.to = at
			next := last.next(at-last.from, Sighting{
				Found:     Master{rapid.SampledFrom([]string{"", "", "", "", "", "a", "b"}).Draw(t, "master"), rapid.Int64Range(0, 2).Draw(t, "rank")},
				Connected: rapid.IntRange(0, 5).Draw(t, "connected") > 0, CutOff: rapid.IntRange(0, 5).Draw(t, "cut off") == 0,
			}, rapid.Bool().Draw(t, "overruled"))
			if next != last.Shard {
				eras = append(eras, era{next, at, at})
			}
		}
		for _, reader := range eras {
			for _, writer := range eras {
				overlap := reader.from < writer.to+Lease+CommitLife && writer.from < reader.to+Lease
				if overlap && reader.Phase == On && writer.Phase != Moving && (writer.Phase == Off || writer.Addr != reader.Addr) {
					t.Fatalf("reader %v, writer %v", reader, writer)
				}
			}
		}
	})
}

// The record outlives a release.
func TestStoredFormat(t *testing.T) {
	var got State
	text := `{"kind":2,"shards":[{"epoch":"E","phase":"on","master":"h:1","rank":3}],"home":["t"],"doubted":true}`
	want := State{topology.Cluster, []Shard{{"E", On, Master{"h:1", 3}}}, []string{"t"}, true}
	if err := json.Unmarshal([]byte(text), &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("the record reads as %+v, %v", got, err)
	}
}

func TestAnotherAddressOfAWorkingMasterChangesNothing(t *testing.T) {
	s := Shard{"E", On, Master{"localhost:1", 3}}
	if got := s.next(0, Sighting{Found: Master{"127.0.0.1:1", 3}, Connected: true}, true); got != s {
		t.Error("it became", got)
	}
}
