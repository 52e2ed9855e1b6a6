// Package access owns who may do what: the users, each connection's login, and
// the names that are kept from every client.
package access

import (
	"sync/atomic"

	"github.com/throughline/throughline/proxy/glob"
	"github.com/throughline/throughline/schema"
)

// anyone is the user of a server that has none.
var anyone = &schema.User{Name: schema.DefaultUser}

// Users are a server's. Any goroutine may use them, once Set has been called.
type Users struct{ current atomic.Pointer[usersByName] }

// A usersByName is replaced whole, and never changed.
type usersByName map[string]*schema.User

// Set replaces the users; none lets everyone in.
func (u *Users) Set(users []schema.User) {
	byName := usersByName{}
	for _, user := range users {
		byName[user.Name] = &user
	}
	u.current.Store(&byName)
}

func (u *Users) byName() usersByName { return *u.current.Load() }

// Authenticate returns the user whom a name and a password prove, or nil.
// Without users it takes everyone, whatever they give.
func (u *Users) Authenticate(name, password string) *schema.User {
	users := u.byName()
	if len(users) == 0 {
		return anyone
	}
	return users.find([]byte(name), []byte(password))
}

// find returns nil unless the password is that user's.
func (users usersByName) find(name, password []byte) *schema.User {
	u, known := users[string(name)]
	if !known {
		u = anyone // compared all the same, so that the time taken tells no names
	}
	if !u.Password.Matches(password) || !known {
		return nil
	}
	return u
}

// MaySee reports whether a user's keys setting covers key.
func MaySee(u *schema.User, key []byte) bool { return u.Keys == nil || glob.MatchAny(u.Keys, key) }
