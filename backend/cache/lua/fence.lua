-- Replaces values and fill leases by a fence, or joins one.
-- KEYS: epoch, leases, entries. ARGV: token, life, channel, notice, proxy, a random value.
-- Returns the epoch, and 'wait' if another proxy may hold a local lease.

-- Far longer than a lease, so that a small step of the clock hides no holder.
local REMEMBERED = 100

local time = now()
local epoch = epoch_or_new(KEYS[1], redis.call('GET', KEYS[1]), ARGV[6])
local me = writer(ARGV[1], time + ARGV[2])
local alone = 'F' .. me
local stored = redis.call('MGET', unpack(KEYS, 3))
for i = 1, #stored do
  local fence = alone
  if is_fence(stored[i]) then
    fence = 'F' .. other_writers(stored[i], ARGV[1], time) .. me
  end
  redis.call('SET', KEYS[i + 2], fence, 'PX', ARGV[2])
end
redis.call('PUBLISH', ARGV[3], ARGV[4])

local last = redis.call('HMGET', KEYS[2], 'proxy', 'at', 'others_at')
if not last[1] then
  -- A missing registry may have listed anyone.
  redis.call('HSET', KEYS[2], 'proxy', '', 'at', time, 'others_at', time)
  return { epoch, 'wait' }
end
local others_at = last[1] == ARGV[5] and last[3] or last[2]
return { epoch, time - others_at < REMEMBERED and 'wait' or 'go' }
