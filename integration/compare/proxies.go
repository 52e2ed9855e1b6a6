package compare

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/throughline/throughline/integration/harness"
)

// proxies is the deployment of Throughline: two real processes.
type proxies struct {
	t         testing.TB
	processes [2]*harness.Proxy
	routes    [2]atomic.Pointer[redis.Client] // a load balancer's view
	writing   chan struct{}                   // tells crash of a write to instance 0
}

// throughline is the contender whose mapping has these settings.
func throughline(name, settings string) contender {
	mapping := "write_behind: {volatile: true}\n" + fmt.Sprintf(`mappings: [{key: "counter:{id}", table: counters, value: n, %s}]`, settings)
	exact := !strings.Contains(settings, "eventual")
	return contender{name: "Throughline " + name, ours: true, exact: exact, start: func(t testing.TB, s servers) deployment {
		if strings.Contains(settings, "behind") {
			harness.Install(t, s.databaseURLs[0], s.redisURL, mapping)
		}
		d := &proxies{t: t, writing: make(chan struct{})}
		for i := range d.processes {
			d.processes[i] = harness.Serve(t, s.databaseURLs[i], s.redisURL, mapping)
			d.route(i)
		}
		return d
	}}
}

func (d *proxies) route(instance int) {
	client := connect(d.t, "redis://"+d.processes[instance].Addr)
	d.t.Cleanup(func() { client.Close() })
	d.routes[instance].Store(client)
}

func (d *proxies) read(instance, row int) (int64, error) {
	return d.routes[instance].Load().Get(ctx, key(row)).Int64()
}

func (d *proxies) write(instance, row int) (int64, error) {
	client := d.routes[instance].Load()
	if instance == 0 {
		select {
		case d.writing <- struct{}{}:
		default:
		}
	}
	return client.Incr(ctx, key(row)).Result()
}

// crash is kill -9 and a restart. Meanwhile the proxy's clients use the other one.
func (d *proxies) crash() {
	select {
	case <-d.writing:
		time.Sleep(time.Millisecond) // for the write to get under way
	case <-time.After(crashEvery): // the clients have finished, or are all waiting
	}
	d.routes[0].Store(d.routes[1].Load())
	d.processes[0].Restart()
	d.route(0)
}

func (d *proxies) stop() {
	for _, process := range d.processes {
		process.Kill()
	}
}
