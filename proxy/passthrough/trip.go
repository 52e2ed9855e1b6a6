package passthrough

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/throughline/throughline/backend/clock"
	"github.com/throughline/throughline/backend/topology"
	"github.com/throughline/throughline/proxy/resp"
)

const (
	noSlot = -1

	freeBounces = 2 // a MOVED and then an ASK need no pause
	maxPause    = 50 * time.Millisecond
)

var errMoving = fmt.Errorf("%w: its keys are moving to another server", ErrNotSent)

// A trip is a command's way to the master that will run it. Only a reply that
// says that the command did not run sends it on.
type trip struct {
	slot    int
	addr    string // overrides the layout
	asking  bool   // ASKING must precede it
	bounces int
}

// destination gives commands without keys to the first master, so that the
// publishers and subscribers of all proxies meet on one.
func (t *trip) destination(layout *topology.Layout) (string, error) {
	switch {
	case t.addr != "":
		return t.addr, nil
	case t.slot == noSlot:
		return layout.Masters[0], nil
	case layout.Owner(t.slot) == "":
		return "", fmt.Errorf("%w: no master serves slot %d", ErrNotSent, t.slot)
	}
	return layout.Owner(t.slot), nil
}

// bounced reports whether the server at from has turned the command away, and
// then aims t at the next.
func (u *Upstream) bounced(t *trip, from string, reply resp.Reply) bool {
	if t.slot == noSlot || !reply.IsError() {
		return false
	}
	next := trip{slot: t.slot, bounces: t.bounces + 1}
	text := string(reply.Text())
	if words := strings.Fields(text); len(words) == 3 && (words[0] == "MOVED" || words[0] == "ASK") && words[1] == strconv.Itoa(t.slot) {
		to := topology.Resolve(words[2], from)
		if member, err := u.isMember(to, from); member {
			next.addr, next.asking = to, words[0] == "ASK"
		} else if err == nil {
			return false
		}
		if !next.asking {
			u.doubt()
		}
	} else if text != "TRYAGAIN Multiple keys request during rehashing of slot" {
		return false
	}
	*t = next
	return true
}

// isMember reports whether addr belongs to the cluster, asking the node at from
// if need be. A script can word its error as a redirection to anywhere, and the
// password must not go there.
func (u *Upstream) isMember(addr, from string) (bool, error) {
	u.mu.RLock()
	_, known := u.nodes[addr]
	u.mu.RUnlock()
	if known || slices.Contains(u.layout.Load().Masters, addr) {
		return true, nil
	}
	nodes, err := u.inquire(from, "CLUSTER", "NODES")
	host, port, _ := net.SplitHostPort(addr)
	for line := range strings.Lines(string(nodes.Text())) {
		// id ip:port@bus[,hostname[,more]] flags ...
		_, line, _ = strings.Cut(line, " ")
		line, _, _ = strings.Cut(line, " ")
		endpoint, rest, _ := strings.Cut(line, "@")
		names := strings.Split(rest, ",")
		if topology.Resolve(endpoint, from) == addr || len(names) > 1 && names[1] == host && strings.HasSuffix(endpoint, ":"+port) {
			_, _ = u.lifetime(addr) // makes it known, for the other commands of the wave
			return true, nil
		}
	}
	return false, err
}

// A patience is the time that some commands have spent waiting for slots to settle.
type patience time.Duration

// wait pauses before another attempt, or reports false once the timeout is used up.
func (p *patience) wait(u *Upstream, bounces int) bool {
	if bounces <= freeBounces {
		return true
	}
	pause := min(time.Duration(bounces)*time.Millisecond, maxPause)
	*p += patience(pause)
	return time.Duration(*p) <= u.options.Timeout && clock.System.Sleep(u.closing, pause)
}

// chase makes attempts until one is not turned away.
func (u *Upstream) chase(t *trip, attempt func(addr string) (resp.Reply, error)) (resp.Reply, error) {
	for waited := patience(0); waited.wait(u, t.bounces); {
		layout, err := u.current()
		if err != nil {
			return nil, err
		}
		addr, err := t.destination(layout)
		if err != nil {
			return nil, err
		}
		if reply, err := attempt(addr); err != nil || !u.bounced(t, addr, reply) {
			return reply, err
		}
	}
	return nil, errMoving
}

// announce sends ASKING if t needs it. It holds for the next command, or transaction.
func (t *trip) announce(l *Link) (err error) {
	if t.asking {
		_, err = l.Ask("ASKING")
	}
	return err
}
