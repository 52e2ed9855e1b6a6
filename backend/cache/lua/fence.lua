-- Replaces values and fill leases by a fence, or joins one.
-- KEYS: epoch, leases, entries. ARGV: token, life, a random value, channel, notice, proxy.
-- Returns the epoch and the other holders of local leases.
local time = now()
local epoch = epoch_or_new(KEYS[1], redis.call('GET', KEYS[1]), ARGV[3])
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
redis.call('PUBLISH', ARGV[4], ARGV[5])
return add_holders({ epoch }, KEYS[2], ARGV[6], time)
