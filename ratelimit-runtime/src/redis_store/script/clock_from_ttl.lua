-- The time in microseconds on Redis's clock, for a server that refuses TIME in scripts. The time
-- that a key has left to live tells it to the millisecond. The last key is there for that alone.
local FAR_AHEAD = '4102444800000'
redis.call('SET', KEYS[#KEYS], '', 'PXAT', FAR_AHEAD)
local now = (FAR_AHEAD - redis.call('PTTL', KEYS[#KEYS])) * 1e3
redis.call('DEL', KEYS[#KEYS])
