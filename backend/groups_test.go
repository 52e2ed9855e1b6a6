package backend

import "testing"

func TestDeferredTriggerMovesTheMember(t *testing.T) {
	n := newWorld(t, tracksSQL+`;
		CREATE FUNCTION shelve() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN UPDATE tracks SET playlist = 9 WHERE id = NEW.id; RETURN NULL; END$$;
		CREATE CONSTRAINT TRIGGER shelve AFTER UPDATE OF plays ON tracks DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION shelve()`,
	).node(withTracks(setup{}))
	n.wantCached("playlist:9", "")
	n.set("plays:1", "1")
	n.want("playlist:9", "a")
}
