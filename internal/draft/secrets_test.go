package draft

import (
	"strings"
	"testing"

	"github.com/throughline/throughline/schema"
)

func TestLooksSecret(t *testing.T) {
	for _, c := range []struct {
		kind        schema.Kind
		inKey, want bool
		names       string
	}{
		{schema.Text, false, true, `password PASSWORD password_hash passwordHash PasswordDigest encrypted_password passwd pwd user_pass pw_hash hash
			token accessToken refreshtoken reset_password_token token_hash secret client_secret secret_key secret_answer api_key APIKey apikey
			private_key session_key salt ssn SSN social_security_number card_number credit_card cc_num cvv cvv2 otp_secret recovery_codes iban pin`},
		{schema.Text, false, false, `name email key sort_key public_key idempotency_key token_count token_type token_id password_changed_at secretary
			passenger compass content_hash commit_hash geohash hashtag card_type card_last4 credit_card_brand api_key_name shipping salty
			tokenizer session_id password_policy zip_code`},
		{schema.Int, false, true, "ssn pin card_number cvv"},
		{schema.Int, false, false, "token_count tokens max_tokens input_tokens salt_mg failed_password_attempts pin_count hash"},
		{schema.Bool, false, false, "secret password_reset"},
		{schema.Time, false, false, "password_changed token_issued"},
		{schema.Text, true, true, "token token_hash api_key ssn"},
		{schema.Text, true, false, "hash id"},
	} {
		for name := range strings.FieldsSeq(c.names) {
			if got := looksSecret(&schema.Column{Name: name, Kind: c.kind}, c.inKey); got != c.want {
				t.Errorf("%s (kind %d, in a key: %t) looks secret: %t", name, c.kind, c.inKey, got)
			}
		}
	}
}
