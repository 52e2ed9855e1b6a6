-- Begins every script. The keys of one database are:
--
--   epoch    <server> <random>
--   a table  G <epoch> <generation>              or a fence
--   an entry V <generation> <shape> <times> <value>,
--            L <generation> <token> (a fill lease), or a fence
--   a fence  F, then <token> <expiry> for each writer
--   leases   the registry, a sorted set: proxies by when they last renewed a
--            local lease
--
-- Epochs and generations are random, and a missing one is replaced by a new
-- one, so losing a key can only invalidate.

local FENCE, TOKEN, EXPIRY = 70, 16, 13 -- the byte 'F'; two lengths

local function now()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Changes when the data may have gone back in time.
local function server()
  local run = redis.call('INFO', 'server'):match('run_id:(%x+)')
  local history = redis.call('INFO', 'replication'):match('master_replid:(%x+)')
  return redis.sha1hex(run .. history):sub(1, 16)
end

local function epoch_or_new(key, epoch, random)
  if not epoch then
    epoch = server() .. random
    redis.call('SET', key, epoch)
  end
  return epoch
end

local function is_fence(stored)
  return stored and stored:byte(1) == FENCE
end

local function writer(token, expiry)
  return token .. string.format('%013d', expiry)
end

-- Returns a fence's live writers other than token, the last of their expiries,
-- and whether token is live.
local function other_writers(fence, token, time)
  local others, last, mine = '', 0, false
  for i = 2, #fence, TOKEN + EXPIRY do
    local expiry = tonumber(fence:sub(i + TOKEN, i + TOKEN + EXPIRY - 1))
    if expiry > time then
      if fence:sub(i, i + TOKEN - 1) == token then
        mine = true
      else
        others, last = others .. fence:sub(i, i + TOKEN + EXPIRY - 1), math.max(last, expiry)
      end
    end
  end
  return others, last, mine
end

-- A missing registry may have listed anyone. '?' stands for them, and sends no receipt.
local function open_registry(key, time)
  if redis.call('EXISTS', key) == 0 then
    redis.call('ZADD', key, time, '?')
  end
end

-- Appends the proxies other than me that may hold a local lease.
local function add_holders(reply, key, me, time)
  open_registry(key, time)
  for _, proxy in ipairs(redis.call('ZRANGEBYSCORE', key, time - HOLDER_MEMORY, '+inf')) do
    if proxy ~= me then
      reply[#reply + 1] = proxy
    end
  end
  return reply
end

