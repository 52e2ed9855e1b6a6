-- KEYS: epoch. ARGV: channel, notice.
redis.call('DEL', KEYS[1])
return redis.call('PUBLISH', ARGV[1], ARGV[2])
