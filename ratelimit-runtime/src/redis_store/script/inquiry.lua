-- Gives the reply of the call whose id is ARGV[1], from its record in the last key. If the call
-- has changed nothing, this gives nothing, and makes sure for ARGV[2] milliseconds that it will not.
local key, id = KEYS[#KEYS], ARGV[1]
local record = redis.call('MGET', key)[1]
if record and string.sub(record, 1, #id) == id then return string.sub(record, #id + 1) end
redis.call('PSETEX', key, ARGV[2], id)
return ''
