-- Removes values, fill leases and one writer's token, and leaves the others'.
-- KEYS: epoch, entries. ARGV: token, the fence's epoch, channel, notice.
-- Returns 1 if the fence stood throughout.
local time = now()
local intact = redis.call('GET', KEYS[1]) == ARGV[2]
local stored = redis.call('MGET', unpack(KEYS, 2))
-- Deleting comes first: a full Redis lets a script go on once it has written.
redis.call('DEL', unpack(KEYS, 2))

local fence, others, last, mine
for i = 1, #stored do
  if is_fence(stored[i]) then
    if stored[i] ~= fence then -- most of a batch has the same one
      fence = stored[i]
      others, last, mine = other_writers(fence, ARGV[1], time)
    end
    if others ~= '' then
      redis.call('SET', KEYS[i + 1], 'F' .. others, 'PX', last - time)
    end
    intact = intact and mine
  else
    intact = false
  end
end
redis.call('PUBLISH', ARGV[3], ARGV[4])
return intact and 1 or 0
