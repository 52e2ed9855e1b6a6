-- Registers a local lease and echoes it behind all earlier notices.
-- KEYS: leases. ARGV: proxy, channel, echo.
local time = now()
local last = redis.call('HMGET', KEYS[1], 'proxy', 'at')
if last[1] == ARGV[1] then
  redis.call('HSET', KEYS[1], 'at', time)
else
  -- A missing registry may have listed anyone.
  redis.call('HSET', KEYS[1], 'proxy', ARGV[1], 'at', time, 'others_at', last[2] or time)
end
return redis.call('PUBLISH', ARGV[2], ARGV[3])
