package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/internal/testserver"
	"github.com/throughline/throughline/schema"
)

// A handSource gives the messages that a test sends it.
type handSource chan message

func (h handSource) poll(ctx context.Context, _ int) ([]message, error) {
	select {
	case m := <-h:
		return []message{m}, nil
	case <-ctx.Done():
		return nil, nil
	}
}

func (handSource) close() {}

func (r *rig) session(f *Feed) handSource {
	h := make(handSource)
	r.ok(f.interpreter.open(r.Context()))
	r.background(func(ctx context.Context) {
		if err := (&session{Feed: f, from: h, deliver: r.deliver}).run(ctx); ctx.Err() == nil {
			r.Error(err)
		}
	})
	return h
}

// send returns a channel that gets how often event was delivered by the acknowledgement.
func (r *rig) send(h handSource, body, event string) chan int {
	acked := make(chan int, 1)
	h <- message{body: []byte(body), origin: "hand", ack: func() { acked <- r.count(event) }}
	return acked
}

func (r *rig) expectAck(acked chan int, want int) {
	r.Helper()
	testserver.Eventually(r, "an acknowledgement", func() bool { return len(acked) > 0 })
	if got := <-acked; got != want {
		r.Errorf("acknowledged after %d deliveries, want %d", got, want)
	}
}

// expectWait holds that a commit under way is acknowledged only after it has
// ended and been delivered again, and that others are delivered meanwhile.
func (r *rig) expectWait(h handSource, source string, commit func() error) {
	r.Helper()
	acked := r.send(h, r.insert(1, source), inserted(1))
	r.send(h, r.insert(2, ""), inserted(2))
	r.await(inserted(2), 2)
	if len(acked) > 0 || r.count(inserted(1)) != 1 {
		r.Errorf("before the commit: %d acknowledgements, %d deliveries", len(acked), r.count(inserted(1)))
	}
	r.ok(commit())
	testserver.Eventually(r, "an acknowledgement", func() bool { return len(acked) > 0 })
	if got := <-acked; got < 2 {
		r.Errorf("acknowledged after %d deliveries", got)
	}
	r.expectAck(r.send(h, r.insert(3, source), inserted(3)), 1) // visible by now
}

var shortDelay = schema.Broker{InvalidateAgain: 100 * time.Millisecond}

func TestPostgresCommitsAreAwaited(t *testing.T) {
	t.Parallel()
	r := onPostgres(t)
	f := r.feed(shortDelay)
	h := r.session(f)
	tx, err := r.app.Begin()
	r.ok(err)
	var xid int64
	r.ok(tx.QueryRow("SELECT txid_current()").Scan(&xid))
	r.expectWait(h, fmt.Sprint(`,"txId":`, xid), tx.Commit)
	r.expectAck(r.send(h, r.insert(4, fmt.Sprint(`,"txId":`, xid+1e9)), inserted(4)), 2) // another server's

	if p := f.Progress(); p.Messages != 4 || p.LastEvent.IsZero() || p.Lag < 24*time.Hour {
		t.Errorf("progress is %+v", p)
	}
}

func TestGTIDs(t *testing.T) {
	t.Parallel()
	const gtid = "3e11fa47-71ca-11e1-9e33-c80aa9429562:23"
	r := onMySQL(t, testserver.SharedMySQL(t))
	r.expectAck(r.send(r.session(r.feed(shortDelay)), r.insert(1, `,"gtid":"`+gtid+`"`), inserted(1)), 2)

	var version string
	r.ok(r.app.QueryRow("SELECT version()").Scan(&version))
	if strings.Contains(version, "MariaDB") {
		return // its GTIDs say nothing of visibility
	}
	r = onMySQL(t, testserver.StartMySQL(t, "--gtid-mode=ON", "--enforce-gtid-consistency=ON"))
	r.app.SetMaxOpenConns(1)
	r.exec("SET gtid_next = '" + gtid + "'; BEGIN; INSERT INTO users (id) VALUES (1)")
	r.expectWait(r.session(r.feed(shortDelay)), `,"gtid":"`+gtid+`"`, func() error { _, err := r.app.Exec("COMMIT"); return err })
}

func TestXAIsDeliveredAgainAtItsEnd(t *testing.T) {
	t.Parallel()
	r := onMySQL(t, testserver.StartMySQL(t))
	h := r.session(r.feed(schema.Broker{}))
	prepare := func(id int) (end func(verb string)) {
		conn, err := r.app.Conn(t.Context())
		r.ok(err)
		t.Cleanup(func() { conn.Close() })
		_, err = conn.ExecContext(t.Context(), fmt.Sprintf(
			"XA START X'ff%02x'; INSERT INTO users (id) VALUES (%[1]d); XA END X'ff%02[1]x'; XA PREPARE X'ff%02[1]x'", id))
		r.ok(err)
		r.expectAck(r.send(h, r.insert(id, ""), inserted(id)), 1)
		return func(verb string) {
			_, err := conn.ExecContext(t.Context(), fmt.Sprintf("XA %s X'ff%02x'", verb, id))
			r.ok(err)
		}
	}
	first := prepare(1)
	second := prepare(2)
	second("COMMIT") // one that stays prepared holds up no other
	r.await(inserted(2), 2)
	if r.count(inserted(1)) != 1 {
		t.Errorf("the first was delivered %d times before its end", r.count(inserted(1)))
	}
	first("COMMIT")
	r.await(inserted(1), 2)
}

func TestWithoutDelay(t *testing.T) {
	t.Parallel()
	r := onPostgres(t)
	r.expectAck(r.send(r.session(r.feed(schema.Broker{})), r.insert(1, ""), inserted(1)), 1)
}

// A flood gives as many messages as it is asked for, and counts those that are unacknowledged.
type flood struct {
	handSource
	body       []byte
	held, most int
	acked      atomic.Int64
}

func (f *flood) poll(_ context.Context, limit int) ([]message, error) {
	f.held += limit
	f.most = max(f.most, f.held)
	return slices.Repeat([]message{{body: f.body, ack: func() { f.held--; f.acked.Add(1) }}}, limit), nil
}

func TestUnacknowledgedMessagesAreBounded(t *testing.T) {
	t.Parallel()
	r := onPostgres(t)
	f := r.feed(schema.Broker{InvalidateAgain: 2 * time.Second})
	r.ok(f.interpreter.open(t.Context()))
	from := &flood{body: fmt.Appendf(nil, `{"op":"t","source":{"db":%q,"table":"users"}}`, r.name)}
	stop := r.background(func(ctx context.Context) { _ = (&session{Feed: f, from: from, deliver: r.deliver}).run(ctx) })
	testserver.Eventually(t, "an acknowledgement", func() bool { return from.acked.Load() > 0 })
	stop()
	if from.most > window {
		t.Errorf("%d messages were held", from.most)
	}
}

func TestDeadLetters(t *testing.T) {
	t.Parallel()
	r := onPostgres(t)
	f := r.feed(schema.Broker{})
	f.largest = 1000
	h := r.session(f)
	const garbage = "\x00\xff\n{"
	large := r.insert(7, "") + strings.Repeat(" ", f.largest)
	r.expectAck(r.send(h, garbage, "everything"), 1)
	r.expectAck(r.send(h, large, "everything"), 2)

	letters, err := r.letters.Letters(t.Context(), 0)
	r.ok(err)
	if len(letters) != 2 {
		t.Fatalf("letters: %v", letters)
	}
	for i, want := range []string{garbage, large} {
		payload, err := r.letters.Payload(t.Context(), letters[i])
		r.ok(err)
		if origin, body, _ := openLetter(payload); origin != "hand" || body != want {
			t.Errorf("letter %d is from %q and has %d bytes", i, origin, len(body))
		}
		if err := r.feed(schema.Broker{}).Retry(t.Context(), payload, r.deliver); (err == nil) != (want == large) || r.count(inserted(7)) != i {
			t.Errorf("retrying letter %d: %v", i, err)
		}
	}

	// A message that cannot be kept blocks nothing either.
	r.exec(fmt.Sprintf("INSERT INTO throughline_dead_letters (kind, size, error, died) SELECT 'message', 0, '', 0 FROM generate_series(3, %d)", letterQuota.Letters))
	r.expectAck(r.send(h, garbage, "everything"), 3)
	r.exec("DROP TABLE throughline_dead_letters")
	r.expectAck(r.send(h, garbage, "everything"), 4)
}

func TestNothingIsTakenUntilDeliveryWorks(t *testing.T) {
	t.Parallel()
	r := onPostgres(t)
	f := r.feed(schema.Broker{})
	h := make(handSource, 1)
	away := errors.New("away")
	failing := func(events []changes.Event) error {
		if events != nil {
			return away
		}
		return nil
	}
	r.ok(f.interpreter.open(t.Context()))
	acked := r.send(h, r.insert(1, ""), inserted(1))
	if err := (&session{Feed: f, from: h, deliver: failing}).run(t.Context()); !errors.Is(err, away) || len(acked) > 0 {
		t.Errorf("got %v and %d acknowledgements", err, len(acked))
	}
	// The feed has no URL, so dialling would fail in another way.
	if err := f.Follow(t.Context(), failing); !errors.Is(err, away) || f.pause == 0 {
		t.Errorf("got %v and a pause of %v", err, f.pause)
	}
}
