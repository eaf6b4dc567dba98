-- A rate's state is three numbers, and when it was first written.
--   Buckets: what is taken and not yet refilled, when the bucket was last full, and when it was last looked at.
--   Windows: this window's count, the last one's, and when this one began.
-- Rates are plain doubles, exact to 2^53: unlike totals, they never reach the books.
local FIXED, SLIDING = 1, 2
local ROUNDING = 1e-6
local YEAR_MS = 31622400000

local function open_rate(key, stored, algorithm, window_ms, limit, now)
  local taken, other, time, born = 0, 0, 0, now
  if stored and #stored == 32 then
    taken, other, time, born = struct.unpack('dddd', stored)
  end
  if algorithm == FIXED or algorithm == SLIDING then
    local start = now - now % window_ms
    if start > time then
      taken, other, time = 0, start - time == window_ms and taken or 0, start
    end
  elseif now > time then
    taken, time = taken - (now - time) * limit / window_ms, now
    if taken <= 0 then
      taken, other = 0, now
    end
  end
  return { key = key, algorithm = algorithm, window_ms = window_ms, limit = limit, taken = taken, other = other, time = time, born = math.min(born, now) }
end

local function save_rate(rate)
  local life_ms = 2 * rate.window_ms
  if rate.algorithm ~= FIXED and rate.algorithm ~= SLIDING then
    life_ms = rate.limit > 0 and math.min(math.ceil(rate.taken * rate.window_ms / rate.limit), YEAR_MS) or YEAR_MS
  end
  redis.call('SET', rate.key, struct.pack('dddd', rate.taken, rate.other, rate.time, rate.born), 'PX', string.format('%d', life_ms + 30000))
end
