package topology

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

const (
	askTimeout = 2 * time.Second        // for one server's answer
	grace      = 100 * time.Millisecond // for the other answers, after the first
)

type answer struct {
	layout *Layout
	err    error
}

// Discover asks every sentinel, or a cluster's seeds and last known masters, and
// returns the newest answer. If only servers that lag answer, its Version may be
// lower than an earlier one.
func (d *Deployment) Discover(ctx context.Context) (*Layout, error) {
	if d.Kind == Single {
		return &Layout{Masters: d.seeds}, nil
	}
	answers, err := d.askAll()
	if err != nil {
		return nil, err
	}
	var best *Layout
	var late <-chan time.Time
collect:
	for range cap(answers) {
		select {
		case a := <-answers:
			switch {
			case a.err != nil:
				// What a server says tells more than that another is down.
				if _, down := errors.AsType[net.Error](a.err); err == nil || !down {
					err = a.err
				}
			case best == nil:
				best = a.layout
				late = time.After(grace)
			case cmp.Or(cmp.Compare(a.layout.Version, best.Version), cmp.Compare(a.layout.rank, best.rank)) > 0:
				best = a.layout
			}
		case <-late:
			break collect
		case <-ctx.Done():
			err = cmp.Or(err, ctx.Err())
			break collect
		}
	}
	if best == nil {
		return nil, fmt.Errorf("cannot find a master: %w", err)
	}
	if d.Kind == Cluster {
		d.keep(best.Masters)
	}
	return best, nil
}

// askAll returns a channel with room for every answer.
func (d *Deployment) askAll() (<-chan answer, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closing.Err() != nil {
		return nil, redis.ErrClosed
	}
	d.add(d.seeds)
	ask := d.askSentinel
	if d.Kind == Cluster {
		ask = askNode
	}
	answers := make(chan answer, len(d.clients))
	for addr, client := range d.clients {
		d.asking.Go(func() {
			// Not the caller's context: a slow server keeps its connection for the next round.
			ctx, cancel := context.WithTimeout(d.closing, askTimeout)
			defer cancel()
			layout, err := ask(ctx, client)
			if err != nil {
				err = fmt.Errorf("%s: %w", addr, err)
			}
			answers <- answer{layout, err}
		})
	}
	return answers, nil
}

func (d *Deployment) add(addrs []string) {
	for _, addr := range addrs {
		if d.clients[addr] != nil {
			continue
		}
		node := d.Node(addr)
		if d.Kind == Sentinel {
			node.Username = d.sentinelUser
			node.Password = d.sentinelPassword
		}
		d.clients[addr] = redis.NewClient(&redis.Options{
			Addr: addr, Username: node.Username, Password: node.Password, TLSConfig: node.TLSConfig,
			Protocol: 2, DisableIdentity: true, ContextTimeoutEnabled: true, PoolSize: 16,
			MaxRetries: -1, DialerRetries: 1, DialerRetryTimeout: time.Nanosecond, DialTimeout: askTimeout,
			MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
		})
	}
}

// keep makes masters, beside the seeds, the servers to ask.
func (d *Deployment) keep(masters []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closing.Err() != nil {
		return
	}
	d.add(masters)
	for addr, client := range d.clients {
		if !slices.Contains(masters, addr) && !slices.Contains(d.seeds, addr) {
			_ = client.Close()
			delete(d.clients, addr)
		}
	}
}

// Close ends the connections that Discover keeps.
func (d *Deployment) Close() {
	d.mu.Lock()
	d.stop()
	for _, client := range d.clients {
		_ = client.Close()
	}
	clear(d.clients)
	d.mu.Unlock()
	d.asking.Wait()
}

// askSentinel does not take the address from SENTINEL MASTER: there the leader
// of a failover gives the new epoch with the old address, until the failover
// ends. The epoch is read twice, so that it is the address's own.
func (d *Deployment) askSentinel(ctx context.Context, client *redis.Client) (*Layout, error) {
	before := redis.NewMapStringStringCmd(ctx, "SENTINEL", "MASTER", d.name)
	addr := redis.NewStringSliceCmd(ctx, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", d.name)
	after := redis.NewMapStringStringCmd(ctx, "SENTINEL", "MASTER", d.name)
	pipe := client.Pipeline()
	_ = pipe.BatchProcess(ctx, before, addr, after)
	_, err := pipe.Exec(ctx)
	switch {
	case redis.HasErrorPrefix(err, "unknown command"):
		return nil, errors.New("it is not a sentinel")
	case redis.IsAuthError(err):
		return nil, errors.New("it refuses the sentinel_username or sentinel_password of the URL")
	case err != nil:
		return nil, err
	}
	epoch := before.Val()["config-epoch"]
	if epoch != after.Val()["config-epoch"] || len(addr.Val()) != 2 {
		return nil, errors.New("the master is changing")
	}
	version, err := strconv.ParseInt(epoch, 10, 64)
	return &Layout{Version: version, Masters: []string{net.JoinHostPort(addr.Val()[0], addr.Val()[1])}}, err
}

func askNode(ctx context.Context, client *redis.Client) (*Layout, error) {
	info := redis.NewStringCmd(ctx, "CLUSTER", "INFO")
	slots := redis.NewClusterSlotsCmd(ctx, "CLUSTER", "SLOTS")
	pipe := client.Pipeline()
	_ = pipe.BatchProcess(ctx, info, slots)
	switch _, err := pipe.Exec(ctx); {
	case redis.HasErrorPrefix(err, "unknown command"): // the text could repeat the password
		return nil, errors.New("it lacks the AUTH or CLUSTER command")
	case err != nil:
		return nil, err
	}
	l := &Layout{owners: new([Slots]uint16)}
	var err error
	if l.Version, err = number(info.Val(), "cluster_current_epoch"); err != nil {
		return nil, errors.New("CLUSTER INFO gives no epoch")
	}
	// An epoch spreads faster than the change that raised it. The node that took
	// slots last has the highest epoch of its own, and knows of that change.
	l.rank, _ = number(info.Val(), "cluster_my_epoch")

	ranges := slices.DeleteFunc(slots.Val(), func(r redis.ClusterSlot) bool { return len(r.Nodes) == 0 || r.Start < 0 || r.End >= Slots })
	if len(ranges) == 0 {
		return nil, errors.New("its cluster serves no slot")
	}
	for _, r := range ranges {
		r.Nodes[0].Addr = Resolve(r.Nodes[0].Addr, client.Options().Addr)
		l.Masters = append(l.Masters, r.Nodes[0].Addr)
	}
	slices.Sort(l.Masters)
	l.Masters = slices.Compact(l.Masters)
	for _, r := range ranges {
		owner, _ := slices.BinarySearch(l.Masters, r.Nodes[0].Addr)
		for slot := r.Start; slot <= r.End; slot++ {
			l.owners[slot] = uint16(owner + 1)
		}
	}
	return l, nil
}

func number(info, field string) (int64, error) {
	_, rest, _ := strings.Cut(info, field+":")
	value, _, _ := strings.Cut(rest, "\r")
	return strconv.ParseInt(value, 10, 64)
}
