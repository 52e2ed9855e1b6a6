-- Takes a claim that is free, or sets the life of the caller's own.
-- KEYS: the claim. ARGV: token, life.
local holder = redis.call('GET', KEYS[1])
if holder and holder ~= ARGV[1] then
  return 0
end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return 1
