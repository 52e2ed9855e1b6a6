package bench

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/throughline/throughline/integration/harness"
)

// A workload is run by Throughline and by a peer in turn.
type workload struct {
	name, against string
	target        float64 // the least ratio of their rates; 0 for none
	ours, peer    func() sample
}

func (r *rig) workloads() []workload {
	for _, prefix := range []string{"kv", "plain"} {
		r.stock(r.redis, prefix, func(key string, id int) []any { return []any{"SET", key, value(id)} })
	}
	r.stock(r.redis, "user", func(key string, id int) []any {
		return []any{"HSET", key, "id", id, "name", "Ada", "email", "ada@example.com", "visits", 7, "bio", value(id)[30:]}
	})
	r.stock(r.redis, "json", func(key string, id int) []any {
		return []any{"SET", key, fmt.Sprintf(`{"id":%d,"name":"Ada","email":"ada@example.com","visits":7,"bio":%q}`, id, value(id)[30:])}
	})

	const redis, twemproxy, baseline, itself = "Redis", "twemproxy", "baseline", "the first row"
	const unbounded = "`changes: off`"
	get := func(s *server, pipeline, requests int) func() sample {
		return r.hits(s, "GET kv", load{keys: hotKeys, pipeline: pipeline, requests: requests})
	}
	beside := func(run func() sample) func() sample { return func() sample { return r.reading(r.second, run) } }
	plainGet := load{keys: hotKeys, pipeline: 16, requests: 500_000}
	rows := load{keys: hotKeys, pipeline: 64, requests: 600_000}
	update := func() sample { return r.pgbench("UPDATE counters SET n = n + 1 WHERE id = 1", 40) }
	decr := load{command: "DECR stock:1", keys: 1, requests: 50_000}
	decrs := load{command: decr.command, keys: 1, pipeline: 16, requests: 240_000}
	lone := load{clients: 1, requests: 500}
	return []workload{
		{"Local hit", redis, 0.9, beside(get(r.proxy, 1, 100_000)), get(r.redis, 1, 100_000)},
		{"Local hit, pipeline 64", redis, 1.15, get(r.proxy, 64, 1_500_000), get(r.redis, 64, 1_500_000)},
		{"Local hit, no feed", unbounded, 0.9, r.renewed(1, 400_000), get(r.proxy, 1, 400_000)},
		{"Local hit, no feed, pipeline 64", unbounded, 0.9, r.renewed(64, 10_000_000), get(r.proxy, 64, 10_000_000)},
		{"Redis hit", twemproxy, 0.8, get(r.noLocal, 1, 70_000), get(r.twemproxy, 1, 70_000)},
		{"Redis hit, pipeline 16", twemproxy, 1.5, get(r.noLocal, 16, 400_000), get(r.twemproxy, 16, 400_000)},
		{"Cold miss, pipeline 16", baseline, 4, r.misses(r.proxy), r.misses(r.baseline)},
		{"SET", baseline, 1.5, r.sets(r.proxy, load{requests: 15_000}), r.sets(r.baseline, load{requests: 10_000})},
		{"SET, pipeline 16", baseline, 4, r.sets(r.proxy, load{pipeline: 16, requests: 40_000}), r.sets(r.baseline, load{pipeline: 16, requests: 10_000})},
		{"INCR of one row", "pgbench", 5, r.increments(30_000), update},
		{"Write-behind DECR of one row", "pgbench", 20, r.sales(decr), update},
		{"Write-behind DECR of one row", redis, 0.5, r.sales(decr), func() sample { return r.benchmark(r.redis, decr) }},
		{"Unmapped GET, pipeline 16", twemproxy, 1, r.plainHits(r.proxy, plainGet), r.plainHits(r.twemproxy, plainGet)},
		{"Unmapped SET, pipeline 16", twemproxy, 1, r.plainSets(r.proxy), r.plainSets(r.twemproxy)},

		{"HGETALL hit, pipeline 64", redis, 0, r.hits(r.proxy, "HGETALL user", rows), r.hits(r.redis, "HGETALL user", rows)},
		{"JSON hit, pipeline 64", redis, 0, r.hits(r.proxy, "GET user", rows), r.hits(r.redis, "GET json", rows)},
		{"Write-behind DECR, pipeline 16", "pgbench", 0, r.sales(decrs), update},
		{"Zipf 95/5, two proxies", baseline, 0, r.mix(r.proxy, r.second), r.mix(r.baseline)},
		{"One client's SET, one proxy", baseline, 0, r.sets(r.proxy, lone), r.sets(r.baseline, lone)},
		{"One client's SET, two proxies", baseline, 0, beside(r.sets(r.proxy, load{clients: 1, requests: 150})), r.sets(r.baseline, lone)},
		{"Local hit, 10× keys", itself, 0, r.hits(r.proxy, "GET kv", load{keys: 10 * hotKeys, requests: 100_000}), get(r.proxy, 1, 100_000)},
		{"Local hit, 10× connections", itself, 0, r.hits(r.proxy, "GET kv", load{keys: hotKeys, clients: 10 * clients, requests: 100_000}), get(r.proxy, 1, 100_000)},
		{"Local hit, 10× value size", itself, 0, r.hits(r.proxy, "GET big", load{keys: hotKeys, requests: 100_000}), get(r.proxy, 1, 100_000)},
	}
}

// hits reads keys that have just been read and checked. what is "GET kv" or the like.
func (r *rig) hits(s *server, what string, l load) func() sample {
	command, prefix, _ := strings.Cut(what, " ")
	l.command = what + ":__rand_int__"
	return func() sample {
		r.warm(s, command, prefix, l.keys)
		return r.benchmark(s, l)
	}
}

// renewed reads hot keys for several times their max_staleness. Its proxy is
// killed afterwards, so that no renewal runs beside the peer.
func (r *rig) renewed(pipeline, requests int) func() sample {
	return func() sample {
		p := harness.Serve(r.t, r.db.URL, r.behind.URL, mapping)
		defer p.Kill()
		s := r.attach(p.Process, p.Addr)
		count := func(field string) float64 {
			return r.number(s.client.InfoMap(r.t.Context(), "throughline").Item("Throughline", field))
		}
		r.warm(s, "GET", "kv", hotKeys)
		queries, misses := count("queries"), count("misses")
		result := r.hits(s, "GET kv", load{keys: hotKeys, pipeline: pipeline, requests: requests})()
		seconds := float64(requests) / result.rate
		fmt.Fprintf(os.Stderr, "  %.1f queries a second, %.0f misses\n", (count("queries")-queries)/seconds, count("misses")-misses)
		return result
	}
}

func (r *rig) plainHits(s *server, l load) func() sample {
	return func() sample {
		r.stock(s, "plain", func(key string, id int) []any { return []any{"SET", key, value(id)} })
		return r.hits(s, "GET plain", l)()
	}
}

func (r *rig) plainSets(s *server) func() sample {
	return func() sample {
		r.roundTrip(s, "scratch:0")
		return r.benchmark(s, load{command: "SET scratch:__rand_int__ " + value(0), keys: hotKeys, pipeline: 16, requests: 400_000})
	}
}

func (r *rig) misses(s *server) func() sample {
	return func() sample {
		r.chill()
		r.warm(s, "GET", "kv", 100)
		return r.benchmark(s, load{command: "GET kv:__rand_int__", keys: allRows, pipeline: 16, requests: 40_000})
	}
}

// sets overwrites rows all over the table, and then puts back those that other workloads check.
func (r *rig) sets(s *server, l load) func() sample {
	l.command, l.keys = "SET kv:__rand_int__ "+strings.Repeat("x", 100), allRows
	return func() sample {
		r.roundTrip(s, key("kv", 0))
		defer r.chill()
		defer r.db.Run(fmt.Sprintf("UPDATE kv SET v = lpad(id::text, 100, '0') WHERE id < %d AND v LIKE 'x%%'", 10*hotKeys))
		return r.benchmark(s, l)
	}
}

func (r *rig) roundTrip(s *server, key string) {
	for _, v := range []string{"x", value(0)} {
		r.each(s, 1, func(int) []any { return []any{"SET", key, v} }, func(int) string { return "OK" })
		r.each(s, 1, func(int) []any { return []any{"GET", key} }, func(int) string { return v })
	}
}

func (r *rig) increments(requests int) func() sample {
	return func() sample {
		r.db.Run("UPDATE counters SET n = 0")
		defer r.db.Expect("SELECT n FROM counters", strconv.Itoa(requests))
		return r.benchmark(r.proxy, load{command: "INCR counter:1", keys: 1, requests: requests})
	}
}

// sales has a proxy of its own, as the others' figures are for a database with nothing installed.
func (r *rig) sales(l load) func() sample {
	const file = "write_behind: {volatile: true}\n" + `mappings: [{key: "stock:{id}", table: stock, value: units, min: 0, write: behind}]`
	return func() sample {
		db := harness.PostgresOn(r.t, r.postgres, "CREATE TABLE stock (id int PRIMARY KEY, units int NOT NULL CHECK (units >= 0))",
			fmt.Sprintf("INSERT INTO stock VALUES (1, %d)", l.requests))
		harness.Install(r.t, db.URL, r.behind.URL, file)
		p := harness.Serve(r.t, db.URL, r.behind.URL, file)
		defer p.Kill()
		defer db.Expect("SELECT units FROM stock", "0")
		defer p.Client().Expect("CACHE SYNC", "OK")
		return r.benchmark(r.attach(p.Process, p.Addr), l)
	}
}

func (r *rig) mix(servers ...*server) func() sample {
	return func() sample {
		for _, s := range servers {
			r.warm(s, "GET", "kv", hotKeys)
		}
		return r.zipf(40_000, servers...)
	}
}

// footprint pushes twice its local tier through a new proxy, with ten times the
// keys, connections and value size at once, and then leaves it alone.
func (r *rig) footprint() string {
	const megabytes = 64
	s := r.throughline(fmt.Sprintf("local_cache: %dMB", megabytes))
	r.hits(s, "GET big", load{keys: 10 * hotKeys, clients: 10 * clients, requests: 200_000})()
	_, peak := s.Usage(r.t)
	return fmt.Sprintf("With `local_cache: %dMB`, 100,000 keys of 1,000 bytes and 500 connections, resident memory peaked at %d MB "+
		"(target: %d MB). Left alone for %s, that proxy then used %d ms of CPU.\n",
		megabytes, peak/1e6, 2*megabytes+64, idleTime, r.idleCPU(s).Milliseconds())
}
