
-- Keeps one report for each instance in the first PLACES keys. A report starts with its instance's id.
-- With ARGV[1] this stores that report, at the first place from its own that is free or already its.
-- Without, it answers all reports after the time.
local PLACES, ID_SIZE, TTL = 256, 16, '150000'
local report, reply = ARGV[1], { string.format('%.0f', now) }

if not report then
  for _, stored in ipairs(redis.call('MGET', (table.unpack or unpack)(KEYS, 1, PLACES))) do
    if stored then reply[#reply + 1] = stored end
  end
  return reply
end

local id, first = string.sub(report, 1, ID_SIZE), string.byte(report)
local place = first
for step = 0, PLACES - 1 do
  local owner = redis.pcall('GETRANGE', KEYS[(first + step) % PLACES + 1], 0, ID_SIZE - 1)
  if owner == id or owner == '' then
    place = (first + step) % PLACES
    break
  end
end
redis.call('PSETEX', KEYS[place + 1], TTL, report)
return reply
