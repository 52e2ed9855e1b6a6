// Package passthrough carries commands to Redis and their replies back, byte
// for byte. It owns the connections, the choice of the server that takes a
// command (upstream.go), and what Redis says of its commands (catalog.go). It
// never sends anything twice, and knows nothing of mappings.
package passthrough

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"
)

const (
	maxShared = 4  // links for each Target
	maxIdle   = 32 // links kept for Borrow
)

var (
	// ErrNotSent marks a command that Redis never received.
	ErrNotSent = errors.New("the command was not sent to Redis")
	// ErrNoReply marks a command that may have run.
	ErrNoReply = errors.New("Redis did not answer") //nolint:staticcheck // a name
	// ErrTooBig marks a command that ran, and whose reply was dropped.
	ErrTooBig = errors.New("the replies are over limits.output; ask for less at a time")

	errURL = errors.New("the redis setting is not a URL")
)

// Options bound an Upstream.
type Options struct {
	Timeout time.Duration // for connecting, and for each batch's replies
	Replies int           // bytes in one batch's replies
}

// A Target is the state that a command expects of its connection.
type Target struct {
	DB    int64
	RESP3 bool
}

// A lane is the place of one shared link.
type lane struct {
	Target
	number int64
}

// An Upstream is the Redis behind the proxy. It is safe for concurrent use.
type Upstream struct {
	server  *redis.Options // nil if the URL is bad
	options Options
	lanes   int64
	catalog atomic.Pointer[catalog]
	flights singleflight.Group

	closing context.Context
	stop    context.CancelFunc

	mu     sync.RWMutex
	shared map[lane]*Link
	idle   []*Link
}

// New returns an Upstream that connects when it is first used.
func New(url string, o Options) *Upstream {
	u := &Upstream{options: o, lanes: int64(min((runtime.GOMAXPROCS(0)+3)/4, maxShared)), shared: map[lane]*Link{}}
	u.server, _ = redis.ParseURL(url) // its errors can quote the password
	u.closing, u.stop = context.WithCancel(context.Background())
	return u
}

// Home is the logical database that the URL names.
func (u *Upstream) Home() int64 {
	if u.server == nil {
		return 0
	}
	return int64(u.server.DB)
}

// Close cuts every link.
func (u *Upstream) Close() { u.stop() }

// Do runs b on a link that clients share, so its commands must neither block
// nor leave state behind.
func (u *Upstream) Do(client int64, t Target, b *Batch) {
	at := lane{t, client % u.lanes}
	l := u.linkAt(at)
	if l == nil {
		opened, err, _ := u.flights.Do(fmt.Sprint(at), func() (any, error) { return u.open(at) })
		if err != nil {
			b.Fail(err)
			return
		}
		l = opened.(*Link)
	}
	l.Do(t, b)
}

func (u *Upstream) linkAt(at lane) *Link {
	u.mu.RLock()
	defer u.mu.RUnlock()
	if l := u.shared[at]; l != nil && !l.Lost() {
		return l
	}
	return nil
}

func (u *Upstream) open(at lane) (*Link, error) {
	if l := u.linkAt(at); l != nil {
		return l, nil
	}
	l, err := u.Dial(at.Target, Listener{})
	if err == nil {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.shared[at] = l
	}
	return l, err
}

// Borrow returns a link for one client, to be given to Release or closed.
func (u *Upstream) Borrow(t Target) (*Link, error) {
	var l *Link
	u.mu.Lock()
	u.idle = slices.DeleteFunc(u.idle, (*Link).Lost)
	if i := slices.IndexFunc(u.idle, func(l *Link) bool { return l.target == t }); i >= 0 {
		l = u.idle[i]
		u.idle = slices.Delete(u.idle, i, i+1)
	}
	u.mu.Unlock()
	if l != nil {
		return l, nil
	}
	return u.Dial(t, Listener{})
}

// Release takes back a borrowed link that holds no state but its Target.
func (u *Upstream) Release(l *Link) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.idle = append(u.idle, l); len(u.idle) > maxIdle {
		u.idle[0].Close()
		u.idle = slices.Delete(u.idle, 0, 1)
	}
}

// Dial returns a new link, which the caller must close. Its errors are ErrNotSent.
func (u *Upstream) Dial(t Target, listener Listener) (*Link, error) {
	return u.dial(t, listener, u.options)
}

func (u *Upstream) dial(t Target, listener Listener, o Options) (*Link, error) {
	socket, err := u.connect()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	l := newLink(u.closing, socket, o, listener)
	var greeting [][]string
	if user, password := u.server.Username, u.server.Password; user != "" {
		greeting = append(greeting, []string{"AUTH", user, password})
	} else if password != "" {
		greeting = append(greeting, []string{"AUTH", password})
	}
	if err := l.enter(t, greeting...); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

func (u *Upstream) connect() (net.Conn, error) {
	if u.server == nil {
		return nil, errURL
	}
	dialer := &net.Dialer{Timeout: u.options.Timeout}
	if config := u.server.TLSConfig; config != nil {
		return (&tls.Dialer{NetDialer: dialer, Config: config}).DialContext(u.closing, u.server.Network, u.server.Addr)
	}
	return dialer.DialContext(u.closing, u.server.Network, u.server.Addr)
}

// enter sends commands, then gives the link t's state.
func (l *Link) enter(t Target, commands ...[]string) error {
	protocol := "2"
	if t.RESP3 {
		protocol = "3"
	}
	commands = append(commands, []string{"HELLO", protocol})
	if t.DB != l.target.DB {
		commands = append(commands, []string{"SELECT", strconv.FormatInt(t.DB, 10)})
	}
	for _, command := range commands {
		if _, err := l.Ask(command...); err != nil {
			return err
		}
		if command[0] == "HELLO" {
			l.target.RESP3 = t.RESP3
		}
	}
	l.target = t
	return nil
}

// Ask runs a command that prepares the link. Any failure, an error reply
// included, is ErrNotSent: the commands that it prepares for must not go.
func (l *Link) Ask(words ...string) (Reply, error) {
	var b Batch
	b.AddWords(words...)
	l.Do(l.target, &b)
	reply, err := b.Reply(0)
	switch {
	case errors.Is(err, ErrNotSent):
		return nil, err
	case err != nil:
		return nil, fmt.Errorf("%w: %s", ErrNotSent, err.Error())
	case reply.IsError() && words[0] == "AUTH": // the text could repeat the password
		return nil, fmt.Errorf("%w: it refuses the user or password of the redis setting", ErrNotSent)
	case reply.IsError():
		return nil, fmt.Errorf("%w: it answers %s with %s", ErrNotSent, words[0], reply.Text())
	}
	return reply, nil
}
