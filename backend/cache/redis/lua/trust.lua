-- Marks the rosters that still have the token as whole. KEYS: rosters. ARGV: token.
local mark = server()
for i = 1, #KEYS do
  if redis.call('ZREM', KEYS[i], ARGV[1]) == 1 then
    redis.call('ZREMRANGEBYSCORE', KEYS[i], 0, 0)
    redis.call('ZREMRANGEBYSCORE', KEYS[i], '+inf', '+inf')
    redis.call('ZADD', KEYS[i], '+inf', mark)
  end
end
return 1
