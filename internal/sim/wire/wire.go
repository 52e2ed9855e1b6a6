// Package wire owns the simulator's network: connections that keep their order,
// over paths that delay, hang and break.
package wire

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/throughline/throughline/backend/clock"
	"github.com/throughline/throughline/internal/sim/sched"
)

// After either error a request may have been served, or may yet be.
var (
	ErrBroken  = errors.New("the connection is broken")
	ErrTimeout = errors.New("the reply did not come in time")
)

// Latency says how long a message takes: up to Usual or, once in SlowOneIn, up to Slow.
type Latency struct {
	Usual, Slow time.Duration
	SlowOneIn   int
}

// A Path leads from one process to a kind of server.
type Path struct {
	Client  *sched.Process
	Latency Latency

	conns               []*Conn
	cutUntil, hungUntil time.Duration
}

// Cut breaks the connections, with all that is on its way, and for a while each new one.
func (p *Path) Cut(d time.Duration) {
	p.cutUntil = max(p.cutUntil, p.Client.World.Now()+d)
	for _, c := range slices.Clone(p.conns) {
		c.Break()
	}
}

// Hang holds new messages back for a while.
func (p *Path) Hang(d time.Duration) { p.hungUntil = max(p.hungUntil, p.Client.World.Now()+d) }

// Abandon is the client's death. What it has sent still arrives, and nothing more does.
func (p *Path) Abandon() {
	p.cutUntil = clock.Forever
	for _, c := range slices.Clone(p.conns) {
		c.Close()
	}
}

// send calls arrive after a delay, and not before the last message in its direction.
func (p *Path) send(last *time.Duration, arrive func()) {
	w, most := p.Client.World, p.Latency.Usual
	if w.OneIn(p.Latency.SlowOneIn) {
		most = p.Latency.Slow
	}
	*last = max(*last, max(w.Now(), p.hungUntil)+w.Between(p.Latency.Usual/8, most))
	w.After(*last-w.Now(), arrive)
}

// A Conn is a connection. Its messages are functions, which run on arrival.
type Conn struct {
	// OnEnd is called when the server learns that the connection is gone.
	OnEnd func()

	path               *Path
	toServer, toClient time.Duration // when the last message arrives
	closed             bool          // as far as the client knows
	broken             bool
	news               clock.Signal
}

// Connect returns at once. If the path is cut, the first use of the Conn fails.
func (p *Path) Connect() *Conn {
	c := &Conn{path: p, news: clock.NewSignal(), OnEnd: func() {}}
	p.conns = append(p.conns, c)
	if p.Client.World.Now() < p.cutUntil {
		c.Break()
	}
	return c
}

// Closed reports whether the client knows that c is of no use.
func (c *Conn) Closed() bool { return c.closed }

// Close is for the client. The server gets what was sent before.
func (c *Conn) Close() {
	if !c.closed {
		c.tellClient()
		c.ToServer(c.OnEnd)
		c.path.forget(c)
	}
}

// Break loses the messages on their way. Each side learns of it a little later.
func (c *Conn) Break() {
	if !c.broken {
		c.broken = true
		c.path.forget(c)
		c.path.send(new(time.Duration), c.tellClient)
		c.path.send(new(time.Duration), func() { c.OnEnd() })
	}
}

func (p *Path) forget(c *Conn) {
	p.conns = slices.DeleteFunc(p.conns, func(other *Conn) bool { return other == c })
}

func (c *Conn) tellClient() {
	c.closed = true
	c.path.Client.Raise(c.news)
}

// ToServer sends a message.
func (c *Conn) ToServer(arrive func()) {
	c.path.send(&c.toServer, func() {
		if !c.broken {
			arrive()
		}
	})
}

// ToClient sends a message that Await may be waiting for.
func (c *Conn) ToClient(arrive func()) {
	c.path.send(&c.toClient, func() {
		if !c.broken && !c.closed {
			arrive()
			c.path.Client.Raise(c.news)
		}
	})
}

// Await waits, for one goroutine at a time, until messages have made arrived true.
// If it fails, c is closed.
func (c *Conn) Await(ctx context.Context, limit time.Duration, arrived func() bool) error {
	for !arrived() {
		if c.closed {
			return ErrBroken
		}
		if !c.path.Client.Wait(ctx, c.news, limit) {
			c.Close()
			return errors.Join(ErrTimeout, ctx.Err())
		}
	}
	return nil
}

// Call has the server run serve, and waits for what that passes to reply, then or later.
func Call[T any](ctx context.Context, c *Conn, limit time.Duration, serve func(reply func(T, error))) (T, error) {
	var none, result T
	if c.closed || ctx.Err() != nil {
		c.path.Client.Clock().Pause(time.Microsecond) // or a loop of retries would stop time
		return none, errors.Join(ErrBroken, ctx.Err())
	}
	var refusal error
	answered := false
	c.ToServer(func() {
		serve(func(value T, err error) {
			c.ToClient(func() { result, refusal, answered = value, err, true })
		})
	})
	if err := c.Await(ctx, limit, func() bool { return answered }); err != nil {
		return none, err
	}
	return result, refusal
}
