package postgres

import (
	"context"
	"fmt"
	"slices"

	"github.com/lib/pq"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

// A table is what statements need to know beyond a schema.Table.
type table struct {
	name          string // qualified and quoted
	oid           uint32
	partitioned   bool
	afterTriggers bool
	columns       map[string]*column
	// equals holds, by database.IndexName, each column's side of the comparison that the
	// index makes: with its collation and its operator.
	equals map[string][]string
}

const fromTables = ` FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.relkind IN ('r', 'p', 'm') `

// Tables implements schema.Catalog.
func (db *DB) Tables(ctx context.Context) (names []string, err error) {
	err = db.read(ctx, func(c conn) error {
		return c.SelectContext(ctx, &names, `SELECT CASE WHEN pg_table_is_visible(c.oid) THEN '' ELSE n.nspname || '.' END || c.relname`+
			fromTables+`AND NOT c.relispartition AND n.nspname !~ '^(pg_|information_schema$)' ORDER BY 1`)
	})
	return names, classify(err)
}

// Family is the table with its partitions, any of which may have rules of its own.
const relationSQL = `WITH found AS (SELECT c.oid, n.nspname, c.relname, c.relkind, c.relrowsecurity` + fromTables + `
	AND (c.relname::text = $1 AND pg_table_is_visible(c.oid) OR n.nspname || '.' || c.relname = $1)
	ORDER BY c.relname::text = $1 DESC LIMIT 1)
SELECT oid, nspname AS namespace, relname AS name, relkind = 'p' AS partitioned, family::text, relrowsecurity AS secured,
	EXISTS (SELECT FROM pg_trigger WHERE tgrelid = ANY(family) AND NOT tgisinternal AND tgname !~ '^throughline_')
		OR EXISTS (SELECT FROM pg_class WHERE oid = ANY(family) AND (relhasrules OR relrowsecurity OR relhassubclass AND relkind = 'r')) AS watched,
	EXISTS (SELECT FROM pg_trigger WHERE tgrelid = ANY(family) AND NOT tgisinternal AND tgname !~ '^throughline_' AND tgtype & 2 = 0) AS after,
	EXISTS (SELECT FROM pg_trigger WHERE tgrelid = ANY(family) AND NOT tgisinternal AND tgdeferrable) AS deferred,
	ARRAY(WITH RECURSIVE below(oid) AS (SELECT found.oid UNION SELECT inhrelid FROM below JOIN pg_inherits ON inhparent = below.oid),
		line(oid) AS (SELECT oid FROM below UNION SELECT inhparent FROM line JOIN pg_inherits ON inhrelid = line.oid)
		SELECT n.nspname || '.' || c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE c.oid = ANY(ARRAY(SELECT oid FROM line)) AND c.oid <> found.oid) AS relatives
FROM found, LATERAL (SELECT found.oid || ARRAY(SELECT relid::oid FROM pg_partition_tree(found.oid)) AS family) f`

type relation struct {
	OID                                   uint32
	Namespace, Name, Family               string
	Partitioned, Watched, After, Deferred bool
	Secured                               bool // by row
	Relatives                             pq.StringArray
}

// Element is the category of the type or of its elements, or X where their text
// depends on settings. Involved is set when anything but a plain index, a view
// or the column's own default refers to the column. Volatile is set when that
// default calls a function that may give a new result each time.
const attributesSQL = `SELECT a.attname AS name, format_type(a.atttypid, a.atttypmod) AS type,
	format('%s.%I', b.typnamespace::regnamespace, b.typname) AS base,
	CASE WHEN b.typnamespace = 'pg_catalog'::regnamespace THEN b.typname::text ELSE '' END AS builtin,
	b.typcategory::text AS category,
	(SELECT CASE WHEN e.typname IN ('float4', 'float8') OR e.typtype = 'd' THEN 'X' ELSE e.typcategory::text END
		FROM pg_type e WHERE e.oid = CASE b.typcategory WHEN 'A' THEN b.typelem ELSE b.oid END) AS element,
	b.oid <> a.atttypid AS domain, a.atttypmod >= 0 AS limited,
	NOT (a.attnotnull OR b.required) AS nullable, a.attgenerated <> '' AS generated,
	coalesce((SELECT collisdeterministic FROM pg_collation WHERE oid = a.attcollation), true) AS deterministic,
	a.attidentity = 'a' OR EXISTS (SELECT FROM pg_attribute m WHERE m.attrelid = ANY($2::oid[]) AND m.attname = a.attname AND (
		m.attnotnull <> a.attnotnull
		OR EXISTS (SELECT FROM pg_constraint k WHERE k.conrelid = m.attrelid AND k.contype <> 'n' AND k.conkey && ARRAY[m.attnum, 0::int2])
		OR EXISTS (SELECT FROM pg_depend d
			LEFT JOIN pg_index i ON d.classid = 'pg_class'::regclass AND i.indexrelid = d.objid
			LEFT JOIN pg_attrdef f ON d.classid = 'pg_attrdef'::regclass AND f.oid = d.objid
			WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = m.attrelid AND d.refobjsubid = m.attnum
			AND (i.indisunique OR i.indisexclusion OR i.indexprs IS NOT NULL OR i.indpred IS NOT NULL OR f.adnum <> m.attnum
				OR i.indexrelid IS NOT NULL AND b.typlen < 0 OR d.objid = m.attrelid))
		OR EXISTS (SELECT FROM pg_depend d WHERE d.classid = 'pg_class'::regclass AND d.objid = m.attrelid AND d.objsubid = m.attnum
			AND d.refobjid = m.attrelid))) AS involved,
	EXISTS (SELECT FROM regexp_matches(coalesce(
			(SELECT adbin FROM pg_attrdef WHERE adrelid = a.attrelid AND adnum = a.attnum),
			(SELECT typdefaultbin FROM pg_type WHERE oid = a.atttypid))::text, ':funcid (\d+)', 'g') called
		WHERE (SELECT provolatile FROM pg_proc WHERE oid = called[1]::oid) = 'v') AS volatile,
	coalesce(s.seqrelid, 0) AS oid, coalesce(s.seqincrement, 0) AS increment,
	coalesce(s.seqmin, 0) AS min, coalesce(s.seqmax, 0) AS max, coalesce(s.seqcache, 0) AS cache
FROM pg_attribute a
CROSS JOIN LATERAL (
	WITH RECURSIVE chain(oid, required) AS (SELECT a.atttypid, false UNION ALL
		SELECT t.typbasetype, required OR t.typnotnull FROM chain JOIN pg_type t USING (oid) WHERE t.typtype = 'd')
	SELECT t.*, required FROM chain JOIN pg_type t USING (oid) WHERE t.typtype <> 'd') b
LEFT JOIN LATERAL (SELECT * FROM pg_sequence WHERE seqrelid IN (
	SELECT d.refobjid FROM pg_attrdef f JOIN pg_depend d ON d.classid = 'pg_attrdef'::regclass AND d.objid = f.oid
		WHERE f.adrelid = a.attrelid AND f.adnum = a.attnum AND pg_get_expr(f.adbin, f.adrelid) ~ '^nextval\('
	UNION ALL SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'i'
		AND refobjid = a.attrelid AND refobjsubid = a.attnum) LIMIT 1) s ON b.typcategory = 'N'
WHERE a.attrelid = $1 AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum`

type attribute struct {
	Name, Type, Base, Builtin, Category, Element                  string
	Domain, Limited, Nullable, Generated, Deterministic, Involved bool
	Volatile                                                      bool
	sequence
}

const indexesSQL = `SELECT array_agg(a.attname ORDER BY n) AS columns,
	array_agg(CASE WHEN l.oid <> a.attcollation THEN format(' COLLATE %s.%I', l.collnamespace::regnamespace, l.collname) ELSE '' END
		|| CASE o.opcnamespace WHEN 'pg_catalog'::regnamespace THEN ' =' ELSE format(' OPERATOR(%s.=)', o.opcnamespace::regnamespace) END
		ORDER BY n) AS equals,
	array_agg(a.attname) FILTER (WHERE NOT l.collisdeterministic) AS loose
FROM pg_index i CROSS JOIN generate_series(0, i.indnkeyatts - 1) n
JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[n]
JOIN pg_opclass o ON o.oid = i.indclass[n]
LEFT JOIN pg_collation l ON l.oid = i.indcollation[n]
WHERE i.indrelid = $1 AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL
GROUP BY i.indexrelid, i.indisprimary ORDER BY i.indisprimary DESC, i.indexrelid`

type uniqueIndex struct{ Columns, Equals, Loose pq.StringArray }

// A key that touches a partition also counts for the tables above it. Arrays keep
// the plan's estimated cost low; past a threshold, JIT compiles it for a second.
const foreignKeysSQL = `SELECT DISTINCT parent, child, columns, ondelete, onupdate FROM (SELECT
	ARRAY(SELECT n.nspname || '.' || c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE c.oid = ANY(k.confrelid || ARRAY(SELECT pg_partition_ancestors(k.confrelid)::oid))) AS parents,
	ARRAY(SELECT n.nspname || '.' || c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE c.oid = ANY(k.conrelid || ARRAY(SELECT pg_partition_ancestors(k.conrelid)::oid))) AS children,
	ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = k.confrelid AND attnum = ANY(k.confkey) ORDER BY attnum) AS columns,
	k.confdeltype NOT IN ('a', 'r') AS ondelete, k.confupdtype NOT IN ('a', 'r') AS onupdate
FROM pg_constraint k WHERE k.contype = 'f' AND NOT (k.confdeltype IN ('a', 'r') AND k.confupdtype IN ('a', 'r')) OFFSET 0) k,
unnest(parents) parent, unnest(children) child ORDER BY 1, 2`

type foreignKey struct {
	Parent, Child      string
	Columns            pq.StringArray
	OnDelete, OnUpdate bool
}

// Describe implements schema.Catalog.
func (db *DB) Describe(ctx context.Context, name string) (*schema.Table, error) {
	var (
		relations  []relation
		attributes []attribute
		indexes    []uniqueIndex
		keys       []foreignKey
		viewer     string
	)
	err := db.read(ctx, func(c conn) (err error) {
		if err := c.SelectContext(ctx, &relations, relationSQL, name); err != nil || len(relations) == 0 {
			return err
		}
		if err := c.SelectContext(ctx, &attributes, attributesSQL, relations[0].OID, relations[0].Family); err != nil {
			return err
		}
		if err := c.SelectContext(ctx, &indexes, indexesSQL, relations[0].OID); err != nil {
			return err
		}
		if relations[0].Secured {
			if viewer, err = db.viewer(ctx, c, relations[0].OID); err != nil {
				return err
			}
		}
		return c.SelectContext(ctx, &keys, foreignKeysSQL)
	})
	if err != nil || len(relations) == 0 {
		return nil, classify(err)
	}
	described, t := assemble(relations[0], attributes, indexes)
	all := make([]database.ForeignKey, len(keys))
	for i, k := range keys {
		all[i] = database.ForeignKey{Parent: k.Parent, Child: k.Child, Columns: k.Columns, OnDelete: k.OnDelete, OnUpdate: k.OnUpdate}
	}
	described.Cascades = database.Cascades(described.ID(), all)
	described.Viewer = viewer
	described.Native = t
	return described, nil
}

func assemble(r relation, attributes []attribute, indexes []uniqueIndex) (*schema.Table, *table) {
	described := &schema.Table{Namespace: r.Namespace, Name: r.Name, Triggers: r.Watched, Deferred: r.Deferred, Relatives: r.Relatives}
	t := &table{
		name: database.Quote(r.Namespace) + "." + database.Quote(r.Name),
		oid:  r.OID, partitioned: r.Partitioned, afterTriggers: r.After,
		columns: map[string]*column{}, equals: map[string][]string{},
	}
	refs, byName := map[string]string{}, map[string]*schema.Column{}
	for i, a := range attributes {
		b := typeOf(a)
		refs[a.Name] = "t." + database.Quote(a.Name)
		if a.Domain {
			refs[a.Name] += "::" + a.Base
		}
		t.columns[a.Name] = &column{base: a.Base, output: fmt.Sprintf(b.output, refs[a.Name]), decode: b.decode, maxBytes: b.maxBytes}
		if a.OID != 0 {
			t.columns[a.Name].sequence = &a.sequence
		}
		byName[a.Name] = &schema.Column{
			Name: a.Name, Pos: i, Kind: b.kind, Type: a.Type, Bits: b.bits, Nullable: a.Nullable, Generated: a.Generated,
			Automatic: a.OID != 0 || a.Volatile, Sequenced: a.OID != 0,
			Exact: b.exact && a.Deterministic,
			Plain: b.exact && !r.Watched && !a.Involved && !a.Domain && !a.Limited && !a.Generated,
		}
		described.Columns = append(described.Columns, byName[a.Name])
	}
	for _, x := range indexes {
		for _, name := range x.Loose {
			byName[name].Exact = false
		}
		index := database.AddIndex(described, x.Columns)
		if index == nil {
			continue
		}
		for _, c := range index.Columns {
			t.equals[database.IndexName(index)] = append(t.equals[database.IndexName(index)], refs[c.Name]+x.Equals[slices.Index(x.Columns, c.Name)])
		}
	}
	return described, t
}
