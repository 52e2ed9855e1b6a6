-- Removes values, fill leases and one writer's token. Pins and other tokens stay.
-- KEYS: epoch, entries, rosters. ARGV: token, the fence's epoch, channel, notice,
-- the number of rosters; then a value and its life for each of the first entries,
-- to store if nothing else has touched its fence.
-- Returns '1' if the fence stood throughout, and the rosters.
local time, last_entry = now(), #KEYS - ARGV[5]
local epoch = redis.call('GET', KEYS[1])
local same_epoch = epoch == ARGV[2]
local stored = redis.call('MGET', unpack(KEYS, 2, last_entry))
local doomed = {}
for i = 1, #stored do
  if not is_pin(stored[i]) then
    doomed[#doomed + 1] = KEYS[i + 1]
  end
end
if #doomed > 0 then
  -- Deleting comes first: a full Redis lets a script go on once it has written.
  redis.call('DEL', unpack(doomed))
end

local intact, fence, others, last, mine = same_epoch
for i = 1, #stored do
  if is_fence(stored[i]) then
    if stored[i] ~= fence then -- most of a batch has the same one
      fence = stored[i]
      others, last, mine = other_writers(fence, ARGV[1], time)
    end
    if others ~= '' then
      redis.call('SET', KEYS[i + 1], 'F' .. others, 'PX', last - time)
    elseif mine == CLEAN and same_epoch and ARGV[2 * i + 4] then
      redis.call('SET', KEYS[i + 1], ARGV[2 * i + 4], 'PX', ARGV[2 * i + 5])
    end
    intact = intact and mine
  else
    intact = false
  end
end
publish(ARGV[3], ARGV[4])
return add_rosters({ intact and '1' or '0' }, last_entry + 1, epoch, time)
