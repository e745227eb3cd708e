-- ARGV has three items for each page of the list of bans in KEYS: a revision, a replacement and its TTL.
-- A page with that revision is replaced, and any other is answered after the time.
-- A revision that no page can have only reads.
local reply = { string.format('%.0f', now) }
for number = 1, #ARGV / 3 do
  local key, known, replacement, ttl = KEYS[number], ARGV[3 * number - 2], ARGV[3 * number - 1], ARGV[3 * number]
  local revision = redis.pcall('GETRANGE', key, 0, 31)
  if type(revision) ~= 'string' then revision = '' end
  if revision == known then
    redis.call('PSETEX', key, ttl, replacement)
    reply[number + 1] = false
  else
    reply[number + 1] = revision ~= '' and redis.call('GETRANGE', key, 0, -1) or ''
  end
end
return reply
