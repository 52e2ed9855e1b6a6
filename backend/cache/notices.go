package cache

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/throughline/throughline/internal/batch"
	"github.com/throughline/throughline/schema"
)

// A notice tells other proxies to drop their local copies. It is the sender's
// id followed by the names, encoded as a row; no names means everything.
//
// The local lease rests on their order. To renew it, a proxy has Redis echo the
// time of asking onto the connection that carries the notices:
//
//  1. A writer's fence publishes a notice.
//  2. The writer waits longer than a lease, then commits.
//  3. A lease asked for before 1 has run out by then. The echo of one asked for
//     after 1 arrives behind the notice, so the copy is gone.

func (r *remote) noticeChannel() string { return r.prefix + "notices" }
func (r *remote) echoChannel() string   { return r.prefix + "echo:" + r.id }

func (r *remote) notice(names []string) string {
	values := make([]schema.Value, len(names))
	for i, name := range names {
		values[i] = schema.ValueOf(name)
	}
	return r.id + string(schema.NewRow(values...))
}

// subscribe returns once notices are certain to arrive.
func (r *remote) subscribe(ctx context.Context, s *session) error {
	s.notices = s.client.Subscribe(ctx)
	if err := s.notices.Subscribe(ctx, r.noticeChannel(), r.echoChannel()); err != nil {
		return err
	}
	for range 2 {
		if _, err := s.notices.Receive(ctx); err != nil {
			return err
		}
	}
	return nil
}

// listen handles notices until the first error. go-redis would reconnect and
// carry on, hiding a gap.
func (r *remote) listen(s *session) error {
	echoes := r.echoChannel()
	for {
		m, err := s.notices.ReceiveMessage(context.Background())
		if err != nil {
			return err
		}
		if m.Channel == echoes {
			s.echo(m.Payload)
		} else {
			r.handleNotice(m.Payload)
		}
	}
}

func (r *remote) handleNotice(payload string) {
	if len(payload) <= tokenLen {
		r.cache.dropAll()
		return
	}
	if payload[:tokenLen] == r.id {
		return // the writer has dropped its own copies
	}
	values := schema.Row(payload[tokenLen:]).AppendValues(nil)
	names := make([]string, len(values))
	for i, v := range values {
		names[i] = v.Text
	}
	r.cache.drop(names)
}

func (s *session) echo(payload string) {
	asked, err := strconv.ParseInt(payload, 10, 64)
	if err != nil {
		return
	}
	s.until.Store(asked + int64(localLease))
	select {
	case s.echoed <- struct{}{}:
	default:
	}
}

func (r *remote) leasedUntil() instant {
	if s := r.current.Load(); s != nil {
		return instant(s.until.Load())
	}
	return 0
}

func (r *remote) renewSoon() {
	if !r.renewing.Load() && r.renewing.CompareAndSwap(false, true) {
		go func() {
			defer r.renewing.Store(false)
			r.renew()
		}()
	}
}

func (r *remote) renew() {
	_ = r.renewals.Do(struct{}{}, batch.Terms{}) // without a deadline it cannot time out
}

func (r *remote) renewLease(context.Context, []struct{}) {
	// If this fails the lease runs out, which readers see for themselves.
	_ = r.try(func(s *session) error {
		asked := now()
		timeout := time.NewTimer(redisTimeout)
		defer timeout.Stop()
		err := renewScript.Run(s.ctx, s.client, []string{r.registryKey()}, r.id, r.echoChannel(), int64(asked)).Err()
		for err == nil && instant(s.until.Load()) < asked+localLease {
			select {
			case <-s.echoed:
			case <-s.ctx.Done():
				err = s.ctx.Err()
			case <-timeout.C:
				err = errors.New("the notice connection is silent")
			}
		}
		return err
	})
}
