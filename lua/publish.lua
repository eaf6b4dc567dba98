-- Brings Redis up to date after a batch: copies totals from Postgres, corrects rates, and ends what was pending.
--
-- KEYS[1]  the caller's last token, so that a call sent twice counts once
-- KEYS[2]  the high-water mark: the highest epoch and position seen, by which a restored database is noticed
-- KEYS[3]  the hash of copies
-- KEYS[4]  the hash of pending amounts
-- KEYS[5…] the rates' keys
-- ARGV[1]  the token, which rises with each call
-- ARGV[2]  the time in ms
-- ARGV[3]  the epoch
-- ARGV[4]  the position at which the totals were read
-- ARGV[5]  1 to overwrite a copy from a later position too, because it has proved wrong
-- ARGV[6]  a list, for each total: its counter, then the position, a space, and its level
-- ARGV[7]  JSON, for each rate: algorithm, window in ms, limit, then pairs of when it was taken and the change
-- ARGV[8]  the lane whose batch has ended, or nothing

-- A missing copy costs at most one retry, so all are dropped every few minutes, or sooner if they are many. Under load
-- that is done here, in the background, before Redis would stop to do it.
local COPIES_LIFE_MS, LAST_MS, MAX_COPIES = 300000, 10000, 100000

local token, now, epoch, position = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local last_token, seen = unpack(redis.call('MGET', KEYS[1], KEYS[2]))

local seen_epoch, seen_position = string.match(seen or '', '^(%d+) (%d+)$')
seen_epoch, seen_position = tonumber(seen_epoch) or 0, tonumber(seen_position) or 0
if position > 0 and (epoch > seen_epoch or (epoch == seen_epoch and position > seen_position)) then
  redis.call('SET', KEYS[2], ARGV[3] .. ' ' .. ARGV[4])
end

if ARGV[8] ~= '' then
  redis.call('HDEL', KEYS[4], ARGV[8])
end

local function not_overtaken(levels)
  local counters, kept = {}, {}
  for index = 1, #levels / 2 do
    counters[index] = levels[2 * index - 1]
  end
  for index, copy in ipairs(call_on(counters, 'HMGET', KEYS[3])) do
    if not copy or (tonumber(string.match(copy, '^%d+')) or 0) <= position then
      kept[#kept + 1], kept[#kept + 2] = counters[index], levels[2 * index]
    end
  end
  return kept
end

if ARGV[6] ~= '' then
  local afresh = redis.call('PTTL', KEYS[3]) < LAST_MS or redis.call('HLEN', KEYS[3]) > MAX_COPIES
  if afresh then
    redis.call('UNLINK', KEYS[3])
  end
  -- No copy can be from a later position than the highest seen, so usually none need be read.
  local levels = split(ARGV[6])
  local overwrite = ARGV[5] == '1' or (epoch == seen_epoch and position > seen_position)
  call_on(overwrite and levels or not_overtaken(levels), 'HSET', KEYS[3])
  if afresh then
    redis.call('PEXPIRE', KEYS[3], COPIES_LIFE_MS)
  end
end

-- A change goes to the window that it was taken from. What a bucket has refilled since is not given back again,
-- nor what was held before the rate began to count.
local function correct(rate, taken_at, change)
  local field = 'taken'
  if rate.algorithm == FIXED or rate.algorithm == SLIDING then
    if taken_at < rate.time - rate.window_ms or (change < 0 and taken_at < rate.born) then
      return
    end
    field = taken_at < rate.time and 'other' or field
  elseif change < 0 and (taken_at < rate.other or taken_at <= now - rate.window_ms) then
    return
  end
  rate[field], rate.changed = math.max(0, rate[field] + change), true
end

local rates = cjson.decode(ARGV[7])
if #rates > 0 and token > (tonumber(last_token) or 0) then
  for index, spec in ipairs(rates) do
    local key = KEYS[4 + index]
    local rate = open_rate(key, redis.call('GET', key), spec[1], spec[2], spec[3], now)
    for at = 4, #spec, 2 do
      correct(rate, spec[at], spec[at + 1])
    end
    if rate.changed then
      save_rate(rate)
    end
  end
  redis.call('SET', KEYS[1], ARGV[1], 'PX', 60000)
end
return 1
