-- Registers a local lease and echoes it behind all earlier notices.
-- KEYS: leases. ARGV: proxy, channel, echo.
local time = now()
open_registry(KEYS[1], time)
if redis.call('ZADD', KEYS[1], time, ARGV[1]) == 1 then
  redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, time - 60000) -- proxies that are gone
end
return publish(ARGV[2], ARGV[3])
