package access

import (
	"bytes"
	"slices"

	"github.com/throughline/throughline/proxy/resp"
	"github.com/throughline/throughline/schema"
)

// ErrReserved refuses a name that Reserved reports.
const ErrReserved resp.Error = "ERR keys and channels that begin with " + schema.ReservedPrefix + " are the proxy's own"

// Reserved reports whether a key or a channel is the proxy's own.
func Reserved(name []byte) bool { return bytes.HasPrefix(name, []byte(schema.ReservedPrefix)) }

// RefuseReserved returns ErrReserved if one of the names is.
func RefuseReserved(names [][]byte) error {
	if slices.ContainsFunc(names, Reserved) {
		return ErrReserved
	}
	return nil
}
