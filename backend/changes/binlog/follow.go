package binlog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/throughline/throughline/backend/catalog"
	"github.com/throughline/throughline/backend/changes"
)

// batchWindow bounds how long a backlog holds up the events that are read already.
const batchWindow = 20 * time.Millisecond

// A follower is one unbroken reading of the log.
type follower struct {
	*session
	stream      *stream
	decoder     *decoder
	catalog     *catalog.Catalog
	interpreter *interpreter
	deliver     func([]changes.Event) error

	batch     changes.Batch
	delivered time.Time
	reached   atomic.Pointer[mysql.Position] // all before it is delivered
	beat      time.Time                      // when the lock was last kept alive

	at       mysql.Position // the end of the latest event
	midway   bool           // that event is inside a transaction
	gtid     string         // of the latest transaction on MySQL, if it has one
	expected mark           // the first event to come, when resuming
	read     mark           // the latest end of a transaction
	done     mark           // the latest one that is delivered
	moved    bool           // the log has more in it than saved positions
	behind   int            // heartbeats in a row that came short of the log's end
	xa       prepared

	questions chan *question
	asked     *question // the one that waits for its answer
	ended     chan struct{}
	covered   coverage
	blind     string    // why that has no tables
	doubted   time.Time // when a statement last may have changed them unseen
}

// follow reads the log from the saved mark or, without one, from now.
func (f *Feed) follow(ctx context.Context, s *session, deliver func([]changes.Event) error) (err error) {
	r := &follower{
		session: s, catalog: f.catalog, decoder: newDecoder(s.flavor), deliver: deliver, expected: s.saved, at: s.saved.Position,
		questions: make(chan *question), ended: make(chan struct{}), covered: coverage{cache: cmp.Or(f.Cache, f.self)},
	}
	defer close(r.ended)
	r.catalog.OutdateAll() // another follower may have passed DDL
	if r.interpreter, err = newInterpreter(ctx, f); err != nil {
		return err
	}
	v, err := f.look(ctx, s.flavor)
	if err != nil {
		return err
	}
	if err := r.inherit(ctx, v); err != nil {
		return err
	}
	if s.saved == (mark{}) {
		if r.at, err = s.end(); err != nil {
			return err
		}
		// This also gives the log an event to mark.
		if err := s.barrier(); err != nil {
			return err
		}
		r.catalog.OutdateAll() // DDL up to here is never read
		r.batch.Add(changes.Event{})
	}
	if r.stream, err = openStream(ctx, s.account, s.flavor, r.at); err != nil {
		return err
	}
	defer r.stream.close()
	f.current.Store(r)
	defer f.current.Store(nil)
	for r.read == (mark{}) {
		if err := r.next(ctx); err != nil {
			return err
		}
	}
	for first := true; ; first = false {
		if first || !r.midway && (len(r.stream.events) == 0 || time.Since(r.delivered) > batchWindow) {
			if err := r.deliverBatch(ctx); err != nil {
				return err
			}
		}
		if first {
			if err := r.announce(); err != nil {
				return err
			}
		}
		if err := r.answer(ctx); err != nil {
			return err
		}
		select {
		case q := <-r.questions:
			err = r.hear(q)
		case e := <-r.stream.events:
			err = r.take(ctx, e)
		}
		if err != nil {
			return err
		}
	}
}

// announce says that the feed is followed, once a successor could resume.
func (r *follower) announce() error {
	if err := r.reseal(r.done); err != nil {
		return err
	}
	return r.deliver(nil)
}

// next handles one event. An idle server sends a heartbeat every tick.
func (r *follower) next(ctx context.Context) error { return r.take(ctx, <-r.stream.events) }

// take handles an event, or with nil the stream's end.
func (r *follower) take(ctx context.Context, e *replication.BinlogEvent) error {
	if e == nil {
		return r.stream.err
	}
	if err := r.keepUp(); err != nil {
		return err
	}
	kind := e.Header.EventType
	if rotate, ok := e.Event.(*replication.RotateEvent); ok {
		r.moved = r.moved || string(rotate.NextLogName) != r.at.Name
		r.at = mysql.Position{Name: string(rotate.NextLogName), Pos: uint32(rotate.Position)} //nolint:gosec // 32 bits in the protocol
		return nil
	}
	if r.expected != (mark{}) && kind != replication.FORMAT_DESCRIPTION_EVENT && kind != replication.MARIADB_START_ENCRYPTION_EVENT {
		if markOf(r.at.Name, e) != r.expected {
			return errGap
		}
		r.read = r.expected
		r.expected = mark{}
		r.at.Pos = e.Header.LogPos
		return nil
	}
	if kind == replication.HEARTBEAT_EVENT || kind == replication.HEARTBEAT_LOG_EVENT_V2 {
		return r.idle()
	}
	r.behind = 0
	ends := false
	err := r.decoder.decode(e.RawData, func(e *replication.BinlogEvent) (err error) {
		if ends, err = r.handle(ctx, e); err != nil {
			return err
		}
		return r.keepUp()
	})
	if err != nil || e.Header.LogPos == 0 {
		return err
	}
	r.at.Pos = e.Header.LogPos
	if ends {
		r.read = markOf(r.at.Name, e)
		r.midway = false
	}
	return nil
}

// idle notices a stream that waits at the end of a file which a reset has deleted.
func (r *follower) idle() error {
	end, err := r.end()
	if err != nil || end == r.at {
		return err
	}
	r.behind++
	if r.behind > 2 {
		return errors.New("the server has stopped sending its binary log")
	}
	return nil
}

// keepUp keeps the lock and shares the position, twice a tick. Saving adds to the
// log, which is no reason to save again unless it lets go of an older file.
func (r *follower) keepUp() error {
	if time.Since(r.beat) < tick/2 {
		return nil
	}
	r.beat = time.Now()
	if r.done == (mark{}) || !r.moved && r.done.Name == r.saved.Name {
		return r.conn.Ping()
	}
	r.moved = r.midway || r.done != r.read
	return r.save(r.done)
}

// handle adds what an event changes to the batch, and reports whether the log
// can be resumed after it.
func (r *follower) handle(ctx context.Context, e *replication.BinlogEvent) (ends bool, err error) {
	switch event := e.Event.(type) {
	case *replication.GTIDEvent:
		r.begin()
		if s := event.SID; event.GNO != 0 {
			r.gtid = fmt.Sprintf("%x-%x-%x-%x-%x:%d", s[:4], s[4:6], s[6:8], s[8:10], s[10:], event.GNO)
		}
	case *replication.MariadbGTIDEvent, *replication.GtidTaggedLogEvent:
		r.begin()
	case *replication.RowsEvent:
		r.moved = r.moved || string(event.Table.Table) != positionTable
		return false, r.interpreter.rows(ctx, event, r.decoder.rows, r.batch.Covers, r.add)
	case *replication.QueryEvent:
		text := string(event.Query)
		return text != "BEGIN", r.statement(ctx, text, string(event.Schema))
	case *replication.XIDEvent:
		return true, nil
	case *replication.FormatDescriptionEvent:
		// The server has started. It may have run without a log, or lost the log's end in a crash.
		if event.CreateTimestamp != 0 {
			r.add(changes.Event{})
		}
	case *replication.ExecuteLoadQueryEvent: // LOAD DATA in statement format
		r.add(changes.Event{})
	case *replication.GenericEvent:
		if !changesNothing(e.Header) { // an incident, which is changes that the server failed to log, or a new kind
			r.add(changes.Event{})
			return e.Header.EventType == replication.INCIDENT_EVENT, nil
		}
	}
	return e.Header.EventType == replication.XA_PREPARE_LOG_EVENT, nil
}

// changesNothing judges an event that the library does not decode.
func changesNothing(h *replication.EventHeader) bool {
	switch h.EventType {
	case replication.STOP_EVENT, replication.RAND_EVENT, replication.USER_VAR_EVENT, replication.APPEND_BLOCK_EVENT,
		replication.DELETE_FILE_EVENT, replication.TRANSACTION_CONTEXT_EVENT, replication.VIEW_CHANGE_EVENT,
		replication.XA_PREPARE_LOG_EVENT, replication.MARIADB_START_ENCRYPTION_EVENT:
		return true
	default:
		return h.Flags&replication.LOG_EVENT_IGNORABLE_F != 0
	}
}

func (r *follower) begin() {
	r.midway = true
	r.gtid = ""
	r.xa.begin()
}

func (r *follower) add(e changes.Event) {
	r.batch.Add(e)
	r.xa.touch(e.Table)
}

func (r *follower) statement(ctx context.Context, text, database string) error {
	if text == "BEGIN" || text == "COMMIT" || strings.HasPrefix(text, saveStatement) {
		return nil
	}
	r.moved = true
	if rest, ok := strings.CutPrefix(text, "XA "); ok {
		return r.distributed(rest)
	}
	effect, names := classify(text, database)
	if effect != harmless && effect != writes {
		// Read sooner, the catalog could keep the old definitions for good.
		if err := r.barrier(); err != nil {
			return err
		}
		r.catalog.OutdateAll()
	}
	ids, err := r.interpreter.touched(ctx, effect, names, database+" "+text)
	if ids == nil && (effect == writes || effect == unforeseen) { // a view or a trigger may lead to a covered table
		r.doubt()
	}
	for _, id := range ids {
		r.add(changes.Event{Table: id})
	}
	return err
}

// deliverBatch delivers the batch, once it is visible.
func (r *follower) deliverBatch(ctx context.Context) error {
	if events := r.batch.Take(); len(events) > 0 {
		if err := r.awaitVisible(ctx); err != nil {
			return err
		}
		if err := r.deliver(append(events, r.batch.Take()...)); err != nil {
			return err
		}
	}
	r.done = r.read
	r.delivered = time.Now()
	r.reached.Store(new(r.at))
	return nil
}

// awaitVisible returns once new queries see all that has been read, and may read
// further. Transactions commit in the log's order, so the last one decides. Asking
// the server is cheaper than a barrier, but does not always settle it.
func (r *follower) awaitVisible(ctx context.Context) error {
	if r.gtid != "" {
		return r.awaitGTID(r.gtid)
	}
	for try := 0; r.flavor == mysql.MariaDBFlavor && try < 5; try++ {
		visible, err := r.snapshot()
		if err != nil {
			return err
		}
		if visible.Name == r.at.Name && visible.Pos < r.at.Pos {
			time.Sleep(100 * time.Microsecond << try)
			continue
		}
		// A rotation or a checkpoint moves the snapshot past commits that are
		// still under way, so it counts only at the end of a transaction.
		began := time.Now()
		for visible.Name == r.at.Name && r.at.Pos < visible.Pos && (r.midway || time.Since(began) < batchWindow) {
			if err := r.next(ctx); err != nil {
				return err
			}
		}
		if visible == r.at && r.read.endsAt(visible) {
			return nil
		}
		break
	}
	return r.barrier()
}
