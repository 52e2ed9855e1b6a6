package schema

import (
	"strings"
	"testing"
	"time"
)

func TestChangesAndAudit(t *testing.T) {
	parse := func(settings string) (*Config, error) {
		return Parse("m.yaml", []byte(settings+"\nmappings: [{key: 'u:{id}', table: users}]"), Overrides{})
	}
	for settings, want := range map[string]Config{
		"database: sqlite:a.db":                                    {Changes: ChangesOff, Audit: Audit{Rate: 1000}},
		"database: MySQL://h/d\nchanges: Log\naudit: {every: 1h}":  {Changes: ChangesLog, Audit: Audit{time.Hour, 1000}},
		"database: mariadb://h/d\nchanges: off\naudit: {rate: 50}": {Changes: ChangesOff, Audit: Audit{Rate: 50}},
	} {
		if c, err := parse(settings); err != nil || c.Changes != want.Changes || c.Audit != want.Audit {
			t.Errorf("%q: got %+v, %v", settings, c, err)
		}
	}
	for setting, want := range map[string]string{
		"changes: log":      "m.yaml:2: changes: SQLite has no log to follow; use triggers",
		"changes: true":     "use off or log or triggers",
		"audit: {rate: 0}":  "above 0",
		"audit: {evry: 1h}": `did you mean "every"`,
	} {
		if _, err := parse("database: sqlite:a.db\n" + setting); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", setting, err, want)
		}
	}
}
