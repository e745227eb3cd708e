
-- Answers the time, and each of the two documents unless it has the revision in ARGV[1] or ARGV[2].
-- If both have, ARGV[4] and ARGV[5] replace them first, unless it is later than ARGV[3].
local documents = {}
for number = 1, 2 do
  local revision = redis.pcall('GETRANGE', KEYS[number], 0, 31)
  if type(revision) ~= 'string' then revision = '' end
  documents[number] = false
  if revision ~= ARGV[number] then
    documents[number] = revision ~= '' and redis.call('GETRANGE', KEYS[number], 0, -1) or ''
  end
end

if ARGV[4] and not documents[1] and not documents[2] and now <= tonumber(ARGV[3]) then
  documents = { ARGV[4], ARGV[5] }
  redis.call('SET', KEYS[1], documents[1])
  redis.call('SET', KEYS[2], documents[2])
end

return { string.format('%.0f', now), documents[1], documents[2] }
