-- KEYS: epoch. ARGV: channel, notice.
redis.call('DEL', KEYS[1])
return publish(ARGV[1], ARGV[2])
