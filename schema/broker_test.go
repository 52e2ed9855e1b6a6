package schema

import (
	"net/url"
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestBroker(t *testing.T) {
	parse := func(broker string) (*Config, error) {
		return Parse("/etc/m.yaml", []byte("database: sqlite:a.db\nbroker: "+broker+"\nmappings: [{key: 'u:{id}', table: users}]"), Overrides{})
	}
	for text, want := range map[string]Broker{
		"{url: 'AMQP://u:p@h/v', queue: q}": {URL: "amqp://u:p@h/v", Queue: "q", InvalidateAgain: time.Second},
		"{url: 'amqps://h', queue: q, ca: ca.pem, format: Canal, invalidate_again_after: off}": {
			URL: "amqps://h", Queue: "q", Secure: true, CA: "/etc/ca.pem", Format: Canal,
		},
		"{url: 'kafkas://u:p%2C@a:1, b,[::1]:3', topics: 'shop.*', group: g, sasl: SCRAM-SHA-512}": {
			URL: "kafkas://u:p%2C@a:1, b,[::1]:3", Secure: true, Seeds: []string{"a:1", "b:9092", "[::1]:3"}, User: url.UserPassword("u", "p,"),
			Topics: []string{"shop.*"}, Group: "g", SASL: SASLScram512, InvalidateAgain: time.Second,
		},
	} {
		if c, err := parse(text); err != nil || !reflect.DeepEqual(c.Broker, want) {
			t.Errorf("%s: got %+v, %v", text, c, err)
		}
	}
	for text, want := range map[string]string{
		"amqp://u:secret@h":                                      "expected settings",
		"{queue: q}":                                             "url is missing",
		"{url: 'nats://u:secret@h'}":                             "not a supported kind of URL",
		"{url: 'u:secret@h'}":                                    "not a supported kind of URL",
		"{url: 'amqp://u:secret/x@h', queue: q}":                 "percent-encode",
		"{url: 'amqp://u:secret?x@h', queue: q}":                 "host that is not valid",
		"{url: 'amqp://a,b', queue: q}":                          "one host",
		"{url: 'amqp://h'}":                                      "queue is missing",
		"{url: 'amqp://h', queue: q, group: g}":                  "group is for Kafka",
		"{url: 'amqp://h', queue: q, ca: c}":                     "ca is for TLS",
		"{url: 'amqps://h', queue: q, cert: c}":                  "key is missing",
		"{url: 'amqp://h', queue: q, format: avro}":              "use debezium or canal",
		"{url: 'amqp://h', invalidate_again_after: 1h}":          "5m or less",
		"{url: 'kafka://h/t'}":                                   "ends after its hosts",
		"{url: 'kafka://h', topics: [t]}":                        "group is missing",
		"{url: 'kafka://h', topics: ['a,b'], group: g}":          "not a topic's name",
		"{url: 'kafka://u:secret@h', topics: [t], group: g}":     "sasl is missing",
		"{url: 'kafka://h', topics: [t], group: g, sasl: plain}": "needs a user",
	} {
		if _, err := parse(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
