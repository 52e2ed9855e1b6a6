-- Drops an epoch that another server, or an earlier life of this one, made.
-- KEYS: epoch, leases.
local epoch = redis.call('GET', KEYS[1])
if not epoch or epoch:sub(1, 16) ~= server() then
  redis.call('DEL', KEYS[1], KEYS[2])
end
return 1
