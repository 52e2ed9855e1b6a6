-- Claims reloads. KEYS: the claims. ARGV: life. Returns 1 for each that was free.
local mine = {}
for i = 1, #KEYS do
  mine[i] = redis.call('SET', KEYS[i], '', 'NX', 'PX', ARGV[1]) and 1 or 0
end
return mine
