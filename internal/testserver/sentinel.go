package testserver

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// watcher is the user, and the password, of sentinels and replicas. A master
// that allows it nothing is lost to them, and to nobody else.
const watcher = "watcher"

// Sentinels is a master and its replica under three sentinels.
type Sentinels struct {
	URL       string // has no password
	Name      string // the master's
	Servers   []*Redis
	Sentinels []*Redis

	t testing.TB
}

// StartSentinels returns once the sentinels are able to fail over, which they do
// when the master has been silent for 2 s. args go to the data servers.
func StartSentinels(t testing.TB, args ...string) *Sentinels {
	t.Helper()
	Long(t)
	master, replica := startMember(t, args), startMember(t, args)
	s := &Sentinels{Name: "main", Servers: []*Redis{master, replica}, t: t}
	replica.do("REPLICAOF", "127.0.0.1", master.port)
	Eventually(t, "the replica follows", func() bool { return replica.follows(master) })
	var addrs []string
	for range 3 {
		sentinel := s.startSentinel(master)
		s.Sentinels, addrs = append(s.Sentinels, sentinel), append(addrs, sentinel.Addr)
	}
	s.URL = "redis+sentinel://" + strings.Join(addrs, ",") + "/" + s.Name
	s.await("each other", "num-other-sentinels 2", "MASTER")
	s.awaitReplica(master)
	return s
}

func (s *Sentinels) startSentinel(master *Redis) *Redis {
	s.t.Helper()
	file := filepath.Join(s.t.TempDir(), "sentinel.conf")
	check(s.t, os.WriteFile(file, fmt.Appendf(nil, `sentinel monitor %[1]s 127.0.0.1 %[2]s 2
sentinel auth-user %[1]s %[3]s
sentinel auth-pass %[1]s %[3]s
sentinel down-after-milliseconds %[1]s 2000
sentinel failover-timeout %[1]s 4000
`, s.Name, master.port, watcher), 0o600))
	sentinel := startRedis(s.t, []string{file, "--sentinel"}, nil)
	sentinel.connect("")
	// A sentinel that takes a busy machine for a jump of the clock does nothing for 30 s.
	sentinel.do("SENTINEL", "DEBUG", "info-period", 300, "ping-period", 100, "ask-period", 100,
		"publish-period", 700, "tilt-trigger", patience.Milliseconds())
	return sentinel
}

// await waits until every living sentinel's reply to SENTINEL subcommand holds text.
func (s *Sentinels) await(what, text, subcommand string) {
	s.t.Helper()
	Eventually(s.t, "the sentinels know "+what, func() bool { return s.agree(text, subcommand) })
}

func (s *Sentinels) agree(text, subcommand string) bool {
	return !slices.ContainsFunc(s.Sentinels, func(sentinel *Redis) bool {
		return !sentinel.Exited() && !sentinel.says(text, "SENTINEL", subcommand, s.Name)
	})
}

func (s *Sentinels) name(server *Redis) bool {
	return s.agree(server.port, "GET-MASTER-ADDR-BY-NAME")
}

func (s *Sentinels) awaitReplica(master *Redis) {
	s.t.Helper()
	s.await("the replica", "master-link-status ok master-host 127.0.0.1 master-port "+master.port, "REPLICAS")
	s.await("that the replica is well", "flags slave link", "REPLICAS")
}

// Master returns the server that all living sentinels name, once they agree.
func (s *Sentinels) Master() *Redis {
	s.t.Helper()
	var i int
	Eventually(s.t, "the sentinels agree on a master", func() bool {
		i = slices.IndexFunc(s.Servers, s.name)
		return i >= 0
	})
	return s.Servers[i]
}

// Failover promotes the replica. It returns once the sentinels name it and the
// old master follows it.
func (s *Sentinels) Failover() {
	s.t.Helper()
	_, rejoin := s.Depose()
	rejoin()
}

// Depose makes the sentinels and the replica lose the master, and returns once
// they have failed over. The old master stays a master, and answers everyone
// else, until rejoin makes it a replica.
func (s *Sentinels) Depose() (old *Redis, rejoin func()) {
	s.t.Helper()
	old = s.Master()
	heir := s.Servers[1-slices.Index(s.Servers, old)]
	old.do("ACL", "SETUSER", watcher, "-@all")
	old.do("CLIENT", "KILL", "USER", watcher)
	// This only spares the wait: a sentinel that refuses fails over once it misses the master.
	first := slices.IndexFunc(s.Sentinels, func(r *Redis) bool { return !r.Exited() })
	s.Sentinels[first].client.Do(context.Background(), "SENTINEL", "FAILOVER", s.Name)
	Eventually(s.t, "the sentinels name the replica", func() bool { return s.name(heir) && heir.isMaster() })
	return old, func() {
		s.t.Helper()
		old.do("REPLICAOF", "127.0.0.1", heir.port) // what a sentinel would send some seconds later
		old.do("ACL", "SETUSER", watcher, "+@all")
		old.do("CLIENT", "KILL", "TYPE", "normal")
		old.do("CLIENT", "KILL", "TYPE", "pubsub")
		Eventually(s.t, "the old master follows", func() bool { return old.follows(heir) })
		s.awaitReplica(heir)
	}
}
