-- The time in microseconds on Redis's clock.
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
