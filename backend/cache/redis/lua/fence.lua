-- Replaces values and fill leases by a fence, or joins one. Pins stay.
-- KEYS: epoch, leases, entries, rosters. ARGV: token, life, a random value, channel,
-- notice, proxy, '1' if the write is one that the pins stand for, and the number of rosters.
-- Returns the epoch, the rosters and the other holders of local leases, or
-- nothing if the write would overtake queued ones.
local last_entry = #KEYS - ARGV[8]
local stored = redis.call('MGET', unpack(KEYS, 3, last_entry))
for i = 1, #stored do
  if is_pin(stored[i]) and ARGV[7] ~= '1' then
    return {}
  end
end

local time = now()
local epoch = epoch_or_new(KEYS[1], redis.call('GET', KEYS[1]), ARGV[3])
local alone = 'F' .. writer(ARGV[1], CLEAN, time + ARGV[2])
for i = 1, #stored do
  if is_fence(stored[i]) then
    local others = other_writers(stored[i], ARGV[1], time)
    redis.call('SET', KEYS[i + 2], 'F' .. others .. writer(ARGV[1], SPOILED, time + ARGV[2]), 'PX', ARGV[2])
  elseif not is_pin(stored[i]) then
    redis.call('SET', KEYS[i + 2], alone, 'PX', ARGV[2])
  end
end
publish(ARGV[4], ARGV[5])
return add_holders(add_rosters({ epoch }, last_entry + 1, epoch, time), KEYS[2], ARGV[6], time)
