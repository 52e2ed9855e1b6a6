package draft

import (
	"regexp"
	"strings"

	"github.com/throughline/throughline/schema"
)

// These match a name whose words are in lower case, with spaces between them.
var (
	secretText = regexp.MustCompile(`password|passwd|passphrase|token\b|secrets?\b|\b(?:pwd|pw|pass|salt|tokens|credentials?|jwt|bearer|totp|iban|` +
		`(?:api|private|priv|secret|access|encryption|signing|licen[cs]e|session|auth|master|ssh|recovery|activation|reset) ?keys?|` +
		`(?:recovery|backup|reset|verification|confirmation|auth|access) ?codes?)\b`)
	secretNumber = regexp.MustCompile(`\b(?:ssn|social ?security|pin|passcode|otp|cvv|cvc|credit ?card|security ?code|` +
		`(?:card|cc|passport|bank ?account) ?(?:number|num|no))\b`)
	digest       = regexp.MustCompile(`\b(?:hash|hashed|pwhash|passhash|encrypted)\b`)
	publicDigest = regexp.MustCompile(`\b(?:content|commit|git|file|image|blob|body|geo|block|tx|transaction|url|row|query) hash\b|\bhash tags?\b`)
	// aboutSecret matches what describes a secret without giving it away.
	aboutSecret = regexp.MustCompile(`^(?:is|has|num) | (?:count|total|limit|usage|used|at|on|date|time|expires|expiry|expiration|ttl|id|type|kind|name|` +
		`label|length|version|algo|algorithm|policy|required|enabled|attempts|status|scopes?|rate|symbol|brand|last \d|last four)$`)

	wordEdge = regexp.MustCompile(`(\p{Ll})(\p{Lu})|(\p{Lu})(\p{Lu}\p{Ll}{2})|(\pL)(\pN)`)
	nonWord  = regexp.MustCompile(`[^\pL\pN]+`)
)

// looksSecret judges a column by its name and type. In a key, a mere hash is
// taken for the address of some content.
func looksSecret(c *schema.Column, inKey bool) bool {
	name := wordEdge.ReplaceAllString(c.Name, "$1$3$5 $2$4$6")
	name = strings.TrimSpace(nonWord.ReplaceAllString(strings.ToLower(name), " "))
	switch {
	case c.Kind == schema.Bool, c.Kind == schema.Time, c.Kind == schema.Float, aboutSecret.MatchString(name):
		return false
	case c.Kind == schema.Int, c.Kind == schema.Decimal:
		return secretNumber.MatchString(name) || name == "salt" || name == "password" || name == "secret"
	}
	return secretNumber.MatchString(name) || secretText.MatchString(name) || !inKey && digest.MatchString(name) && !publicDigest.MatchString(name)
}
