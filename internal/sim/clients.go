package sim

import (
	"context"
	"fmt"
	"time"

	"github.com/throughline/throughline/integration/history"
	"github.com/throughline/throughline/internal/sim/sched"
	"github.com/throughline/throughline/internal/sim/users"
	"github.com/throughline/throughline/schema"
)

const (
	// The judge's search is exponential in the operations that overlap. maxOpenWrites
	// bounds a row's writes that are under way or of unknown outcome, and maxClients
	// the clients that a stalled proxy gathers.
	maxOpenWrites = 4
	maxClients    = 5
)

// startClients starts those of one round.
func (r *run) startClients(until time.Duration) {
	for _, p := range r.proxies {
		r.startClient(p, until, r.readPause, p.readSome)
		r.startClient(p, until, 3*r.readPause, p.readSome)
		r.startClient(p, until, r.writePause, p.writeOne)
	}
	if r.write != schema.Behind { // plain SQL does not see queued writes
		r.background(func() { r.repeat(r.clock.Pause, until, 5*r.readPause, func() { r.readStored(r.hotRow()) }) })
	}
	if r.outside {
		r.background(func() { r.repeat(r.clock.Pause, until, r.writePause, r.writeOutside) })
	}
}

func (r *run) startClient(p *proxy, until, pause time.Duration, act func()) {
	if !p.serves() || p.clients >= maxClients {
		return
	}
	p.clients++
	r.busy++
	p.process.Go(func() {
		r.repeat(p.process.Clock().Pause, until, pause, func() {
			if p.serves() {
				act()
			}
		})
		p.clients--
		r.busy--
	})
}

func (r *run) repeat(sleep func(time.Duration), until, pause time.Duration, act func()) {
	for sleep(r.Between(0, pause)); r.Now() < until; sleep(r.Between(0, pause)) {
		act()
	}
}

// stamp tells events apart that the simulator's time does not. It leaves room for the
// judge, which puts an acknowledgement just after a return.
func (r *run) stamp() time.Duration {
	r.lastStamp = max(r.Now(), r.lastStamp+2)
	return r.lastStamp
}

func (r *run) hotRow() int { return sched.Pick(r.World, r.hot...) }

// moveOn replaces the hot rows that can hardly be written any more, and now and then another.
func (r *run) moveOn() {
	for i, row := range r.hot {
		if row == 0 || r.openWrites[row] >= maxOpenWrites-1 || r.OneIn(10) {
			r.hot[i] = r.newRow()
		}
	}
}

func (r *run) newRow() int {
	r.lastRow++
	return r.lastRow
}

func (r *run) record(op *history.Op) {
	op.Return = r.stamp()
	r.ops = append(r.ops, *op)
	r.report.count(*op)
	if op.Kind.Writes() && op.Outcome != history.Unknown {
		r.openWrites[op.Row]--
	}
}

// finish records what p's client was told.
func (p *proxy) finish(op *history.Op, err error) {
	outcome, valid := users.Outcome(err)
	op.Outcome = outcome
	if p.crashed {
		op.Outcome = history.Unknown
	} else if !valid {
		p.run.fail(fmt.Errorf("a valid operation was rejected: %v: %w", op, err))
	}
	p.run.record(op)
}

func (p *proxy) readSome() {
	r := p.run
	reads := make([]*users.Read, sched.Pick(r.World, 1, 1, 1, 3))
	for i := range reads {
		reads[i] = r.randomRead(p.current.collections)
	}
	p.read(reads...)
}

func (r *run) randomRead(collections bool) *users.Read {
	view := sched.Pick(r.World, users.ByID, users.ByID, users.ByID, users.ByEmail)
	if collections && r.OneIn(2) {
		view = sched.Pick(r.World, users.OnBoard, users.AmongOwners)
	}
	op := &history.Op{Row: r.hotRow(), Kind: history.GetRow}
	switch {
	case r.bounded():
		op.Kind, op.Arg.Email = history.GetCount, users.Email(op.Row, 0)
	case view == users.OnBoard:
		op.Kind = history.GetCount
	case view != users.ByID:
		op.Kind, op.Arg.Email = history.Lookup, users.Email(op.Row, r.IntN(2))
	case r.write == schema.Behind && r.overwrite:
		op.Kind = history.GetName // the other columns come from the database, and may be newer
	}
	return &users.Read{Op: op, View: view}
}

func (p *proxy) read(reads ...*users.Read) {
	began := p.run.stamp()
	p.call(func(s *service) { s.Read(reads) })
	for _, read := range reads {
		read.Client, read.Call = p.number, began
		if p.run.bounded() && read.View == users.ByEmail && !read.Result.Exists {
			read.Kind = history.Lookup // see judgeBounded
		}
		p.finish(read.Op, read.Err)
	}
}

func (p *proxy) writeOne() {
	r := p.run
	switch op := r.randomWrite(); {
	case r.OneIn(16):
		p.call(func(s *service) { _ = s.Evict(op) }) // no read may notice, whether or not it works
	case r.openWrites[op.Row] >= maxOpenWrites:
	case r.outside && r.OneIn(3):
		p.writeAndEvict(op)
	default:
		p.write(op)
	}
}

// randomWrite makes names unique and amounts nearly so, which tells the writes apart.
// Under a bound, rows are only counted up.
func (r *run) randomWrite() *history.Op {
	op := &history.Op{Row: r.hotRow(), Kind: history.Incr}
	if r.bounded() {
		op.Arg.Email = users.Email(op.Row, 0)
	} else {
		op.Kind = sched.Pick(r.World, history.Incr, history.Incr, history.Incr, history.SetName, history.SetName,
			history.SetContact, history.SetContact, history.ClearEmail, history.Delete)
	}
	if op.Kind == history.SetContact && !r.movesEmails() {
		op.Kind = history.SetName
	}
	switch op.Kind {
	case history.Incr:
		op.Arg.Count = 1 + r.Int64N(1000)
	case history.SetContact:
		op.Arg.Email = users.Email(op.Row, r.IntN(2))
		fallthrough
	case history.SetName:
		op.Arg.Name = fmt.Sprint("n", int64(r.stamp()))
	}
	return op
}

func (r *run) beginWrite(op *history.Op) {
	r.openWrites[op.Row]++
	op.Call = r.stamp()
}

func (p *proxy) write(op *history.Op) {
	op.Client = p.number
	op.Outside = p.run.consistency == schema.Eventual // such a write promises no more than plain SQL
	p.run.beginWrite(op)
	p.call(func(s *service) { p.finish(op, s.Write(op)) })
}

// writeAndEvict is what an application does that writes with SQL, and then tells a proxy.
// Once that has worked, the write must show as the proxy's own do.
func (p *proxy) writeAndEvict(op *history.Op) {
	r := p.run
	op.Client, op.Outside = p.number, true
	r.beginWrite(op)
	p.call(func(s *service) {
		r.outsider.Over(p.db).Incr(context.Background(), op)
		if op.Outcome == history.OK && s.Evict(op) == nil && !p.crashed {
			op.Outside = false
		}
	})
	r.record(op)
}

func (r *run) writeOutside() {
	if op := r.randomWrite(); r.openWrites[op.Row] < maxOpenWrites {
		op.Outside = true
		r.beginWrite(op)
		r.outsider.Incr(context.Background(), op)
		r.record(op)
	}
}

func (r *run) readStored(row int) {
	op := &history.Op{Row: row, Kind: history.Stored, Outside: true, Call: r.stamp()}
	r.outsider.Read(context.Background(), op)
	r.record(op)
}
