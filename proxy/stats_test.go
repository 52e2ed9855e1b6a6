package proxy

import (
	"testing"
	"time"

	"github.com/throughline/throughline/proxy/metrics"
)

func TestKeysAreCountedByMappingAndTier(t *testing.T) {
	t.Parallel()
	f, _ := startWithRedis(t)
	w := dial(t, f.addr)
	w.play("GET user:1:name => $3 Ada")
	f.reload(mappings) // Redis keeps the row
	w.play("GET user:1:name => $3 Ada\nGET view:2 => $0")
	for range 50 {
		w.play("GET user:1:name => $3 Ada\nMGET view:1 user:1:name => *2 $3 Ada $3 Ada")
	}
	w.play(`
		MSET s:a 1 s:b 2 => +OK
		SET view:1 x => -ERR…
		HGET s:a f => -WRONGTYPE…
		SET plain 1 => +OK`)

	got := map[string]metrics.MappingStats{}
	for _, m := range f.Reading().Mappings() {
		got[m.Pattern] = m
	}
	// A renewal of the lease that comes late sends a read on to Redis.
	if m := got["user:{id}:name"]; m.Local < 50 || m.Redis == 0 || m.Local+m.Redis != 101 || m.Database != 0 {
		t.Errorf("%+v", m)
	}
	if m := got["view:{id}"]; m.Local+m.Redis != 50 || m.Database != 1 || m.Written != 0 {
		t.Errorf("%+v", m)
	}
	if m := got["s:{k}"]; m.Written != 2 {
		t.Errorf("%+v", m)
	}
	timed := func(kind metrics.Kind) uint64 { return f.counters.Latency(kind).Count() }
	if r, w, p := timed(metrics.Reads), timed(metrics.Writes), timed(metrics.Passthrough); r != 104 || w != 1 || p != 1 {
		t.Errorf("timed %d reads, %d writes and %d relays", r, w, p)
	}
	w.play("INFO errorstats => $… # Errorstats errorstat_ERR:count=1 errorstat_WRONGTYPE:count=1")
}

func TestSlowlogKeepsKeysAndNoValues(t *testing.T) {
	t.Parallel()
	w := dial(t, startWith(t, Options{Slowlog: time.Nanosecond}, withUsers).addr)
	w.play(`
		AUTH open => +OK
		CLIENT SETNAME app => +OK
		MSET s:a secret s:b secret => +OK
		SLOWLOG GET => *1 *6 :0 :… *4 $4 MSET $3 s:a $3 s:b $22 ... (2 more arguments) $…127.0.0.1:… $3 app
		SLOWLOG GET -2 => -ERR count should be greater than or equal to -1`)
	for range metrics.SlowlogSize {
		w.play("SET s:a 1 => +OK")
	}
	w.play(`
		SLOWLOG LEN => :128
		SLOWLOG GET 1 => *1 *6 :128 …
		AUTH tenant t => +OK
		SLOWLOG GET => -NOPERM…
		AUTH reader r => +OK
		SLOWLOG RESET => -NOPERM…
		AUTH open => +OK
		SLOWLOG RESET => +OK
		SLOWLOG GET -1 => *0`)
}
