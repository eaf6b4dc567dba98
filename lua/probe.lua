-- Fails if the server takes no writes. Its identity is a random value that lasts for a minute, so a copy of its data soon
-- has another.
--
-- KEYS[1]  the identity
-- ARGV[1]  a new one, for when there is none
-- Reply    the identity, then 1 if the server's memory is as good as full
local LIFE_MS = 60000
-- A server that evicts keys stays just under its limit.
local FULL = 0.95

redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', LIFE_MS)
-- Not every user may ask.
local info = tostring(redis.pcall('INFO', 'memory'))
local used = tonumber(string.match(info, '\nused_memory:(%d+)')) or 0
local limit = tonumber(string.match(info, '\nmaxmemory:(%d+)')) or 0
return { redis.call('GET', KEYS[1]), (limit > 0 and used >= FULL * limit) and 1 or 0 }
