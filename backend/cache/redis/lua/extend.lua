-- Gives a token that is still live a new life. It never recreates one: the gap
-- would be forgotten.
-- KEYS: entries. ARGV: token, life.
local time = now()
local stored = redis.call('MGET', unpack(KEYS))
for i = 1, #KEYS do
  if is_fence(stored[i]) then
    local others, _, mine = other_writers(stored[i], ARGV[1], time)
    if mine then
      redis.call('SET', KEYS[i], 'F' .. others .. writer(ARGV[1], SPOILED, time + ARGV[2]), 'PX', ARGV[2])
    end
  end
end
return 1
