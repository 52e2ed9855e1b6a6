-- DBSIZE without the reserved keys, unless counting them would hold Redis up.
local most, reserved = 100000, 0
if redis.call('DBSIZE') <= most then
  reserved = #redis.call('SCAN', 0, 'MATCH', ARGV[1] .. '*', 'COUNT', 2 * most)[2]
end
return redis.call('DBSIZE') - reserved
