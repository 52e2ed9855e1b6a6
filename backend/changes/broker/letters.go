package broker

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/repair"
)

// LetterKind is the kind of a dead letter that is a broker's message.
const LetterKind = "message"

const (
	// A payload is this line, a line with the quoted origin, and the message.
	letterFormat = "message 1\n"
	// letterLimit bounds storing the largest letter.
	letterLimit = 2 * time.Minute
)

// letterQuota keeps a topic in the wrong format from filling the database.
var letterQuota = repair.Quota{Letters: 1000, Bytes: 1 << 30}

// keepAsLetter stores a message as a dead letter. Its error is an outage.
func (f *Feed) keepAsLetter(ctx context.Context, m message, flaw error) (stored bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, letterLimit)
	defer cancel()
	letter, err := f.letters.Keep(ctx, LetterKind, letterFormat+strconv.Quote(m.origin)+"\n"+string(m.body), flaw, letterQuota)
	if _, refused := errors.AsType[*database.RejectedError](err); refused || errors.Is(err, repair.ErrNoRoom) {
		f.full.Do(func() {
			f.log.Warn("unreadable messages invalidate everything, and cannot be kept as dead letters; see `throughline dead-letters list`",
				"from", m.origin, "flaw", flaw, "error", err)
		})
		return false, nil
	}
	if err == nil {
		f.log.Warn("an unreadable message invalidates everything, and is now a dead letter; see `throughline dead-letters list`", "id", letter.ID, "from", m.origin, "error", flaw)
	}
	return err == nil, err
}

func openLetter(payload string) (origin, body string, err error) {
	rest, known := strings.CutPrefix(payload, letterFormat)
	origin, body, _ = strings.Cut(rest, "\n")
	origin, err = strconv.Unquote(origin)
	if !known || err != nil {
		return "", "", errors.New("the letter is damaged, or from a newer Throughline")
	}
	return origin, body, nil
}

// Describe says what a dead letter holds.
func Describe(payload string) (string, error) {
	origin, body, err := openLetter(payload)
	return fmt.Sprintf("%d bytes from %q, beginning %.60q", len(body), origin, body), err
}

// Retry reads a dead letter again, whatever its size, and delivers its events.
func (f *Feed) Retry(ctx context.Context, payload string, deliver func([]changes.Event) error) error {
	_, body, err := openLetter(payload)
	if err != nil {
		return err
	}
	c, err := decode([]byte(body), f.config.Format)
	if err != nil {
		return err
	}
	if err := f.interpreter.open(ctx); err != nil {
		return err
	}
	events, err := f.interpreter.events(ctx, c)
	if err != nil {
		return err
	}
	return deliver(events)
}
