package pglog

import (
	"context"
	"fmt"

	"github.com/throughline/throughline/backend/install"
)

// Postgres refuses UPDATE and DELETE on a published table that has no replica identity
// or, from version 18, has an unpublished generated column in it. It does not refuse
// the DDL that leads there. So tables are published one by one, partitions too, and
// only while they are fit for it.
const (
	// list is a publication that sends nothing, and so restricts no write. It names
	// the tables of all mapping files.
	list = install.Prefix + "tables"
	// publication has the fit ones among those tables and all below them.
	publication = install.Prefix + "changes"
	// guard is an event trigger that keeps this true, in the transaction of each DDL
	// statement, and its function.
	guard = install.Prefix + "guard"
)

var errNoPublications = fmt.Errorf("publications %s and %s are missing or altered; %w", list, publication, install.ErrMissing)

const (
	bothNames = `'` + list + `', '` + publication + `'`

	// Conditions on a row of pg_publication.
	sendsNothing = `NOT (pubinsert OR pubupdate OR pubdelete OR pubtruncate)`
	sendsAll     = `pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot`

	installedSQL = `SELECT count(*) = 2 FROM pg_publication
	WHERE pubname = '` + list + `' AND ` + sendsNothing + ` OR pubname = '` + publication + `' AND ` + sendsAll

	guardedSQL = `SELECT FROM pg_event_trigger, pg_publication WHERE evtname = '` + guard + `' AND evtenabled = 'A'
		AND pubname = '` + publication + `' AND pg_has_role(evtowner, pubowner, 'USAGE')`

	// withoutJIT precedes a query whose estimated cost would have it compiled for a second.
	withoutJIT = `SET LOCAL jit = off; `
)

// membersSQL begins a query. In it, member has each listed table (the root) with all
// below it, and why one is unfit. misfit has what the publication must drop or add,
// as far as this role may. to_jsonb reads the columns that old versions lack.
const membersSQL = `WITH RECURSIVE family(root, oid, link) AS (
	SELECT prrelid, prrelid, r.oid::text FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid WHERE pubname = '` + list + `'
	UNION SELECT root, inhrelid, i.xmin::text FROM family JOIN pg_inherits i ON inhparent = oid),
pub AS MATERIALIZED (
	SELECT oid, xmin::text AS version, pg_has_role(pubowner, 'USAGE') AS mine, to_jsonb(p) ->> 'pubgencols' AS generated
	FROM pg_publication p WHERE pubname = '` + publication + `'),
published AS MATERIALIZED (
	SELECT prrelid AS oid, concat(r.oid, ' ', version) AS entry, jsonb_strip_nulls(to_jsonb(r)) ?| '{prqual,prattrs}' AS filtered
	FROM pg_publication_rel r JOIN pub ON pub.oid = prpubid),
member AS MATERIALIZED (
	SELECT root, link, c.oid, relowner, relfilenode, CASE
		WHEN relkind = 'p' THEN 'parent'
		WHEN relkind <> 'r' THEN 'kind'
		WHEN relpersistence <> 'p' THEN 'unlogged'
		WHEN relreplident <> 'f' AND indkey IS NULL THEN
			CASE WHEN EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indimmediate) THEN 'default' ELSE 'full' END
		WHEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated::text NOT IN ('', coalesce(generated, ''))
			AND NOT attisdropped AND (relreplident = 'f' OR attnum = ANY(indkey))) THEN 'generated'
		WHEN relreplident = 'f' AND generated IS NOT NULL AND NOT EXISTS (` + guardedSQL + `) THEN 'unguarded'
		END AS unfit
	FROM family JOIN pg_class c USING (oid) CROSS JOIN pub
	-- An index without a constraint can be dropped CONCURRENTLY, which the guard sees too late.
	LEFT JOIN pg_index ON indrelid = c.oid AND indisvalid AND indimmediate
		AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident
			AND EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND conindid = indexrelid AND contype IN ('p', 'u')) END),
misfit(verb, oid) AS (
	SELECT 'DROP', p.oid FROM published p, pub WHERE mine AND (filtered OR p.oid NOT IN (SELECT oid FROM member WHERE unfit IS NULL))
	UNION SELECT 'ADD', m.oid FROM member m, pub
	WHERE mine AND unfit IS NULL AND pg_has_role(relowner, 'USAGE') AND m.oid NOT IN (SELECT oid FROM published))
`

// refitSQL is PL/pgSQL that drops or adds the misfits, as the variable action says.
const refitSQL = `names := (` + membersSQL + `SELECT string_agg('ONLY ' || oid::regclass, ', ' ORDER BY oid) FROM misfit WHERE verb = action);
IF names IS NOT NULL THEN
	EXECUTE format('ALTER PUBLICATION ` + publication + ` %s TABLE %s', action, names);
END IF;`

// refitStatements drop first and apart, as that is what lets writes go on.
func refitStatements() (statements []string) {
	for _, action := range []string{"DROP", "ADD"} {
		statements = append(statements, "DO $$ DECLARE action text := '"+action+"'; names text; BEGIN\n"+withoutJIT+"\n"+refitSQL+"\nEND $$")
	}
	return statements
}

func (f *Feed) refit(ctx context.Context) error {
	for _, statement := range refitStatements() {
		if _, err := f.query(ctx, "SET LOCAL lock_timeout = '1s'; "+statement); err != nil {
			return err
		}
	}
	return nil
}

// guardBody runs with its creator's rights, so it reads nothing but the system
// catalogs. Its failure does not fail the statement that set it off.
const guardBody = `
DECLARE action text; names text;
BEGIN
IF tg_tag LIKE '% PUBLICATION' OR (SELECT bool_and(schema_name IS NOT DISTINCT FROM 'pg_temp') FROM pg_event_trigger_ddl_commands()) THEN
	RETURN;
END IF;
FOREACH action IN ARRAY '{DROP,ADD}'::text[] LOOP BEGIN
` + refitSQL + `
EXCEPTION WHEN OTHERS THEN
	RAISE WARNING '` + guard + `: %', SQLERRM;
END; END LOOP;
END
`

// createGuard tries, since hosted servers let other roles than superusers create event
// triggers. A failure leaves no function behind, and none is taken over from another role.
const createGuard = `DO $guard$ BEGIN
` + dropGuard + `;
CREATE FUNCTION ` + guard + `() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER
	SET search_path = pg_catalog, pg_temp SET jit = off SET lock_timeout = '1s' AS $$` + guardBody + `$$;
CREATE EVENT TRIGGER ` + guard + ` ON ddl_command_end EXECUTE FUNCTION ` + guard + `();
ALTER EVENT TRIGGER ` + guard + ` ENABLE ALWAYS;
EXCEPTION WHEN insufficient_privilege THEN
	RAISE WARNING '` + guard + ` is not installed: %', SQLERRM;
END $guard$`

const dropGuard = `DROP FUNCTION IF EXISTS ` + guard + `() CASCADE`

func (f *Feed) checkPublications(ctx context.Context) error {
	installed, err := f.value(ctx, `SELECT (`+installedSQL+`)::text`)
	if err == nil && installed != "true" {
		return errNoPublications
	}
	return err
}
