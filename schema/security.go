package schema

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// DefaultUser is whom AUTH means when it is given only a password.
const DefaultUser = "default"

// maxCredential keeps a name or a password within what a connection may send
// before it has authenticated.
const maxCredential = 4 << 10

// A User is someone who may connect.
type User struct {
	Name     string
	Password Password
	ReadOnly bool
	Keys     []string // Redis globs; nil for all keys
}

// A Password is kept as a digest, which cannot be printed by mistake and takes
// the same time to compare whatever its length.
type Password [sha256.Size]byte

// NewPassword returns the Password that text matches.
func NewPassword(text string) Password { return sha256.Sum256([]byte(text)) }

// Matches compares in constant time.
func (p Password) Matches(text []byte) bool {
	given := sha256.Sum256(text)
	return subtle.ConstantTimeCompare(p[:], given[:]) == 1
}

// TLS names the PEM files that clients are served with. Cert is empty without TLS.
type TLS struct {
	Cert, Key string
	ClientCA  string // if set, clients need a certificate that it signed
}

var userSettings = []setting[User]{
	{name: "name", read: scalar(parseUserName, func(u *User, v string) { u.Name = v })},
	{name: "password", read: scalar(parsePassword, func(u *User, v Password) { u.Password = v }), required: `"${APP_PASSWORD}"`, secret: true},
	{name: "read_only", read: scalar(parseBool, func(u *User, v bool) { u.ReadOnly = v })},
	{name: "keys", read: readKeys},
}

func readUsers(r *report, n *yaml.Node, c *Config) error {
	if n.Kind != yaml.SequenceNode || len(n.Content) == 0 {
		return errors.New("must be a list of at least one user; begin each with a dash: - name: app")
	}
	seen := lines{}
	for _, item := range n.Content {
		u := User{Name: DefaultUser}
		if readSettings(r, item, userSettings, &u, Overrides{}) == nil {
			continue
		}
		if line := seen[u.Name]; line != 0 {
			r.add(item.Line, "user %q is already on line %d; give each user its own name", u.Name, line)
		}
		seen[u.Name] = item.Line
		c.Users = append(c.Users, u)
	}
	return nil
}

func parseUserName(text string) (string, error) {
	if len(text) > maxCredential || strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' }) {
		return "", fmt.Errorf("must be one word of at most %d bytes", maxCredential)
	}
	return text, nil
}

func parsePassword(text string) (Password, error) {
	if len(text) > maxCredential {
		return Password{}, fmt.Errorf("is longer than %d bytes; shorten it", maxCredential)
	}
	return NewPassword(text), nil
}

func readKeys(r *report, n *yaml.Node, u *User) error {
	if n.Kind != yaml.SequenceNode || len(n.Content) == 0 {
		return errors.New(`must be a list of globs such as ["user:*", "cart:*"]; leave it out to allow all keys`)
	}
	for _, item := range n.Content {
		glob, err := parseNode(resolve(item), verbatim)
		if err != nil {
			r.add(item.Line, "keys: %v", err)
		}
		u.Keys = append(u.Keys, glob)
	}
	if slices.Contains(u.Keys, "*") {
		u.Keys = nil
	}
	return nil
}

var tlsSettings = []setting[TLS]{
	{name: "cert", read: scalar(verbatim, func(t *TLS, v string) { t.Cert = v }), required: "server.crt"},
	{name: "key", read: scalar(verbatim, func(t *TLS, v string) { t.Key = v }), required: "server.key"},
	{name: "client_ca", read: scalar(verbatim, func(t *TLS, v string) { t.ClientCA = v })},
}

func readTLS(r *report, n *yaml.Node, c *Config) error {
	readSettings(r, n, tlsSettings, &c.TLS, Overrides{})
	for _, path := range []*string{&c.TLS.Cert, &c.TLS.Key, &c.TLS.ClientCA} {
		if strings.Contains(*path, "-----BEGIN") { // an error about the path would quote the key
			return errors.New("takes the paths of PEM files, not their content")
		}
		if *path != "" && !filepath.IsAbs(*path) {
			*path = filepath.Join(filepath.Dir(c.filename), *path)
		}
	}
	return nil
}
