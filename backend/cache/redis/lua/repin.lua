-- Replaces pins, unless one has changed. KEYS and ARGV begin as append.lua's.
if not unchanged() then
  return 0
end
for i = 4, #KEYS do
  redis.call('SET', KEYS[i], 'P' .. pinned_by(ARGV[2 * i - 4]) .. ' ' .. ARGV[2 * i - 3])
end
publish(ARGV[1], ARGV[2])
return 1
