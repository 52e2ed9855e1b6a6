package memdb

import (
	"context"
	"slices"
	"time"

	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/backend/clock"
	"github.com/throughline/throughline/internal/sim/wire"
)

// A changeLog is every committed change, for one follower at a time.
type changeLog struct {
	events   []changes.Event
	accepted int // the place from which a new follower starts
	follower *wire.Conn
	awaited  func() // answers the follower, if it has had everything
}

func (l *changeLog) add(events []changes.Event) {
	l.events = append(l.events, events...)
	if answer := l.awaited; answer != nil && len(events) > 0 {
		l.awaited = nil
		answer()
	}
}

// A Feed is a changes.Feed and a changes.Prover, for all but the helper tables.
type Feed struct {
	client    *Client
	following bool
	accepted  int
}

// Feed returns one that does not follow yet.
func (c *Client) Feed() *Feed { return &Feed{client: c} }

func (f *Feed) Follow(ctx context.Context, deliver func([]changes.Event) error) (err error) {
	log, conn := &f.client.server.log, f.client.path.Connect()
	defer conn.Close()
	conn.OnEnd = func() {
		if log.follower == conn {
			log.follower, log.awaited = nil, nil
		}
	}
	f.accepted, err = call(ctx, conn, func(reply func(int, error)) {
		if log.follower != nil {
			reply(0, changes.ErrFollowed)
			return
		}
		log.follower = conn
		reply(log.accepted, nil)
	})
	if err != nil {
		return err
	}
	f.following = true
	defer func() { f.following = false }()
	for events := []changes.Event(nil); err == nil; events, err = f.next(ctx, conn) {
		if err := deliver(events); err != nil {
			return err
		}
		f.accepted += len(events)
	}
	return err
}

// next confirms what has been accepted, and waits for more.
func (f *Feed) next(ctx context.Context, conn *wire.Conn) ([]changes.Event, error) {
	log, from := &f.client.server.log, f.accepted
	return wire.Call(ctx, conn, clock.Forever, func(reply func([]changes.Event, error)) {
		log.accepted = from
		answer := func() { reply(slices.Clone(log.events[from:]), nil) }
		if from < len(log.events) {
			answer()
		} else {
			log.awaited = answer
		}
	})
}

func (f *Feed) Prove(ctx context.Context) ([]string, error) {
	if !f.following {
		return nil, changes.ErrNotFollowing
	}
	type state struct {
		end    int
		tables []string
	}
	s := f.client.server
	then, err := ask(ctx, f.client, func() state {
		now := state{end: len(s.log.events)}
		for _, t := range s.tables {
			if !t.isHelper() {
				now.tables = append(now.tables, t.ID())
			}
		}
		slices.Sort(now.tables)
		return now
	})
	for err == nil && f.accepted < then.end {
		if !f.following || !f.client.path.Client.Clock().Sleep(ctx, 20*time.Millisecond) {
			return nil, changes.ErrNotFollowing
		}
	}
	return then.tables, err
}
