package schema

import (
	"time"

	"go.yaml.in/yaml/v3"
)

// Changes is how the proxies learn what others write to the database.
type Changes string

// The kinds of change feed.
const (
	ChangesOff      Changes = "off"
	ChangesLog      Changes = "log"      // logical replication, or the binlog
	ChangesTriggers Changes = "triggers" // triggers and an outbox table
)

// Audit says when, and how fast, cached rows are compared with the database.
type Audit struct {
	Every time.Duration // 0 is only by hand
	Rate  int           // entries a second
}

const defaultAuditRate = 1000

var auditSettings = []setting[Audit]{
	{name: "every", read: scalar(parseDuration, func(a *Audit, v time.Duration) { a.Every = v })},
	{name: "rate", read: scalar(parseCount, func(a *Audit, v int) { a.Rate = v })},
}

func readAudit(r *report, n *yaml.Node, c *Config) error {
	readSettings(r, n, auditSettings, &c.Audit, Overrides{})
	return nil
}
