package install

import (
	"context"
	"fmt"
	"strconv"

	"github.com/throughline/throughline/backend/database"
)

// NeedPostgres refuses a Postgres that is older than the setting needs.
func NeedPostgres(ctx context.Context, db database.DB, oldest int, setting string) error {
	rows, err := db.Query(ctx, "SELECT current_setting('server_version_num')::int / 10000")
	if err != nil {
		return err
	}
	if major, _ := strconv.Atoi(rows[0].At(0).Text); major < oldest {
		return fmt.Errorf("`%s` needs Postgres %d or later, and the server is version %d; upgrade it, or set `changes: off`", setting, oldest, major)
	}
	return nil
}

// Grantee returns db's account on Postgres or MySQL, as GRANT spells it.
func Grantee(ctx context.Context, db database.DB) (string, error) {
	rows, err := db.Query(ctx, "SELECT current_user")
	if err != nil {
		return "", err
	}
	return dialects[db.Dialect()].grantee(rows[0].At(0).Text), nil
}
