package proxy

import (
	"errors"
	"fmt"
	"strings"

	"github.com/throughline/throughline/backend"
	"github.com/throughline/throughline/proxy/resp"
	"github.com/throughline/throughline/schema"
)

// A replyError is a whole error reply, code included. Clients match on Redis's
// texts, so those are kept to the letter.
type replyError string

func (e replyError) Error() string { return string(e) }

const (
	errSyntax         replyError = "ERR syntax error"
	errWrongType      replyError = "WRONGTYPE Operation against a key holding the wrong kind of value"
	errNotInteger     replyError = "ERR value is not an integer or out of range"
	errHashNotInteger replyError = "ERR hash value is not an integer"
	errOverflow       replyError = "ERR increment or decrement would overflow"
	errDecrOverflow   replyError = "ERR decrement would overflow"
	errDatabaseIndex  replyError = "ERR DB index is out of range"
	errOneDatabase    replyError = "ERR DB index is out of range: Redis is a cluster, which has database 0 only"
	errNoCluster      replyError = "ERR This instance has cluster support disabled"
	errProtoVersion   replyError = "ERR Protocol version is not an integer or out of range"
	errNoProto        replyError = "NOPROTO unsupported protocol version"
	errWrongPass      replyError = "WRONGPASS invalid username-password pair or user is disabled."
	errNoPassword     replyError = "ERR AUTH <password> called without any password configured for the default user. Are you sure your configuration is correct?" //nolint:gosec // no credential
	errClientName     replyError = "ERR Client names cannot contain spaces, newlines or special characters."
	errClientID       replyError = "ERR Invalid client ID"
	errGetKeysCommand replyError = "ERR Invalid command specified"
	errGetKeysArity   replyError = "ERR Invalid number of arguments specified for command"
	errGetKeysNone    replyError = "ERR The command has no key arguments"

	errInterrupted replyError = "TRYAGAIN the proxy is reloading its mapping file, or stopping"
	errInternal    replyError = "ERR internal error; the server's log has the cause"
)

// maxQuoted is how much of a client's text an error repeats.
const maxQuoted = 128

func (s *Server) writeError(w *resp.Writer, err error) {
	text := errorText(err)
	s.countError(text)
	w.Error(text)
}

// errorText turns err into a reply. Its code tells whether anything was written.
func errorText(err error) string {
	code := "ERR "
	if errors.Is(err, backend.ErrUnknown) {
		code = "UNKNOWN "
	} else if errors.Is(err, backend.ErrTryAgain) {
		code = "TRYAGAIN "
	} else if reply, ok := errors.AsType[replyError](err); ok {
		code, err = "", reply
	}
	return code + err.Error()
}

func errorf(format string, args ...any) error {
	return replyError("ERR " + fmt.Sprintf(format, args...))
}

func cut(text []byte) []byte { return text[:min(len(text), maxQuoted)] }

func arityError(cmd *command) error { return wrongArity(cmd.name) }

func wrongArity(name string) error {
	return errorf("wrong number of arguments for '%s' command", name)
}

func unknownCommandError(args [][]byte) error {
	var quoted []byte
	for _, arg := range args[1:] {
		if len(quoted) >= maxQuoted {
			break
		}
		quoted = fmt.Appendf(quoted, "'%s' ", arg[:min(len(arg), maxQuoted-len(quoted))])
	}
	return errorf("unknown command '%s', with args beginning with: %s", cut(args[0]), quoted)
}

func unknownSubcommandError(parent string, name []byte) error {
	return errorf("unknown subcommand '%s'. Try %s HELP.", cut(name), title(parent))
}

func unmappedError(key []byte, s *schema.Schema) error {
	return errorf("key '%s' matches no mapping; the patterns are %s", cut(key), patterns(s))
}

func patterns(s *schema.Schema) string {
	patterns := make([]string, len(s.Mappings))
	for i, m := range s.Mappings {
		patterns[i] = m.Pattern
	}
	return strings.Join(patterns, ", ")
}
