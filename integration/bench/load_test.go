package bench

import (
	"encoding/csv"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

const clients = 50

// A sample is the outcome of one run.
type sample struct {
	rate     float64 // requests a second
	p50, p99 float64 // milliseconds
	cpu      float64 // microseconds of the server's, for each request
}

// A load is a run of redis-benchmark, which stops at the first error reply.
type load struct {
	command           string
	keys, requests    int
	pipeline, clients int // 0 is 1 and 50
}

func (r *rig) benchmark(s *server, l load) sample {
	_, port, _ := net.SplitHostPort(s.addr)
	if l.clients == 0 {
		l.clients = clients
	}
	args := fmt.Sprintf("--csv -h 127.0.0.1 -p %s -c %d -P %d -r %d -n %d %s", port, l.clients, max(l.pipeline, 1), l.keys, l.requests, l.command)
	before := r.cpu(s)
	out := r.output(exec.Command(testserver.Program(r.t, "redis-benchmark"), strings.Fields(args)...))
	cpu := r.cpu(s) - before
	lines := strings.Split(strings.TrimSpace(out), "\n")
	fields, err := csv.NewReader(strings.NewReader(lines[len(lines)-1])).Read()
	harness.Check(r.t, err)
	return sample{r.number(fields[1]), r.number(fields[4]), r.number(fields[6]), float64(cpu.Microseconds()) / float64(l.requests)}
}

func (r *rig) number(text string) float64 {
	n, err := strconv.ParseFloat(text, 64)
	harness.Check(r.t, err)
	return n
}

// pgbench has 50 connections run a prepared statement, and returns how often they did.
func (r *rig) pgbench(statement string, each int) sample {
	dir := r.t.TempDir()
	harness.Check(r.t, os.WriteFile(filepath.Join(dir, "script"), []byte(statement), 0o600))
	cmd := exec.Command(r.postgres.Program("pgbench"), "-n", "-M", "prepared", "-c", strconv.Itoa(clients), "-t", strconv.Itoa(each),
		"-f", "script", "-l", r.db.URL)
	cmd.Dir = dir
	_, rate, _ := strings.Cut(r.output(cmd), "tps = ")
	logs, _ := filepath.Glob(filepath.Join(dir, "pgbench_log.*"))
	log, err := os.ReadFile(logs[0])
	harness.Check(r.t, err)
	var latencies []float64
	for line := range strings.Lines(string(log)) {
		latencies = append(latencies, r.number(strings.Fields(line)[2])/1000)
	}
	return sample{rate: r.number(strings.Fields(rate)[0]), p50: quantile(latencies, 0.5), p99: quantile(latencies, 0.99)}
}

// zipf has 50 clients, spread over the servers, read 95% and write 5% of the
// time. redis-benchmark has neither mixes nor skew.
func (r *rig) zipf(requests int, servers ...*server) sample {
	latencies := make([]float64, requests)
	began, before := time.Now(), r.cpu(servers...)
	var running sync.WaitGroup
	for c := range clients {
		running.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(c)))
			ids, client := rand.NewZipf(random, 1.01, 1, hotKeys-1), servers[c%len(servers)].client
			for i := c; i < requests; i += clients {
				id, sent := int(ids.Uint64()), time.Now()
				command, want := []any{"GET", key("kv", id)}, value(id)
				if random.IntN(100) < 5 {
					command, want = []any{"SET", key("kv", id), value(id)}, "OK"
				}
				if got, err := client.Do(r.t.Context(), command...).Text(); got != want {
					r.t.Errorf("%v = %q, %v", command, got, err)
					return
				}
				latencies[i] = time.Since(sent).Seconds() * 1000
			}
		})
	}
	running.Wait()
	n := float64(requests)
	return sample{n / time.Since(began).Seconds(), quantile(latencies, 0.5), quantile(latencies, 0.99), float64((r.cpu(servers...) - before).Microseconds()) / n}
}

// reading keeps a proxy's local lease alive while run runs.
func (r *rig) reading(s *server, run func() sample) sample {
	done := make(chan struct{})
	var reader sync.WaitGroup
	defer reader.Wait()
	defer close(done)
	reader.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(20 * time.Millisecond):
				s.client.Get(r.t.Context(), key("user", 0))
			}
		}
	})
	return run()
}

func quantile(values []float64, q float64) float64 {
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)))]
}

func (r *rig) cpu(servers ...*server) (sum time.Duration) {
	for _, s := range servers {
		cpu, _ := s.Usage(r.t)
		sum += cpu
	}
	return sum
}
