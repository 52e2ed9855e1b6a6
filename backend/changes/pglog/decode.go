package pglog

import (
	"encoding/binary"
	"encoding/hex"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"github.com/jackc/pglogrepl"

	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/schema"
)

type relation struct {
	oid     string
	columns []*pglogrepl.RelationMessageColumn
}

// A decoder gathers the events of one transaction.
type decoder struct {
	listing   *atomic.Pointer[listing]
	relations map[uint32]relation
	events    changes.Batch
	unicode   bool // the database layer returns text as it is stored
}

// covers reports whether a message is of a row that need not be parsed.
func (d *decoder) covers(message []byte) bool {
	return len(message) > 4 && strings.IndexByte("IUD", message[0]) >= 0 &&
		d.events.Covers(d.relations[binary.BigEndian.Uint32(message[1:])].oid)
}

func (d *decoder) add(message pglogrepl.Message) {
	switch m := message.(type) {
	case *pglogrepl.RelationMessage:
		d.relations[m.RelationID] = relation{strconv.FormatUint(uint64(m.RelationID), 10), m.Columns}
	case *pglogrepl.InsertMessage:
		d.addRow(m.RelationID, nil, false, m.Tuple)
	case *pglogrepl.UpdateMessage:
		old := m.OldTuple
		if old == nil {
			old = m.NewTuple // the replica identity is unchanged
		}
		d.addRow(m.RelationID, old, m.OldTupleType == pglogrepl.UpdateMessageTupleTypeOld, m.NewTuple)
	case *pglogrepl.DeleteMessage:
		d.addRow(m.RelationID, m.OldTuple, m.OldTupleType == pglogrepl.DeleteMessageTupleTypeOld, nil)
	case *pglogrepl.TruncateMessage:
		for _, id := range m.RelationIDs {
			d.events.Add(changes.Event{Table: d.relations[id].oid})
		}
	}
}

// addRow adds a row's change. Unless it is whole, before tells only the replica identity.
func (d *decoder) addRow(id uint32, before *pglogrepl.TupleData, whole bool, after *pglogrepl.TupleData) {
	r := d.relations[id]
	keys := d.listing.Load().members[r.oid].keys
	d.events.Add(changes.Event{Table: r.oid, Before: d.image(r, before, whole, keys), After: d.image(r, after, true, keys)})
}

func (d *decoder) image(r relation, tuple *pglogrepl.TupleData, whole bool, keys map[string]schema.Kind) changes.Image {
	if tuple == nil {
		return nil
	}
	image := changes.Image{}
	for i, c := range r.columns[:min(len(r.columns), len(tuple.Columns))] {
		kind, isKey := keys[c.Name]
		switch v := tuple.Columns[i]; {
		case !isKey || !whole && c.Flags&1 == 0:
		case v.DataType == pglogrepl.TupleDataTypeNull:
			image[c.Name] = schema.Null
		case v.DataType == pglogrepl.TupleDataTypeText && len(v.Data) <= changes.MaxValue && d.legible(v.Data): // not an unchanged TOAST value
			if text, sure := spell(kind, string(v.Data)); sure {
				image[c.Name] = schema.ValueOf(text)
			}
		}
	}
	return image
}

// legible reports whether stored text is the UTF-8 that the database layer would return.
func (d *decoder) legible(text []byte) bool {
	if d.unicode {
		return utf8.Valid(text)
	}
	return !slices.ContainsFunc(text, func(b byte) bool { return b >= utf8.RuneSelf })
}

var ordinaryTime = regexp.MustCompile(`^(\d{4}-\d\d-\d\d) ([\d:.]+)(\+00)?$`)

// spell turns the session's output into the database layer's.
func spell(kind schema.Kind, output string) (text string, sure bool) {
	switch kind {
	case schema.Bool:
		return strconv.FormatBool(output == "t"), true
	case schema.Bytes:
		raw, err := hex.DecodeString(strings.TrimPrefix(output, `\x`))
		return string(raw), err == nil
	case schema.Time:
		if parts := ordinaryTime.FindStringSubmatch(output); parts != nil {
			return parts[1] + "T" + parts[2] + "Z", true
		}
		return "", false
	case schema.Float:
		return "", false
	default:
		return output, true
	}
}
