-- RANDOMKEY without the reserved keys. Where those are nearly all, it looks
-- for another among the first 100,000.
local prefix = ARGV[1]
for _ = 1, 100 do
  local key = redis.call('RANDOMKEY')
  if not key or key:sub(1, #prefix) ~= prefix then return key end
end
for _, key in ipairs(redis.call('SCAN', 0, 'COUNT', 100000)[2]) do
  if key:sub(1, #prefix) ~= prefix then return key end
end
return false
