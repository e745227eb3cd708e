
-- The twin of counter.rs, as a loop over the steps that wire.rs packs. It reads each key once and
-- writes it at most once. Times are microseconds on Redis's clock, and all numbers are whole and
-- below 2^53. A time more than 1e14 ahead is foreign data, since no clock steps back three years.
--
-- Redis runs this whole text for every call, and in its Lua making or calling a function costs
-- as much as the work in it. So a charge on a log is spelled out here, and the files before this
-- one are set up only by a call that needs them.
--
--   ARGV[1]  for each run of steps that differ in their keys alone: its length, its flags and terms
--   ARGV[2]  a byte for each step, the number of its key; absent if step n has key n
--
-- The reply is doubles. Each step but a mere test adds what is used and the time until some of it
-- returns. Before those come -1, the wait (0 if the cost fits, -1 if it never can) and an extra
-- (the charge's expiry, or what is left of a ban) whenever these two differ from the last.
local PEEK, TEST, CHARGE, FORCE, REFUND, CONFIRM, UNBAN = 0, 1, 2, 3, 4, 5, 6 -- Reset is 7.
local FIXED, TOKEN_BUCKET = 1, 2
local call, pack, read, sub, names, runs = redis.call, struct.pack, struct.unpack, string.sub, KEYS, ARGV[1]

local time = call('TIME')
local now = time[1] * 1e6 + time[2]
local steps = ARGV[2] and { string.byte(ARGV[2], 1, -1) }
-- By the key's number: its value (false if it is missing or not a string), a new front that is yet
-- to be laid over that value, and when the key ends if it must be written whole.
local values, fronts, endings = call('MGET', unpack(names)), {}, {}
-- Writing in place pays in a large call. A small one writes whole, which heals a lost TTL.
local in_place = #names > 4
local reply, replied, last_wait, last_extra = { 0, 0, 0, 0, 0 }, 0, 0, 0
local done, at, blocked, log, buckets, bans = 0, 1, false, nil, nil, nil

while at < #runs do
  local length, flags, action, algorithm, window, count, capacity, cost, ban_for, receipt, next_run =
    read('<BBBBdddddd', runs, at)
  local starts_check, reported, shadow, provisional = flags % 2 == 1, flags % 4 > 1, flags % 8 > 3, flags > 7
  local bucket = algorithm == TOKEN_BUCKET and (buckets or make_bucket(now))
  buckets = bucket or buckets
  -- For a log: the expiry of a charge that is made now, and the earliest that it merges with.
  local fresh, cell = now + window, algorithm == FIXED and 1 or window / 100
  local merges_from = algorithm == FIXED and 0 or capacity > 128 and fresh - fresh % cell or fresh
  local charging = action == CHARGE
  -- How much can be used while the cost simply fits.
  local room = (charging or action == TEST) and not provisional and cost > 0 and capacity - cost or -1

  for step = done + 1, done + length do
    local key = steps and steps[step] or step
    if starts_check then blocked = false end

    -- Look. Usage alone is 1 or 2 bytes over a multiple of 12, so the length rules out most bans.
    local value, used, reset, wait, extra, ban, size, newest, units, rewrite = values[key], 0, 0, 0, 0
    if value then
      size = #value
      if size % 12 > 8 then
        bans = bans or make_bans(now)
        value, ban = bans.split(value)
        size = #value
      end
    end
    if bucket then
      used, reset = bucket.look(value, window, count)
    elseif value and size % 12 == 2 and size > 14 then
      local tag, sum, oldest
      tag, sum, oldest, newest, units = read('<BI6I7I7I5', fronts[key] or value)
      if tag == 0xA1 and newest > now and newest - now < 1e14 then
        while oldest <= now and size > 26 do
          local later, _, _, expired = read('<I7I5I7I5', value, size - 23)
          sum, size = sum - expired, size - 12
          oldest = size > 26 and later or newest
        end
        if oldest > now and sum > 0 then used, reset = sum, oldest - now end
      end
    end

    -- Judge, or amend.
    local take = charging and not blocked
    if used > room or ban then
      local changed, new_used, new_reset, new_newest
      take = action == FORCE
      if action <= CHARGE then
        local excess, banned = used + cost - capacity, ban and ban.ends > now and ban.ends - now or 0
        if cost > capacity or capacity == 0 then
          wait, extra = -1, banned
        elseif excess > 0 or banned > 0 then
          if action ~= PEEK then
            if ban_for > 0 and banned == 0 and excess > (ban and ban.pending or 0) then
              bans = bans or make_bans(now)
              ban, banned, rewrite = ban or bans.new(), ban_for, true
              ban.ends = now + ban_for
            end
            if bucket then changed, new_used, new_reset = bucket.adopt_count() end
            rewrite = rewrite or not endings[key] and call('PTTL', names[key]) == -1
          end
          if excess > 0 and bucket then
            wait = bucket.wait(excess)
          elseif excess > 1 then
            log = log or make_log(now)
            wait = log.wait(excess, value, size, newest)
          elseif excess == 1 then
            wait = reset
          end
          wait, extra = math.max(wait, banned), banned
        elseif charging and not blocked then
          take = true
          if provisional then
            bans = bans or make_bans(now)
            ban, rewrite = ban or bans.new(), true
            ban.pending = math.min(ban.pending + cost, 2 ^ 40 - 1)
            ban.pending_until = math.max(ban.pending_until, fresh)
          end
        end
        blocked = blocked or wait ~= 0 and not shadow
      elseif action == REFUND and bucket then
        changed, new_used, new_reset = bucket.refund(receipt, cost)
      elseif action == REFUND then
        log = log or make_log(now)
        changed, new_used, new_reset, new_newest = log.refund(receipt, cost, cell, used, value, size, newest, units)
      elseif action == CONFIRM then
        if ban then ban.pending, rewrite = math.max(ban.pending - cost, 0), true end
      elseif action == UNBAN then
        if ban then ban.ends, rewrite = 0, true end
      elseif action ~= FORCE then
        changed, new_used, new_reset, ban = false, 0, 0, nil
      end
      if changed ~= nil then
        value, used, reset, newest, fronts[key], rewrite = changed, new_used, new_reset, new_newest, nil, true
      end
      take = take and cost > 0
    end

    -- Charge.
    if take then
      if bucket then
        value, used, reset = bucket.charge(cost)
        extra, rewrite = bucket.ends(), true
      elseif used == 0 then
        value, used, reset = pack('<BI6I7I7I5', 0xA1, cost, fresh, fresh, cost), cost, window
        newest, extra, fronts[key], rewrite = fresh, fresh, nil, true
      elseif newest >= merges_from then
        -- The expiry stays in a fixed window, and after a clock has stepped back.
        if newest < fresh and merges_from > 0 then newest = fresh end
        if size == 26 then reset = newest - now end
        local merged = units + cost
        if merged >= 2 ^ 40 then merged = 2 ^ 40 - 1 end
        used, extra = used - units + merged, newest
        local front = pack('<BI6I7I7I5', 0xA1, used, now + reset, newest, merged)
        if in_place and size == #value and not (ban or rewrite) then
          fronts[key] = front
        else
          value, fronts[key], rewrite = size == 26 and front or front .. sub(value, 27, size), nil, true
        end
      else
        used = used + cost
        value = pack('<BI6I7I7I5I7I5', 0xA1, used, now + reset, fresh, cost, newest, units) .. sub(value, 27, size)
        newest, extra, fronts[key], rewrite = fresh, fresh, nil, true
        if size >= 14 + 160 * 12 then
          log = log or make_log(now)
          value, used, reset = log.compact(sub(value, 15), cell)
        end
      end
    end

    if rewrite then
      -- A log lasts to the end of its newest cell, so a merge never has to renew the TTL.
      local ends = used == 0 and 0 or bucket and (take and extra or bucket.ends()) or newest - newest % cell + cell
      if fronts[key] then value, fronts[key] = fronts[key] .. sub(value, 27), nil end
      if ban then value, ends = bans.join(ban, used > 0 and value, ends) end
      values[key], endings[key] = value, ends
    end

    if reported then
      if extra ~= last_extra or wait ~= last_wait then
        reply[replied + 1], reply[replied + 2], reply[replied + 3] = -1, wait, extra
        replied, last_wait, last_extra = replied + 3, wait, extra
      end
      replied = replied + 2
      reply[replied - 1] = used
      reply[replied] = reset
    end
  end
  done, at = done + length, next_run
end

local ttl_ends, ttl
for key = 1, #names do
  local front, ends = fronts[key], endings[key]
  if not ends then
    if front then call('SETRANGE', names[key], '0', front) end
  elseif ends > now then
    -- As text, since some versions pass a large number on in exponent form. The extra
    -- milliseconds cover rounding, here and in the clock that Redis expires keys by.
    if ends ~= ttl_ends then ttl_ends, ttl = ends, string.format('%d', (ends - now) / 1000 + 2) end
    call('PSETEX', names[key], ttl, front and front .. sub(values[key], 27) or values[key])
  else
    call('DEL', names[key])
  end
end

return pack('<' .. string.rep('d', replied), unpack(reply, 1, replied))
