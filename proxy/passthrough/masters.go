package passthrough

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/throughline/throughline/backend/clock"
	"github.com/throughline/throughline/backend/topology"
	"github.com/throughline/throughline/proxy/resp"
)

// This file follows the masters of a Sentinel or Cluster deployment.

const (
	sentinelPoll = 250 * time.Millisecond // a deposed master gives no sign, so only asking shows it
	clusterPoll  = time.Second
	pollGap      = 50 * time.Millisecond // between polls that a failure asks for
	// lagWait is how long older layouts are put down to servers that lag. After
	// that, if the known masters fail too, Redis was set up anew.
	lagWait = 5 * time.Second
	// drainWait is left to a cluster's former master, which may just have given
	// its last slot away, to answer what it was sent.
	drainWait = time.Second
)

// A node is the lifetime of the links to one server.
type node struct {
	ctx context.Context
	cut context.CancelFunc
}

// Clustered reports whether Redis is a cluster.
func (u *Upstream) Clustered() bool { return u.kind == topology.Cluster }

// Masters returns the addresses of all masters. Its errors are ErrNotSent.
func (u *Upstream) Masters() ([]string, error) {
	layout, err := u.current()
	if err != nil {
		return nil, err
	}
	return layout.Masters, nil
}

// current waits only for the first layout. Later ones come in the background.
func (u *Upstream) current() (*topology.Layout, error) {
	if layout := u.layout.Load(); layout != nil {
		return layout, nil
	} else if u.badURL != nil {
		return nil, u.badURL
	}
	_, err, _ := u.flights.Do("layout", func() (any, error) {
		layout, err := u.redis.Discover(u.closing)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrNotSent, err)
		}
		if u.layout.CompareAndSwap(nil, layout) && u.kind != topology.Single {
			go u.follow()
		}
		return nil, nil
	})
	return u.layout.Load(), err
}

// doubt has the layout checked soon.
func (u *Upstream) doubt() {
	select {
	case u.doubts <- struct{}{}:
	default:
	}
}

// follow keeps the layout current. While nobody answers, the last one stands.
func (u *Upstream) follow() {
	poll := sentinelPoll
	if u.Clustered() {
		poll = clusterPoll
	}
	for confirmed := time.Now(); clock.System.Sleep(u.closing, pollGap); {
		doubted := false
		select {
		case <-u.closing.Done():
			return
		case <-time.After(poll - pollGap):
		case <-u.doubts:
			doubted = true
		}
		layout, err := u.redis.Discover(u.closing)
		if err == nil && (layout.Version >= u.layout.Load().Version || doubted && time.Since(confirmed) > lagWait) {
			u.adopt(layout)
			confirmed = time.Now()
		}
	}
}

// adopt cuts the links to former masters, which ends what waits there.
func (u *Upstream) adopt(layout *topology.Layout) {
	old := u.layout.Load()
	if layout.Equal(old) {
		return
	}
	u.mu.Lock()
	u.layout.Store(layout)
	for _, addr := range old.Masters {
		n, ok := u.nodes[addr]
		if !ok || slices.Contains(layout.Masters, addr) {
			continue
		}
		delete(u.nodes, addr)
		maps.DeleteFunc(u.shared, func(at lane, _ *Link) bool { return at.addr == addr })
		u.idle = slices.DeleteFunc(u.idle, func(l *Link) bool { return l.addr == addr })
		if u.Clustered() {
			time.AfterFunc(drainWait, n.cut)
		} else {
			n.cut()
		}
	}
	u.mu.Unlock()

	u.movesMu.Lock()
	defer u.movesMu.Unlock()
	for moved := range u.moves {
		(*moved)(!slices.Equal(old.Masters, layout.Masters))
	}
}

// OnMove calls moved, which must not block, whenever a cluster's slots have
// changed hands, until stop returns.
func (u *Upstream) OnMove(moved func(otherMasters bool)) (stop func()) {
	if !u.Clustered() {
		return func() {}
	}
	u.movesMu.Lock()
	defer u.movesMu.Unlock()
	u.moves[&moved] = struct{}{}
	return func() {
		u.movesMu.Lock()
		defer u.movesMu.Unlock()
		delete(u.moves, &moved)
	}
}

// lifetime returns the context that ends the links to addr.
func (u *Upstream) lifetime(addr string) (context.Context, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	n, ok := u.nodes[addr]
	if !ok {
		// A cluster may redirect to a master that the layout lacks.
		if !u.Clustered() && u.layout.Load().Masters[0] != addr {
			return nil, errDeposed
		}
		n.ctx, n.cut = context.WithCancel(u.closing) //nolint:gosec // adopt or Close ends it
		u.nodes[addr] = n
	}
	return n.ctx, nil
}

// What a server says when it is in no state to run a command.
var unfit = []string{
	"-READONLY You can't write against a read only replica",
	"-CLUSTERDOWN The cluster is down",
	"-CLUSTERDOWN Hash slot not served",
}

// screen gives such replies the code that the proxy has for a command that did not run.
func (u *Upstream) screen(b *Batch) {
	for i, reply := range b.replies {
		if reply.IsError() && slices.ContainsFunc(unfit, func(text string) bool { return strings.HasPrefix(string(reply), text) }) {
			b.replies[i] = append(resp.Reply("-TRYAGAIN the command did not run; Redis says "), reply[1:]...)
			u.doubt()
		}
	}
}
