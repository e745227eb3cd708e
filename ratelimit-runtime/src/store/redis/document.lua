-- Answers the time, and the document unless its revision is ARGV[1].
-- If there is an ARGV[2] and the revision is ARGV[1], that replaces the document first.
local revision = redis.pcall('GETRANGE', KEYS[1], 0, 31)
if type(revision) ~= 'string' then revision = '' end

local document = false
if revision ~= ARGV[1] then
  document = revision ~= '' and redis.call('GETRANGE', KEYS[1], 0, -1) or ''
elseif ARGV[2] then
  document = ARGV[2]
  redis.call('SET', KEYS[1], document)
end

local time = redis.call('TIME')
return { time[1], time[2], document }
