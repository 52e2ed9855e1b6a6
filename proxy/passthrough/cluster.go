package passthrough

import (
	"fmt"
	"slices"
)

var asking = Args("ASKING")

// A dispatch takes the parts of one batch to a cluster's masters, in waves.
// The masters of a wave work at once, and each key sees its commands in order.
type dispatch struct {
	*Upstream
	target Target
	linkTo func(addr string) (*Link, error)
	failed map[string]error // masters that get nothing more: it could overtake what they hold
	size   int              // of the replies so far
	waited patience
}

// scatter runs b on a cluster.
func (u *Upstream) scatter(linkTo func(string) (*Link, error), t Target, b *Batch, masters []string) {
	d := dispatch{Upstream: u, target: t, linkTo: linkTo, failed: map[string]error{}}
	if IsOption(b.calls[0].args[0], "multi") {
		p, err := u.planTransaction(b)
		if err != nil {
			b.fail(err)
			return
		}
		d.run([]*part{&p})
		for i := range b.Len() {
			b.settle(p.reply(i))
		}
		return
	}
	plans := make([]plan, b.Len())
	parts := make([]*part, 0, b.Len())
	for i, c := range b.calls {
		plans[i] = u.plan(c, masters)
		if plans[i].err == nil {
			for j := range plans[i].parts {
				parts = append(parts, &plans[i].parts[j])
			}
		}
	}
	d.run(parts)
	for i := range plans {
		reply, err := plans[i].result()
		if len(reply) > max(u.options.Replies-b.size, smallReply) {
			reply, err = nil, ErrTooBig
		}
		b.settle(reply, err)
	}
}

func (d *dispatch) run(pending []*part) {
	for len(pending) > 0 {
		wave := d.choose(pending)
		d.send(wave)
		d.review(wave)
		pending = slices.DeleteFunc(pending, func(p *part) bool { return p.done })
	}
}

// choose returns the parts that can go now. One without keys, such as PUBLISH or
// DBSIZE, bears on all keys, and so never shares a wave with one that has some.
func (d *dispatch) choose(pending []*part) []*part {
	layout := d.layout.Load()
	wave := make([]*part, 0, len(pending))
	latest := map[int]*part{} // for each slot; nil once a part is held back
	for _, p := range pending {
		if (p.slot == noSlot) != (pending[0].slot == noSlot) {
			break
		}
		p.to, p.err = p.destination(layout)
		if p.err == nil {
			p.err = d.failed[p.to]
		}
		p.done = p.err != nil
		if p.done {
			continue
		}
		if p.slot != noSlot {
			if last, ok := latest[p.slot]; ok && (last == nil || !p.mayFollow(last)) {
				latest[p.slot] = nil
				continue
			}
			latest[p.slot] = p
		}
		wave = append(wave, p)
	}
	return wave
}

func (d *dispatch) send(wave []*part) {
	batches, before := map[string]*Batch{}, d.size
	for _, p := range wave {
		p.sent = batches[p.to]
		if p.sent == nil {
			p.sent = &Batch{size: before}
			batches[p.to] = p.sent
		}
		if p.asking {
			p.sent.encode(asking)
		}
		p.first = p.sent.count
		if p.transaction == nil {
			p.sent.encode(p.args)
		} else {
			p.sent.commands = append(p.sent.commands, p.transaction.commands...)
			p.sent.count = p.first + p.transaction.count
		}
	}
	var started []*Batch
	for addr, b := range batches {
		if link, err := d.linkTo(addr); err != nil {
			b.fail(err)
		} else if link.start(d.target, b) {
			started = append(started, b)
		}
	}
	for _, b := range started {
		<-b.done
	}
	for addr, b := range batches {
		d.size += b.size - before
		if b.err != nil {
			d.failed[addr] = fmt.Errorf("%w: %s has just failed", ErrNotSent, addr)
			d.doubt()
		}
	}
}

// review leaves pending the parts that were turned away. If a master took the
// slot in the middle of the wave, a later command on the same key has run; then
// the earlier one fails, since it would run out of order.
func (d *dispatch) review(wave []*part) {
	bounced, most := map[string][]*part{}, 0
	for _, p := range wave {
		p.done = !d.bounced(&p.trip, p.to, p.verdict())
		if !p.done {
			most = max(most, p.bounces)
		}
		for _, key := range p.keys {
			if !p.done {
				bounced[string(key)] = append(bounced[string(key)], p)
				continue
			}
			for _, overtaken := range bounced[string(key)] {
				overtaken.err, overtaken.done = errMoving, true
			}
			delete(bounced, string(key))
		}
	}
	if d.waited.wait(d.Upstream, most) {
		return
	}
	for _, p := range wave {
		if !p.done && p.bounces > freeBounces {
			p.err, p.done = errMoving, true
		}
	}
}
