
-- Runs the steps that wire.rs packs. It reads each key once and writes it at most once. Times are
-- microseconds, and all numbers are whole and below 2^53. A stored time more than 1e14 ahead is
-- foreign data, since no clock steps back three years.
--
--   ARGV[1]  the call's id, the time after which to ignore it, and the number of its record's key;
--            then for each run of steps that differ in their keys alone: its length, flags and op.
--            If its period can vary, the declared window, when it lapses and the next four ends (or 0) follow.
--            If its bans grow, their number and lengths follow. If it has thresholds, the included count
--            and then the percentages follow, as bytes up to a zero
--   ARGV[2]  the record's TTL in milliseconds
--   ARGV[3]  a byte for each step, the number of its key; absent if step n has key n
--   ARGV[4]  a byte for each counter, the number of its second key; absent if none needs one
--   ARGV[5]  the same for its third key, which has its prefetches or the thresholds that were told
--
-- The reply is doubles. The first is the time, and is all that a late call gets. Each step but a
-- mere test adds what is used and the time until some of it returns. Before those come -1 minus
-- the third result of `counter.apply`, its wait and its time, whenever these differ from the last.
local HEAD, ID_SIZE = '<c8dB', 8
local RUN_START, RUN_REST, RUN_SIZE = '<BBBBddd', '<dddddd', 76
local PERIOD, PERIOD_SIZE = '<dddddd', 48
local call, pack, read, sub = redis.call, struct.pack, struct.unpack, string.sub
local unpack = table.unpack or unpack
local names, runs = KEYS, ARGV[1]

local id, not_after, record, at = read(HEAD, runs)
-- By the key's number: its value, or false if it is missing or not a string.
local values = call('MGET', unpack(names))
if values[record] and sub(values[record], 1, ID_SIZE) == id then return sub(values[record], ID_SIZE + 1) end
if now > not_after then return pack('<d', now) end

-- By the key's number: when it ends, if it must be written whole; and a new front for its log,
-- if that is all that has changed.
local endings, fronts = {}, {}
local steps = ARGV[3] and { string.byte(ARGV[3], 1, -1) }
local reply, replied = { now, 0, 0, 0, 0, 0 }, 1
local last_held, last_wait, last_time = 0, 0, 0
local done, blocked, counter = 0, false, nil

-- The fast path's share of counter.lua and log.lua.
local TEST, CHARGE, FIXED, TOKEN_BUCKET = 1, 2, 1, 2
local TAG, FRONT, FRONT_SIZE, ENTRY_SIZE = 0xA1, '<BI6I7I7I5', 26, 12
local TWO_ENTRIES, FRONT_AND_ENTRY = '<I7I5I7I5', '<BI6I7I7I5I7I5'
local EXACT_COUNT, CELLS, MAX_ENTRIES, FOREIGN = 128, 100, 160, 1e14
local FULL_SIZE = FRONT_SIZE + (MAX_ENTRIES - 1) * ENTRY_SIZE
-- Writing in place pays in a large call. A small one writes whole, which heals a lost TTL.
local in_place = #names > 5

while at < #runs do
  local length, flags, action, algorithm, window, capacity, cost, rest = read(RUN_START, runs, at)
  local starts_check = flags % 2 == 1
  local is_reported = flags % 4 >= 2
  local is_shadow = flags % 8 >= 4
  local is_hold = flags % 16 >= 8
  local has_period = flags % 32 >= 16
  local has_ban_steps = flags % 64 >= 32
  local has_thresholds = flags >= 64
  at = at + RUN_SIZE

  -- A period with an end is a fixed window that lasts until then. A log needs retiming if it has
  -- an expiry before `earliest` or after `latest`.
  local earliest, latest, empty_reset = now + 1, now + FOREIGN, 0
  local declared_window, ends, has_lapsed
  if has_period then
    local lapses, first, second, third, fourth
    declared_window, lapses, first, second, third, fourth = read(PERIOD, runs, at)
    at = at + PERIOD_SIZE
    ends = first > now and first or second > now and second or third > now and third or fourth > now and fourth
    if ends then algorithm, window, earliest, empty_reset = FIXED, ends - now, ends, ends - now end
    has_lapsed = lapses > 0 and lapses <= now
    if has_lapsed then earliest, empty_reset = now + 1, window end
  end

  local ban_steps
  if has_ban_steps then
    ban_steps = { read('<' .. string.rep('d', string.byte(runs, at)), runs, at + 1) }
    -- After its values, `read` gives the position that it has reached.
    at = table.remove(ban_steps)
  end

  local thresholds
  if has_thresholds then
    local count, percents
    count, percents, at = read('<ds', runs, at)
    thresholds = { count = count, string.byte(percents, 1, -1) }
  end
  local is_simple = (action == CHARGE or action == TEST) and algorithm ~= TOKEN_BUCKET and not is_hold and cost > 0
    and not has_thresholds
  local is_op_set = false
  -- The expiry of a charge that is made now, and the earliest expiry that it merges with.
  local fresh = now + window
  local cell = algorithm == FIXED and 1 or window / CELLS
  local merges_from = algorithm == FIXED and 0 or capacity > EXACT_COUNT and fresh - fresh % cell or fresh
  if declared_window and not has_lapsed then latest = fresh - fresh % cell + cell - 1 end

  for step = done + 1, done + length do
    local key = steps and steps[step] or step
    local value = values[key]
    local used, reset, held, wait, time = 0, empty_reset, 0, 0, 0
    if starts_check then blocked = false end

    -- The one fast path: a cost that fits in a log with no header. In Redis's Lua a function call
    -- costs as much as the payload in it. Without this, the benchmark on 10,000 keys takes 1.6 times
    -- the time in Redis, and serves a fifth fewer requests.
    local fits = is_simple
    local size, newest, units
    if fits and value then
      size = #value
      fits = size >= FRONT_SIZE and size < FULL_SIZE and (size - FRONT_SIZE) % ENTRY_SIZE == 0
      if fits then
        local tag, oldest
        tag, used, oldest, newest, units = read(FRONT, fronts[key] or value)
        while oldest <= now and size > FRONT_SIZE do
          local later, _, _, expired = read(TWO_ENTRIES, value, size - 2 * ENTRY_SIZE + 1)
          used, size = used - expired, size - ENTRY_SIZE
          oldest = size > FRONT_SIZE and later or newest
        end
        reset = oldest - now
        fits = tag == TAG and used >= units and oldest >= earliest and newest > now and newest <= latest
      end
    end

    if not fits or used + cost > capacity then
      counter = counter or load_counter()(now, values, endings, ARGV[4], ARGV[5])
      if not is_op_set then
        counter.set_op(declared_window, ends or has_lapsed, has_lapsed, ban_steps, thresholds, is_hold, action,
          algorithm, window, capacity, cost, read(RUN_REST, runs, rest))
        is_op_set = true
      end
      if fronts[key] then
        local front_newest = select(4, read(FRONT, fronts[key]))
        values[key] = fronts[key] .. sub(value, FRONT_SIZE + 1)
        endings[key], fronts[key] = front_newest - front_newest % cell + cell, nil
      end
      used, reset, held, wait, time = counter.apply(key, blocked)
      if wait ~= 0 and not is_shadow then blocked = true end
    elseif action == CHARGE and not blocked then
      local front
      if not value then
        used, reset, time = cost, window, fresh
        value = pack(FRONT, TAG, used, fresh, fresh, cost)
      elseif newest >= merges_from then
        -- The expiry stays in a fixed window, and after a clock has stepped back.
        time = newest < fresh and algorithm ~= FIXED and fresh or newest
        if size == FRONT_SIZE then reset = time - now end
        used = used + cost
        front = pack(FRONT, TAG, used, now + reset, time, units + cost)
        if not in_place or size < #value then
          value, front = front .. sub(value, FRONT_SIZE + 1, size), nil
        end
      else
        used, time = used + cost, fresh
        value = pack(FRONT_AND_ENTRY, TAG, used, now + reset, fresh, cost, newest, units)
          .. sub(value, FRONT_SIZE + 1, size)
      end
      fronts[key] = front
      if not front then values[key], endings[key] = value, time - time % cell + cell end
    end

    if is_reported then
      if time ~= last_time or wait ~= last_wait or held ~= last_held then
        reply[replied + 1], reply[replied + 2], reply[replied + 3] = -1 - held, wait, time
        last_held, last_wait, last_time = held, wait, time
        replied = replied + 3
      end
      reply[replied + 1] = used
      reply[replied + 2] = reset
      replied = replied + 2
    end
  end
  done = done + length
end

reply = pack('<' .. string.rep('d', replied), unpack(reply, 1, replied))

-- A call that changes anything leaves its reply in its record, for inquiry.lua to find.
if not (next(endings) or next(fronts)) then return reply end
if record > 0 then call('PSETEX', names[record], ARGV[2], id .. reply) end

local ttl_ends, ttl
for key = 1, #names do
  local front, ends = fronts[key], endings[key]
  if not ends then
    if front then call('SETRANGE', names[key], '0', front) end
  elseif ends > now then
    -- As text, since some versions pass a large number on in exponent form. The extra
    -- milliseconds cover rounding, here and in the clock that Redis expires keys by.
    if ends ~= ttl_ends then
      local micros = ends - now
      ttl_ends, ttl = ends, string.format('%d', (micros - micros % 1000) / 1000 + 2)
    end
    call('PSETEX', names[key], ttl, front and front .. sub(values[key], FRONT_SIZE + 1) or values[key])
  else
    call('DEL', names[key])
  end
end

return reply
