package schema

// A Mapping is one view of a table's rows, bound to the catalog.
type Mapping struct {
	Number   int    // its place in Schema.Mappings
	Pattern  string // as written: "user:{id}"
	Table    *Table
	Index    *Index    // what the placeholders cover: Table.Primary or one of Table.Unique
	Value    *Column   // the column of a string key; nil for a row key
	Columns  []*Column // what a row key exposes; just Value for a string key
	ReadOnly bool
	OnDelete OnDelete
	Expires  Expires
	// Collection is set for a key of many rows. Then Index is not unique and only
	// lists the placeholders' columns, and Table is the one whose settings it states.
	Collection *Collection

	segments []segment
}

// OnDelete says what DEL does.
type OnDelete string

// The values of on_delete.
const (
	DeleteDeny  OnDelete = "deny"
	DeleteRow   OnDelete = "row"
	DeleteClear OnDelete = "clear"
	DeleteEvict OnDelete = "evict"
)

// A Key is a client's key, matched to its mapping.
type Key struct {
	Mapping *Mapping // nil if the key is unmapped
	// ID is the key in Mapping.Index, encoded as a Row of canonical values.
	ID []byte
	// Err is set instead of ID when a part cannot be of its column's type.
	// Such a key reads as absent and is refused on write.
	Err error
}
