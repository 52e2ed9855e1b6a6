-- Leaves a token in each roster that is lost. KEYS: rosters. ARGV: token.
-- Returns their places, from 0.
local mark, lost = server(), {}
for i = 1, #KEYS do
  if not redis.call('ZSCORE', KEYS[i], mark) then
    redis.call('ZADD', KEYS[i], 0, ARGV[1])
    lost[#lost + 1] = i - 1
  end
end
return lost
