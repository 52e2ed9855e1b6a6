package schema

import (
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestUsersTLSAndLimits(t *testing.T) {
	c, err := Parse("conf/m.yaml", []byte(head+user+`
users:
  - {password: 007, keys: ["a:*", "*"]}
  - {name: report, password: "p w", read_only: true, keys: ["user:*"]}
tls: {cert: a.crt, key: /keys/a.key}
limits: {request_size: 1GiB, connections: 50_000, command_timeout: 1m}`), Overrides{})
	if err != nil {
		t.Fatal(err)
	}
	users := []User{{Name: "default", Password: NewPassword("007")}, {"report", NewPassword("p w"), true, []string{"user:*"}}}
	limits := DefaultLimits()
	limits.Request = 1 << 30
	limits.Buffers = 1<<30 + 192<<20
	limits.Connections = 50_000
	limits.CommandTimeout = time.Minute
	if !reflect.DeepEqual(c.Users, users) || c.TLS != (TLS{Cert: "conf/a.crt", Key: "/keys/a.key"}) || c.Limits != limits {
		t.Errorf("got %+v", c)
	}
}

func TestBadUsersTLSAndLimits(t *testing.T) {
	for settings, want := range map[string]string{
		"users: []":                                 "at least one user",
		"users: [{name: a}]":                        "password is missing",
		"users: [{password: a}, {password: b}]":     `user "default" is already`,
		"users: [{password: a, keys: []}]":          "leave it out",
		"users: [{password:hunter2}]":               "unknown setting at column 10",
		"users: [{password: a,hunter2}]":            "unknown setting",
		"users: [{password: *hunter2}]":             "in quotes",
		"tls: {cert: a}":                            "key is missing",
		"tls: {cert: a, key: '-----BEGIN hunter2'}": "not their content",
		"limits: {command_timeout: 61s}":            "use 1ms to 1m",
		"limits: {connections: 0}":                  "above 0",
		"limits: {buffers: 1MB}":                    "256 MiB",
		"limits: {conections: 5}":                   `did you mean "connections"`,
	} {
		_, err := Parse("m.yaml", []byte(head+user+"\n"+settings), Overrides{})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", settings, err, want)
		}
	}
}
