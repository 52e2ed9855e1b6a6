package cache

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/throughline/throughline/backend/batch"
	"github.com/throughline/throughline/schema"
)

// A notice tells other proxies to drop their local copies. It is a row of the
// sender's id, a receipt number or nothing, and the names; no names means everything.
//
// The local lease rests on their order. To renew it, a proxy has Redis echo the
// time of asking onto the connection that carries the notices:
//
//  1. A writer's fence publishes a notice.
//  2. The writer waits longer than a lease, then commits.
//  3. A lease asked for before 1 has run out by then. The echo of one asked for
//     after 1 arrives behind the notice, so the copy is gone.

func (r *remote) noticeChannel() string { return r.prefix + "notices" }

// inbox is the channel for a proxy's echoes and receipts.
func (r *remote) inbox(proxy string) string { return r.prefix + "inbox:" + proxy }

func (r *remote) notice(receipt string, names []string) string {
	values := append(make([]schema.Value, 0, 2+len(names)), schema.ValueOf(r.id), schema.ValueOf(receipt))
	for _, name := range names {
		values = append(values, schema.ValueOf(name))
	}
	return string(schema.NewRow(values...))
}

// subscribe returns once notices are certain to arrive.
func (r *remote) subscribe(ctx context.Context, s *session) error {
	subscribe := s.notices.Subscribe
	if r.sharded() {
		subscribe = s.notices.SSubscribe // PUBLISH would cross the cluster's bus, out of order
	}
	if err := subscribe(ctx, r.noticeChannel(), r.proofChannel(), r.inbox(r.id)); err != nil {
		return err
	}
	for range 3 {
		if _, err := s.notices.Receive(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (r *remote) publish(s *session, channel, message string) error {
	if r.sharded() {
		return s.client.SPublish(s.ctx, channel, message).Err()
	}
	return s.client.Publish(s.ctx, channel, message).Err()
}

// listen handles notices until the first error. go-redis would reconnect and
// carry on, hiding a gap.
func (r *remote) listen(s *session) error {
	inbox, proofs := r.inbox(r.id), r.proofChannel()
	for {
		received, err := s.notices.Receive(context.Background())
		if err != nil {
			return err
		}
		m, ok := received.(*redis.Message)
		if !ok {
			return errors.New("the shard's slot has moved") // which ends its subscriptions
		}
		if m.Channel == proofs {
			go r.handleProof(s, schema.Row(m.Payload)) // it may have to ask for the time
		} else if m.Channel != inbox {
			r.handleNotice(s, schema.Row(m.Payload))
		} else if receipt, ok := strings.CutPrefix(m.Payload, receiptMark); ok {
			r.handleReceipt(receipt)
		} else {
			s.echo(m.Payload)
		}
	}
}

func (r *remote) handleNotice(s *session, notice schema.Row) {
	sender := notice.At(0).Text
	if sender == r.id {
		return // it has dropped its own copies
	}
	values := notice.AppendValues(nil)
	if len(values) <= 2 {
		r.cache.dropAll()
		return
	}
	names := make([]string, len(values)-2)
	for i, v := range values[2:] {
		names[i] = v.Text
	}
	r.cache.drop(names)
	if number := values[1].Text; number != "" {
		r.sendReceipt(s, sender, number)
	}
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

func (r *remote) renewSoon() {
	if !r.renewing.Load() && r.renewing.CompareAndSwap(false, true) {
		go func() {
			defer r.renewing.Store(false)
			r.renew()
		}()
	}
}

func (r *remote) renew() {
	if now() < instant(r.refusedUntil.Load()) {
		return
	}
	_ = r.renewals.Do(struct{}{}, batch.Terms{}) // without a deadline it cannot time out
}

func (r *remote) renewLease(context.Context, []struct{}) {
	err := r.shard().try(func(s *session) error {
		asked := now()
		timeout := time.NewTimer(redisTimeout)
		defer timeout.Stop()
		err := renewScript.Run(s.ctx, s.client, []string{r.registryKey()}, r.id, r.inbox(r.id), int64(asked)).Err()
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
	// After a failure the lease runs out, which readers see for themselves. A full
	// Redis would go on refusing it for each key that they read.
	if isFull(err) {
		r.refusedUntil.Store(int64(now() + holderMemory))
	}
}
