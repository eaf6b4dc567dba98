-- Goes through a batch of requests in order, each all or nothing, and takes the rates of those that fit. A request fits
-- a counter whose level is at most the check's max level, which the caller has worked out.
-- Copies of totals are only read: a request's amount counts against the rest of this batch, and Postgres guards the commit.
-- What is taken from rates is pending until publish.lua is told that the batch has ended, since it may be given back.
--
-- KEYS[1]  the caller's last token and reply, so that a call sent twice counts once
-- KEYS[2]  the hash of copies
-- KEYS[3]  the hash of pending amounts: for each lane, when they lapse and what was taken from each rate
-- KEYS[4…] the rates' keys, in order
-- ARGV[1]  the token, which rises with each call
-- ARGV[2]  the time in ms
-- ARGV[3]  doubles, three a counter: -(number of totals that it sums), 0, 0, or a rate's algorithm, window in ms and limit
-- ARGV[4]  doubles, for each request: 1 if it may take, its number of checks, then six numbers a check:
--          counter, mode, and then max level and amount, each as two limbs
-- ARGV[5]  a list of the totals, in order
-- ARGV[6]  the caller's lane, which has one batch at a time
-- Reply    for each request: level, wait in ms and pending amount for each rate check, then 1 if it fits
local BINDING, SHADOW = 1, 2
-- What a dead node took stops being pending after this long.
local PENDING_MS = 3000
local LIMB, MAX_REPLY = 1e15, 9e18

local token, now = tonumber(ARGV[1]), tonumber(ARGV[2])
local stored = call_on(KEYS, 'MGET')
if stored[1] then
  local last = struct.unpack('d', stored[1])
  if last == token then
    return cmsgpack.unpack(string.sub(stored[1], 9))
  elseif last > token then
    return redis.error_reply('a later call has overtaken this one')
  end
end

local function add(total, high, low)
  low = total.low + low
  if low >= LIMB then
    high, low = high + 1, low - LIMB
  end
  total.high, total.low = total.high + high, low
end

local function rate_level(rate)
  local level = rate.taken
  if rate.algorithm == SLIDING then
    level = level + rate.other * (rate.window_ms - math.max(0, now - rate.time)) / rate.window_ms
  end
  return math.ceil(level - ROUNDING)
end

-- How long until the level has fallen to `max_level`.
local function rate_wait(rate, max_level)
  local window_ms, taken = rate.window_ms, rate.taken
  local at
  if rate.algorithm == FIXED then
    at = window_ms
  elseif rate.algorithm ~= SLIDING then
    at = (taken - max_level) * window_ms / rate.limit
  elseif taken <= max_level then
    at = window_ms - (max_level - taken) * window_ms / rate.other
  else
    at = 2 * window_ms - max_level * window_ms / taken
  end
  return math.max(1, math.min(math.ceil(rate.time - now + at - ROUNDING), 100 * YEAR_MS))
end

local function server_ms()
  local time = redis.call('TIME')
  return time[1] * 1000 + time[2] / 1000
end

-- What other batches have pending, by the rate's key. Only a refusal needs it.
local elsewhere
local function pending_elsewhere(key)
  if not elsewhere then
    elsewhere = {}
    local lanes, at_ms = redis.call('HGETALL', KEYS[3]), server_ms()
    for index = 1, #lanes, 2 do
      local lapses_ms, amounts = cmsgpack.unpack(lanes[index + 1])
      if lapses_ms < at_ms or lanes[index] == ARGV[6] then
        redis.call('HDEL', KEYS[3], lanes[index])
      else
        for rate_key, amount in pairs(amounts) do
          elsewhere[rate_key] = (elsewhere[rate_key] or 0) + amount
        end
      end
    end
  end
  return elsewhere[key] or 0
end

local copies = call_on(split(ARGV[5]), 'HMGET', KEYS[2])
local read, counters, key, copy = struct.unpack, {}, 4, 1
for at = 1, #ARGV[3], 24 do
  local kind, window_ms, limit = read('<ddd', ARGV[3], at)
  local counter
  if kind < 0 then
    counter = { high = 0, low = 0 }
    for each = copy, copy - kind - 1 do
      local digits = copies[each] and string.match(copies[each], '^%d+ (%d+)$')
      if digits and #digits > 15 then
        add(counter, tonumber(string.sub(digits, 1, -16)), tonumber(string.sub(digits, -15)))
      elseif digits then
        add(counter, 0, tonumber(digits))
      end
    end
    copy = copy - kind
  else
    counter = open_rate(KEYS[key], stored[key], kind, window_ms, limit, now)
    key = key + 1
  end
  counters[#counters + 1] = counter
end

local reply, replied, pending = {}, 0, {}
local taken_from, highs, lows = {}, {}, {}
local input, at = ARGV[4], 1
while at < #input do
  local may_take, checks
  may_take, checks, at = read('<dd', input, at)
  local fits = true
  for check = 1, checks do
    local number, mode, max_high, max_low, high, low
    number, mode, max_high, max_low, high, low, at = read('<dddddd', input, at)
    local counter = counters[number]
    if counter.key then
      local level, max_level = rate_level(counter), max_high * LIMB + max_low
      local wait_ms, may_return = 0, 0
      if level > max_level and mode == BINDING then
        wait_ms, fits = rate_wait(counter, max_level), false
        may_return = math.min(level, (pending[counter.key] or 0) + pending_elsewhere(counter.key), MAX_REPLY)
      elseif level > max_level and mode == SHADOW then
        high, low = 0, 0
      end
      reply[replied + 1], reply[replied + 2], reply[replied + 3] = math.min(level, MAX_REPLY), wait_ms, may_return
      replied = replied + 3
    elseif mode == BINDING and (counter.high > max_high or (counter.high == max_high and counter.low > max_low)) then
      fits = false
    end
    taken_from[check], highs[check], lows[check] = counter, high, low
  end
  if fits and may_take == 1 then
    for check = 1, checks do
      local counter = taken_from[check]
      if counter.key then
        local amount = highs[check] * LIMB + lows[check]
        counter.taken, pending[counter.key] = counter.taken + amount, (pending[counter.key] or 0) + amount
      else
        add(counter, highs[check], lows[check])
      end
    end
  end
  replied = replied + 1
  reply[replied] = fits and 1 or 0
end

if next(pending) then
  for _, counter in ipairs(counters) do
    if pending[counter.key] then
      save_rate(counter)
    end
  end
  redis.call('HSET', KEYS[3], ARGV[6], cmsgpack.pack(server_ms() + PENDING_MS, pending))
  redis.call('PEXPIRE', KEYS[3], PENDING_MS)
  redis.call('SET', KEYS[1], struct.pack('d', token) .. cmsgpack.pack(reply), 'PX', 60000)
end
return reply
