-- Tries every command that the other scripts use on one key. Answers whether this Lua can pack
-- the limiter's values, and whether it may ask for the time.
local key = KEYS[1]
redis.call('SET', key, '', 'PX', 1000)
redis.call('PSETEX', key, 1000, 'ab')
redis.call('SETRANGE', key, 0, 'c')
redis.call('GETRANGE', key, 0, 1)
redis.call('MGET', key)
redis.call('PTTL', key)
redis.call('DEL', key)

local packs, is_whole = pcall(function()
  local packed = struct.pack('<I7I5dc2', 2 ^ 52 + 1, 2 ^ 40 - 1, 2 ^ 52 + 3, 'ab')
  local time, units, double = struct.unpack('<I7I5dc2', packed)
  return #packed == 22 and time == 2 ^ 52 + 1 and units == 2 ^ 40 - 1 and double == 2 ^ 52 + 3
end)
local asks, time = pcall(redis.pcall, 'TIME')

return { packs and is_whole and 1 or 0, asks and type(time) == 'table' and time[2] and 1 or 0 }
