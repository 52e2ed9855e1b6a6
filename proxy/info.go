package proxy

import (
	"fmt"
	"net"
	"os"
	"path"
	"runtime"
	"runtime/metrics"
	"slices"
	"strconv"
	"strings"
	"time"
)

// redisVersion is the Redis whose replies are given. Clients choose features by it.
const redisVersion = "7.0.0"

type infoSection struct {
	name   string
	fields []string
}

func infoField[T any](name string, value T) string { return fmt.Sprint(name, ":", value) }

func (c *conn) infoSections() []infoSection {
	s := c.server
	stats := c.store.Stats()
	_, port, _ := net.SplitHostPort(c.socket.LocalAddr().String())
	heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(heap)
	return []infoSection{
		{"Server", []string{
			infoField("redis_version", redisVersion),
			infoField("throughline_version", s.version),
			"redis_mode:standalone",
			infoField("os", runtime.GOOS),
			infoField("arch_bits", strconv.IntSize),
			infoField("process_id", os.Getpid()),
			infoField("tcp_port", port),
			infoField("uptime_in_seconds", int(time.Since(s.started).Seconds())),
		}},
		{"Clients", []string{infoField("connected_clients", len(s.connections())), infoField("maxclients", s.limits.Connections)}},
		{"Memory", []string{infoField("used_memory", heap[0].Value.Uint64()), "maxmemory_policy:noeviction"}},
		{"Persistence", []string{"loading:0"}},
		{"Stats", []string{
			infoField("total_connections_received", s.accepted.Load()),
			infoField("total_commands_processed", s.processed.Load()),
			infoField("rejected_connections", s.rejected.Load()),
			infoField("keyspace_hits", stats.LocalHits+stats.RedisHits),
			infoField("keyspace_misses", stats.Misses),
		}},
		{"Replication", []string{"role:master", "connected_slaves:0"}},
		{"Cluster", []string{"cluster_enabled:0"}},
		{"Throughline", []string{
			infoField("mappings", len(c.schema.Mappings)),
			infoField("redis", stats.Redis),
			infoField("local_bytes", stats.LocalBytes),
			infoField("local_hits", stats.LocalHits),
			infoField("redis_hits", stats.RedisHits),
			infoField("misses", stats.Misses),
			infoField("queries", stats.Queries),
			infoField("writes", stats.Writes),
			infoField("commits", stats.Commits),
		}},
		{"Keyspace", nil},
	}
}

func info(c *call) error {
	asked := func(name string) bool {
		return slices.ContainsFunc(c.args[1:], func(arg []byte) bool { return is(arg, name) })
	}
	all := len(c.args) == 1 || asked("default") || asked("all") || asked("everything")
	var texts []string
	for _, section := range c.conn.infoSections() {
		if all || asked(section.name) {
			lines := append([]string{"# " + section.name}, section.fields...)
			texts = append(texts, strings.Join(lines, "\r\n")+"\r\n")
		}
	}
	c.Verbatim(strings.Join(texts, "\r\n"))
	return nil
}

// matches reports whether a lower-case name fits a client's glob pattern.
func matches(pattern []byte, name string) bool {
	ok, _ := path.Match(strings.ToLower(string(pattern)), name) // a malformed pattern fits nothing
	return ok
}

func configGet(c *call) error {
	s := c.conn.server
	var found []string
	for _, setting := range [][]string{
		{"appendonly", "no"},
		{"databases", strconv.Itoa(s.databases())},
		{"maxclients", strconv.Itoa(s.limits.Connections)},
		{"proto-max-bulk-len", strconv.Itoa(s.limits.Request)},
		{"save", ""},
		{"timeout", "0"},
	} {
		if slices.ContainsFunc(c.args[2:], func(pattern []byte) bool { return matches(pattern, setting[0]) }) {
			found = append(found, setting...)
		}
	}
	c.Map(len(found) / 2)
	c.Strings(found...)
	return nil
}
