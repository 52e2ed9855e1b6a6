-- Deletes every key of the home database but the reserved ones. With "all" it
-- also flushes the other databases. After so many pages it returns the cursor
-- to go on from; when it is done, OK.
local prefix, home, scope, cursor, pages = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4], tonumber(ARGV[5])
if scope == 'all' and cursor == '0' then
  local db = 0
  while not redis.pcall('SELECT', db).err do
    if db ~= home then redis.call('FLUSHDB', 'ASYNC') end
    db = db + 1
  end
end
redis.call('SELECT', home)
repeat
  local page = redis.call('SCAN', cursor, 'COUNT', 1000)
  for _, key in ipairs(page[2]) do
    if key:sub(1, #prefix) ~= prefix then redis.call('UNLINK', key) end
  end
  cursor, pages = page[1], pages - 1
  if cursor == '0' then return redis.status_reply('OK') end
until pages == 0
return cursor
