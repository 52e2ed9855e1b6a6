-- Stores each value whose fill lease still stands. One from an old generation
-- does no harm: nobody reads it.
-- KEYS: entries. ARGV: the lease, then each one's value and life; a life of 0
-- gives the lease up.
local stored = redis.call('MGET', unpack(KEYS))
for i = 1, #KEYS do
  if stored[i] == ARGV[1] then
    if ARGV[2 * i + 1] == '0' then
      redis.call('DEL', KEYS[i])
    else
      redis.call('SET', KEYS[i], ARGV[2 * i], 'PX', ARGV[2 * i + 1])
    end
  end
end
return 1
