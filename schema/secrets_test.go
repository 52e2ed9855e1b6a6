package schema

import (
	"strings"
	"testing"
)

func TestLooksSecret(t *testing.T) {
	for _, c := range []struct {
		kind        Kind
		inKey, want bool
		names       string
	}{
		{Text, false, true, `password PASSWORD password_hash passwordHash PasswordDigest encrypted_password passwd pwd user_pass pw_hash hash
			token accessToken refreshtoken reset_password_token token_hash secret client_secret secret_key secret_answer api_key APIKey apikey
			private_key session_key salt ssn SSN social_security_number card_number credit_card cc_num cvv cvv2 otp_secret recovery_codes iban pin`},
		{Text, false, false, `name email key sort_key public_key idempotency_key token_count token_type token_id password_changed_at secretary
			passenger compass content_hash commit_hash geohash hashtag card_type card_last4 credit_card_brand api_key_name shipping salty
			tokenizer session_id password_policy zip_code`},
		{Text, false, true, `stripe_key aws_key openaiKey OPENAI_KEY mailgun_key acme_key stripe_key_live stripekey gpg_key deploy_key hmac_key
			database_url DATABASE_URL databaseUrl db_uri dburl database_replica_url redis_url mongo_uri amqp_url smtp_url jdbc_url dsn sentry_dsn
			connection_string connectionString conn_str conninfo webhook_url slack_webhook slackWebhookURL hook_url presigned_url magic_link
			seed_phrase session_cookie authorization_header kubeconfig`},
		{Text, false, false, `cache_key foreign_key partition_key s3_key object_key i18n_key translation_key meta_key issue_key ssh_public_key
			stripe_publishable_key monkey keyword keywords keyboard key_name avatar_url url image_url homepage_url redirect_uri callback_url
			database database_name db_host webhook_id webhook_event connection_type cookie_consent stripe_customer_id aws_region`},
		{Int, false, true, "ssn pin card_number cvv"},
		{Int, false, false, "token_count tokens max_tokens input_tokens salt_mg failed_password_attempts pin_count hash widget_key"},
		{Bool, false, false, "secret password_reset"},
		{Time, false, false, "password_changed token_issued"},
		{Text, true, true, "token token_hash api_key ssn"},
		{Text, true, false, "hash id widget_key"},
	} {
		for name := range strings.FieldsSeq(c.names) {
			if got := (&Column{Name: name, Kind: c.kind}).LooksSecret(c.inKey); got != c.want {
				t.Errorf("%s (kind %d, in a key: %t) looks secret: %t", name, c.kind, c.inKey, got)
			}
		}
	}
}
