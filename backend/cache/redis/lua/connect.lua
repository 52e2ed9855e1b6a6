-- Drops an epoch that another server, or an earlier life of this one, made.
-- KEYS: epoch, leases.
if not redis.call('INFO', 'replication'):find('role:master', 1, true) then
  return redis.error_reply('READONLY it is a replica')
end
local epoch = redis.call('GET', KEYS[1])
if not epoch or epoch:sub(1, 16) ~= server() then
  redis.call('DEL', KEYS[1], KEYS[2])
end
return 1
