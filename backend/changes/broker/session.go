package broker

import (
	"context"
	"fmt"
	"time"

	"github.com/throughline/throughline/backend/changes"
)

const (
	// recheckEvery is how often the database is asked about a commit under way.
	recheckEvery = 20 * time.Millisecond
	// longestPoll is how soon a source's news other than messages is noticed.
	longestPoll = 250 * time.Millisecond
	// describeEvery bounds the age of tables' definitions. Postgres publishes no
	// DDL, and MySQL's reaches only one proxy.
	describeEvery = 10 * time.Second
)

// A parcel is the messages of one poll. Its events are delivered on arrival, and
// again unless their commits were visible by then. Otherwise:
//
//  1. A commit is logged, and its event invalidates the row.
//  2. A reader misses, still sees the old row, and caches it.
//  3. The commit becomes visible, and no event follows.
type parcel struct {
	events  []changes.Event
	acks    []func()
	commits map[string]bool // those that are not known to be over
	unsure  bool            // it has a commit that cannot be checked

	due, again time.Time // due is zero once all is done
	sent       bool
}

func (p *parcel) weight() int { return max(len(p.acks), len(p.events)) }

// A session works off one connection's messages.
type session struct {
	*Feed
	from    source
	deliver func([]changes.Event) error

	pending   []*parcel // in order of arrival, which is that of acknowledgement
	held      int       // their weight
	described time.Time
}

func (s *session) run(ctx context.Context) error {
	began := time.Now()
	if s.lost {
		_, _ = s.receive(ctx, []message{{gap: true, origin: "an outage", ack: func() { s.lost = false }}}) // a gap asks nothing of the database
	}
	for ctx.Err() == nil {
		if time.Since(s.described) > describeEvery {
			s.interpreter.catalog.OutdateAll()
			if err := s.deliver(nil); err != nil {
				return err
			}
			s.described = time.Now()
		}
		messages, err := s.poll(ctx)
		if err != nil {
			return err
		}
		news, err := s.receive(ctx, messages)
		if err == nil {
			err = s.invalidate(ctx)
		}
		if err != nil {
			return err
		}
		s.note(len(messages), news)
		for len(s.pending) > 0 && s.pending[0].due.IsZero() {
			for _, ack := range s.pending[0].acks {
				ack()
			}
			s.held -= s.pending[0].weight()
			s.pending[0] = nil
			s.pending = s.pending[1:]
		}
		if time.Since(began) > maxBackoff {
			s.backoff.Reset()
		}
	}
	return ctx.Err()
}

// poll waits for messages, if there is room, until a parcel is due.
func (s *session) poll(ctx context.Context) ([]message, error) {
	until := time.Now().Add(longestPoll)
	if len(s.xa.held) > 0 {
		until = time.Now().Add(watchEvery)
	}
	for _, p := range s.pending {
		if !p.due.IsZero() && p.due.Before(until) {
			until = p.due
		}
	}
	ctx, cancel := context.WithDeadline(ctx, until)
	defer cancel()
	if s.held >= window {
		<-ctx.Done()
		return nil, nil
	}
	return s.from.poll(ctx, min(window-s.held, maxPoll))
}

// news is what a poll adds to the Progress.
type news struct {
	unreadable uint64
	latest     time.Time
}

// receive makes a parcel of messages, and stores those that cannot be read.
func (s *session) receive(ctx context.Context, messages []message) (n news, err error) {
	if len(messages) == 0 {
		return n, nil
	}
	now := time.Now()
	p := &parcel{commits: map[string]bool{}, due: now, again: now.Add(s.config.InvalidateAgain)}
	var batch changes.Batch
	everything := func() {
		batch.Add(changes.Event{})
		p.unsure = true
	}
	s.interpreter.forgetAbsent()
	room := true
	for _, m := range messages {
		p.acks = append(p.acks, m.ack)
		if m.gap {
			s.log.Warn("change events may have been missed, so everything is invalidated", "at", m.origin)
			everything()
			continue
		}
		var c change
		var flaw error
		if len(m.body) > s.largest {
			flaw = fmt.Errorf("the message is larger than %d bytes", s.largest)
		} else {
			c, flaw = decode(m.body, s.config.Format)
		}
		if flaw != nil {
			n.unreadable++
			everything() // which does all that the message could have asked for
			if room {
				if room, err = s.keepAsLetter(ctx, m, flaw); err != nil {
					return n, err
				}
			}
			continue
		}
		events, err := s.interpreter.events(ctx, c)
		if err != nil {
			return n, err
		}
		for _, e := range events {
			batch.Add(e)
		}
		switch {
		case len(events) == 0 || c.snapshot:
		case c.commit == "":
			p.unsure = true
		default:
			p.commits[c.commit] = true
		}
		if !c.at.IsZero() {
			n.latest = c.at
		}
	}
	p.events = batch.Take()
	s.pending = append(s.pending, p)
	s.held += p.weight()
	return n, nil
}

// invalidate delivers the parcels that are due, and says when each is due next.
func (s *session) invalidate(ctx context.Context) error {
	now := time.Now()
	var due []*parcel
	commits := map[string]visibility{}
	for _, p := range s.pending {
		if !p.due.IsZero() && !p.due.After(now) {
			due = append(due, p)
			for commit := range p.commits {
				commits[commit] = unknown
			}
		}
	}
	if err := look(ctx, s.db, commits); err != nil {
		return err
	}
	var batch changes.Batch
	for _, p := range due {
		waited := len(p.commits)
		for commit := range p.commits {
			if commits[commit] != underWay {
				p.unsure = p.unsure || commits[commit] == unknown
				delete(p.commits, commit)
			}
		}
		delayed := p.unsure && !now.Before(p.again)
		if !p.sent || delayed || len(p.commits) < waited {
			for _, e := range p.events {
				batch.Add(e)
			}
		}
		p.sent = true
		p.unsure = p.unsure && !delayed
		switch {
		case len(p.commits) > 0:
			p.due = now.Add(recheckEvery)
		case p.unsure:
			p.due = p.again
		default:
			p.due = time.Time{}
		}
	}
	events := batch.Take()
	ended, err := s.xa.watch(ctx, events)
	if err != nil {
		return err
	}
	events = append(events, ended...)
	if len(events) == 0 {
		return nil
	}
	if err = s.deliver(events); err != nil {
		s.undelivered = events
	}
	return err
}

func (s *session) note(messages int, n news) {
	if messages == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.progress.Messages += uint64(messages)
	s.progress.Unreadable += n.unreadable
	s.progress.LastEvent = time.Now()
	if !n.latest.IsZero() {
		s.progress.Lag = max(time.Since(n.latest), 0)
	}
}
