package sim

import (
	"time"

	"github.com/throughline/throughline/internal/sim/memdb"
)

// These faults wait for the victim's next commit. Chance alone would seldom put them
// between a fence and its invalidation.
var (
	lostCommitReply = &fault{"lost-commit-reply", harmless, func(r *run, victim *proxy, struck func()) {
		victim.db.NextCommit = &memdb.Mishap{Delay: r.faultLength(), LoseReply: true, Struck: struck}
	}}
	lateCommit = &fault{"late-commit", harmless, func(r *run, victim *proxy, struck func()) {
		victim.db.NextCommit = &memdb.Mishap{Delay: r.faultLength(), Struck: struck}
	}}

	crashAtCommit = &fault{"crash-at-commit", harmless, atCommit(func(r *run, writer *proxy, _ time.Duration) { r.crashProxy(writer) })}
	pauseAtCommit = &fault{"pause-at-commit", harmless, atCommit(func(r *run, writer *proxy, _ time.Duration) { writer.process.Pause(r.faultLength()) })}
	cutAtCommit   = &fault{"redis-cut-at-commit", redisAway, atCommit(func(r *run, writer *proxy, _ time.Duration) { writer.toRedis.Cut(r.faultLength()) })}
	hangAtCommit  = &fault{"redis-hang-at-commit", harmless, atCommit(func(r *run, writer *proxy, d time.Duration) { writer.toRedis.Hang(d + r.Between(0, 30*ms)) })}
	lostFence     = &fault{"lost-fence", redisLoses, atCommit((*run).loseFence)}
)

// atCommit injects when the database has the commit, which takes effect after the delay.
func atCommit(inject func(r *run, writer *proxy, delay time.Duration)) injection {
	return func(r *run, victim *proxy, struck func()) {
		delay := r.Between(0, 15*ms)
		victim.db.NextCommit = &memdb.Mishap{Delay: delay, Struck: func() {
			struck()
			r.background(func() { inject(r, victim, delay) })
		}}
	}
}

// loseFence lets the others cache the old row, and then holds its invalidation back from them.
func (r *run) loseFence(writer *proxy, delay time.Duration) {
	r.redis.Master().Evict(true, func() bool { return true })
	r.clock.Pause(delay)
	for _, p := range r.proxies {
		if p != writer {
			p.toRedis.Hang(r.Between(0, 10*ms))
		}
	}
}
