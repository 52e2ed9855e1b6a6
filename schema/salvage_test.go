package schema

import (
	"slices"
	"strings"
	"testing"
)

func TestSalvageKeepsWhatIsSound(t *testing.T) {
	// The mappings share a line, so only the mistakes themselves can tell them apart.
	c, err := Salvage("m.yaml", []byte(`database: sqlite:a.db
redis: redis://localhost
changes: log
audit: {rate: 5, every: soon}
mappings: [{key: "a:{id}", table: t, ttl: 60}, {key: "b:{id}", table: t, ttl: 1m}, {key: "b:{id}", table: t}, {key: "c:{id}", table: t, ttl: 2m}]`), Overrides{})
	if err == nil || strings.Count(err.Error(), "m.yaml:") != 5 {
		t.Fatalf("want five mistakes, got %v", err)
	}
	if !c.Has("database", "redis", "mappings") || c.Has("changes") || c.Has("audit") {
		t.Errorf("it has left out %v", c.unsound)
	}
	if c.Changes != ChangesOff || c.Audit.Rate != defaultAuditRate {
		t.Errorf("settings with mistakes have changed their defaults to %v and %v", c.Changes, c.Audit)
	}
	var keys []string
	for _, e := range c.entries {
		keys = append(keys, e.pattern.text)
	}
	if !slices.Equal(keys, []string{"b:{id}"}) {
		t.Errorf("it has kept %q", keys)
	}
}
