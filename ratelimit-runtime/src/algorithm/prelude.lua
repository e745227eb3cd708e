-- One call applies many checks, in order. Each key is read once and written at most once.
-- This file, log.lua, bucket.lua and counter.lua are joined into one script.
-- Times are microseconds on Redis's clock. All numbers are whole and below 2^53.

local call, pack, read, sub = redis.call, struct.pack, struct.unpack, string.sub

local time = call('TIME')
local now = time[1] * 1e6 + time[2]

local MAX_UNITS = 2 ^ 40 - 1
-- Data that claims to be from further in the future than a clock could step back is foreign.
local HORIZON = now + 3 * 366 * 86400e6

-- By the key's number: its value (false if it is missing or not a string), a new beginning that
-- is yet to be laid over that value, and when the key ends if it must be written whole.
local values, heads, endings = call('MGET', unpack(KEYS)), {}, {}

-- The op at hand, and the usage of its counter. `look` sets `used`; the others rely on it.
local key, fixed, window, count, capacity, cost, used
