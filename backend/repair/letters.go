package repair

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

const (
	// MaxPayload bounds the payload of a dead letter.
	MaxPayload = 256 << 20
	// A payload is stored in parts, as MySQL's max_allowed_packet is often far less.
	partSize = 1 << 20
	// maxError bounds the characters that are kept of an error.
	maxError = 2000
	// lettersPage bounds the letters of one query.
	lettersPage = 1000
)

// A Letter is work that was given up on, and kept for a person to decide.
type Letter struct {
	ID    int64
	Kind  string // says how to read the payload
	Size  int    // of the payload
	Error string // the last one
	Died  time.Time
}

func letterOf(row schema.Row) Letter {
	return Letter{
		ID: numberAt(row, letterID), Kind: row.At(letterKind).Text, Size: int(numberAt(row, letterSize)),
		Error: row.At(letterError).Text, Died: time.UnixMilli(numberAt(row, letterDied)),
	}
}

func (l Letter) partKeys() (keys []schema.Row) {
	for at := 0; at < min(l.Size, MaxPayload); at += partSize {
		keys = append(keys, schema.NewRow(schema.ValueOf(fmt.Sprintf("%d/%d", l.ID, len(keys)))))
	}
	return keys
}

// AddLetter stores a dead letter if tx commits. The payload is any bytes, and
// should begin with the version of its format.
func (t *Tables) AddLetter(ctx context.Context, tx database.Tx, kind, payload string, cause error) (Letter, error) {
	if len(payload) > MaxPayload {
		return Letter{}, fmt.Errorf("a dead letter holds at most %d bytes, and this one has %d", MaxPayload, len(payload))
	}
	// An error may repeat bytes that a text column refuses.
	text := fmt.Sprintf("%.*s", maxError, strings.ToValidUTF8(strings.ReplaceAll(cause.Error(), "\x00", "\uFFFD"), "\uFFFD"))
	rows, err := tx.Insert(ctx, t.letters, t.letters.Columns[letterKind:letterDied+1], []schema.Row{
		schema.NewRow(schema.ValueOf(kind), number(len(payload)), schema.ValueOf(text), number(time.Now().UnixMilli())),
	})
	if err != nil {
		return Letter{}, err
	}
	letter := letterOf(rows[0])
	for i, key := range letter.partKeys() {
		part := schema.NewRow(key.At(0), schema.ValueOf(payload[i*partSize:min((i+1)*partSize, len(payload))]))
		if _, err := tx.Insert(ctx, t.parts, t.parts.Columns[:partContent+1], []schema.Row{part}); err != nil {
			return Letter{}, err
		}
	}
	return letter, nil
}

// A Quota bounds the letters of a kind. Proxies that add at once may each pass it by one.
type Quota struct{ Letters, Bytes int64 }

// ErrNoRoom is wrapped for a letter that its Quota or MaxPayload keeps out.
var ErrNoRoom = errors.New("there is no room for the dead letter")

// Keep stores a dead letter in a transaction of its own. kind is a plain word.
func (t *Tables) Keep(ctx context.Context, kind, payload string, cause error, quota Quota) (letter Letter, err error) {
	rows, err := t.db.Query(ctx, fmt.Sprintf("SELECT count(*), coalesce(sum(size), 0) FROM %s WHERE kind = '%s'", t.letters.Name, kind))
	if err != nil {
		return letter, err
	}
	count := numberAt(rows[0], 0)
	size := numberAt(rows[0], 1)
	if count >= quota.Letters || int64(len(payload)) > min(quota.Bytes-size, MaxPayload) {
		return letter, fmt.Errorf("%w of %d bytes, beside %d that hold %d bytes", ErrNoRoom, len(payload), count, size)
	}
	err = t.transact(ctx, func(tx database.Tx) error {
		letter, err = t.AddLetter(ctx, tx, kind, payload, cause)
		return err
	})
	return letter, err
}

// Letters returns the next page of dead letters after an id, oldest first. The last page is empty.
func (t *Tables) Letters(ctx context.Context, after int64) ([]Letter, error) {
	rows, err := t.db.List(ctx, database.Page{Index: t.letters.Primary, After: schema.NewRow(number(after)), Limit: lettersPage})
	letters := make([]Letter, len(rows))
	for i, row := range rows {
		letters[i] = letterOf(row)
	}
	return letters, err
}

// Letter returns one dead letter.
func (t *Tables) Letter(ctx context.Context, id int64) (Letter, error) {
	rows, err := t.db.Load(ctx, t.letters.Primary, []schema.Row{schema.NewRow(number(id))})
	if err != nil {
		return Letter{}, err
	}
	if !rows[0].Exists() {
		return Letter{}, fmt.Errorf("there is no dead letter %d", id)
	}
	return letterOf(rows[0]), nil
}

// Payload returns what a letter holds.
func (t *Tables) Payload(ctx context.Context, l Letter) (string, error) {
	var payload strings.Builder
	for _, key := range l.partKeys() {
		rows, err := t.db.Load(ctx, t.parts.Primary, []schema.Row{key})
		if err != nil {
			return "", err
		}
		payload.WriteString(rows[0].At(partContent).Text)
	}
	if payload.Len() != l.Size {
		return "", fmt.Errorf("%s holds %d of its %d bytes", t.parts.Name, payload.Len(), l.Size)
	}
	return payload.String(), nil
}

// Drop deletes a letter, if it is still there.
func (t *Tables) Drop(ctx context.Context, l Letter) error {
	return t.transact(ctx, func(tx database.Tx) error {
		if err := remove(ctx, tx, t.letters, schema.NewRow(number(l.ID))); err != nil {
			return err
		}
		for _, key := range l.partKeys() {
			if err := remove(ctx, tx, t.parts, key); err != nil {
				return err
			}
		}
		return nil
	})
}

func remove(ctx context.Context, tx database.Tx, table *schema.Table, key schema.Row) error {
	rows, err := tx.Lock(ctx, table.Primary, []schema.Row{key})
	if err != nil || !rows[0].Exists() {
		return err
	}
	return tx.Delete(ctx, table, []schema.Row{key})
}
