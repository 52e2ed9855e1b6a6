-- Lists a dependent for at least this long. KEYS: the roster. ARGV: name, life.
local time = now()
local listed = tonumber(redis.call('ZSCORE', KEYS[1], ARGV[1]) or 0)
redis.call('ZADD', KEYS[1], math.max(listed, time + ARGV[2]), ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[1], 1, time)
return 1
