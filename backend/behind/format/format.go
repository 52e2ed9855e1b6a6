package format

import (
	"strconv"

	"github.com/throughline/throughline/schema"
)

// A batch of records is the row (version, writer, first number, record...), a
// record is (change...), a change is (table, delete, upsert, key, fields, must
// exist), and key and fields are (column, value, relative, min, max) for each
// field. Flags are NULL when false. Version 1 lacks "must exist".

const fieldWidth = 5

// changeWidths holds the number of a change's parts, by version.
var changeWidths = map[string]int{"1": 5, batchVersion: 6}

var text = schema.ValueOf

func flag(set bool) schema.Value { return schema.Value{Valid: set} }

func nest(values []schema.Value) schema.Value { return text(string(schema.NewRow(values...))) }

func unnest(v schema.Value) []schema.Value { return schema.Row(v.Text).AppendValues(nil) }

// Encode stores records of one writer with consecutive numbers.
func Encode(records []Record) string {
	values := append(make([]schema.Value, 0, 3+len(records)),
		text(batchVersion), text(strconv.FormatInt(records[0].Writer, 10)), text(strconv.FormatInt(records[0].Number, 10)))
	var changes, fields []schema.Value
	encode := func(list []Field) schema.Value {
		fields = fields[:0]
		for _, f := range list {
			fields = append(fields, text(f.Column), f.Value, flag(f.Relative), text(f.Bounds.Min), text(f.Bounds.Max))
		}
		return nest(fields)
	}
	for _, r := range records {
		changes = changes[:0]
		for _, c := range r.Changes {
			changes = append(changes, nest([]schema.Value{text(c.Table), flag(c.Delete), flag(c.Upsert), encode(c.Key), encode(c.Fields), flag(c.MustExist)}))
		}
		values = append(values, nest(changes))
	}
	return nest(values).Text
}

// Decode is the inverse of Encode.
func Decode(stored string) ([]Record, error) {
	values := unnest(text(stored))
	if len(values) < 4 || changeWidths[values[0].Text] == 0 {
		return nil, errFormat
	}
	writer, errWriter := strconv.ParseInt(values[1].Text, 10, 64)
	first, errFirst := strconv.ParseInt(values[2].Text, 10, 64)
	if errWriter != nil || errFirst != nil {
		return nil, errFormat
	}
	records := make([]Record, len(values)-3)
	for i, v := range values[3:] {
		records[i] = Record{Writer: writer, Number: first + int64(i)}
		if i > 0 && v == values[2+i] { // as in a sale
			records[i].Changes = records[i-1].Changes
			continue
		}
		for _, change := range unnest(v) {
			parts := unnest(change)
			if len(parts) != changeWidths[values[0].Text] {
				return nil, errFormat
			}
			records[i].Changes = append(records[i].Changes, Change{
				Table: parts[0].Text, Delete: parts[1].Valid, Upsert: parts[2].Valid, Key: decodeFields(parts[3]), Fields: decodeFields(parts[4]),
				MustExist: len(parts) > 5 && parts[5].Valid,
			})
		}
	}
	return records, nil
}

func decodeFields(v schema.Value) (fields []Field) {
	for f := unnest(v); len(f) >= fieldWidth; f = f[fieldWidth:] {
		fields = append(fields, Field{f[0].Text, f[1], f[2].Valid, schema.Bounds{Min: f[3].Text, Max: f[4].Text}})
	}
	return fields
}
