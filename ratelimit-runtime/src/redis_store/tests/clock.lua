-- Goes before the script. Time is what the test says, also for the expiry of keys, so a TTL that
-- is too short loses state here just as it would on Redis's own clock.
local server = redis
local clock = tonumber(server.call('GET', 'clock'))
local redis = {}

function redis.call(command, ...)
  local arguments = { ... }
  if command == 'TIME' then
    return { (clock - clock % 1e6) / 1e6, clock % 1e6 }
  elseif command == 'PSETEX' then
    assert(string.match(arguments[2], '^[1-9]%d*$'), 'a TTL is a positive whole number')
    server.call('HSET', 'expiries', arguments[1], string.format('%d', clock + (arguments[2] - 1) * 1000))
    return server.call('PSETEX', arguments[1], 600000, arguments[3])
  elseif command == 'MGET' then
    local values = server.call('MGET', ...)
    for index, name in ipairs(arguments) do
      if (tonumber(server.call('HGET', 'expiries', name)) or math.huge) <= clock then values[index] = false end
    end
    return values
  end
  return server.call(command, ...)
end

redis.pcall = redis.call

