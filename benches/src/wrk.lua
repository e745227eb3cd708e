-- 10,000 clients in turn. The last line of output is the rate, p99 in ms, and the failures.
local requests, turn = {}, 0

function init()
  for client = 0, 9999 do
    local address = string.format('10.0.%d.%d', client / 256, client % 256)
    requests[client] = wrk.format(nil, nil, { ['X-Forwarded-For'] = address })
  end
end

function request()
  turn = turn + 1
  return requests[turn % 10000]
end

function done(summary, latency)
  local errors = summary.errors
  local failures = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(string.format('%f %f %d', summary.requests / summary.duration * 1e6, latency:percentile(99) / 1000, failures))
end
