package backend

import (
	"crypto/sha256"

	"github.com/throughline/throughline/backend/cache"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

// A naming gives the names of an index's cache entries. They follow from the
// catalog alone, so all proxies agree on them. There are three kinds:
//
//   - A row, named by its primary key as the database returns it.
//   - An alias, named by any other key: of another index, or a spelling that
//     only the database can judge. It points at a row and is checked against it
//     on each read, so it may be outdated without harm. An alias that points
//     nowhere cannot be checked, and is fenced by the write that adds its key.
//   - A version, for an inexact index, where that write cannot know all the
//     spellings of its key. It fences the version, a random value, instead, and
//     an absence holds only under the version that was read before it.
type naming struct {
	*schema.Index
	exact  bool
	direct bool // a client's key names the row's entry

	rowPrefix, aliasPrefix, versionName string
}

func newNaming(x *schema.Index) naming {
	prefix, columns := cache.Prefix(x.Table.ID()), database.IndexName(x)
	return naming{
		Index: x, exact: x.Exact(), direct: x.Exact() && x == x.Table.Primary,
		rowPrefix: rowName(x.Table.ID(), ""), aliasPrefix: prefix + "a" + columns + "\x00", versionName: prefix + "v" + columns,
	}
}

func rowName(table string, primary schema.Row) string {
	return cache.RowPrefix(table) + string(primary)
}

func (x *naming) rowName(primary schema.Row) string { return x.rowPrefix + string(primary) }

// appendName appends the name of the entry that a client's key leads to first.
func (x *naming) appendName(dst, key []byte) []byte {
	if x.direct {
		return append(append(dst, x.rowPrefix...), key...)
	}
	// Hashed, as writers also fence the keys of columns that no mapping exposes.
	return appendHashed(dst, x.aliasPrefix, key)
}

// appendHashed appends a name that does not give the key away.
func appendHashed(dst []byte, prefix string, key []byte) []byte {
	sum := sha256.Sum256(key)
	return append(append(dst, prefix...), sum[:20]...)
}

func (x *naming) name(key schema.Row) string {
	return string(x.appendName(make([]byte, 0, nameSize), []byte(key)))
}

// nameSize is room for most names, on the stack.
const nameSize = 128
