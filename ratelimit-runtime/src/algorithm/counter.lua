
-- The twin of counter.rs. It reads a counter from `values` by the number of its key. If it changes
-- one, it puts the new value there, and the time when that ends into `endings`.
--
-- A value is the usage, after a header if there is a ban or a hold. The header is the tag, the end
-- of the ban, the total of the holds and their last lapse.
local function make_counter(now, values, endings, details_keys, third_keys)
  local PEEK, TEST, CHARGE, FORCE, REFUND, UNDO, KEEP = 0, 1, 2, 3, 4, 5, 6
  local UNBAN, RESET, FORGIVE, PAUSE = 7, 8, 9, 10
  local RENEW, PEEK_PREFETCHED, BACKFILL, TELL, FIRST_TURN_STEP = 11, 12, 13, 14, 15
  local FIXED, TOKEN_BUCKET = 1, 2
  local TAG, HEADER, HEADER_SIZE, FOREIGN = 0xA3, '<BI7I6I7', 21, 1e14
  local NEVER = -1
  local pack, read, byte, sub, max = struct.pack, struct.unpack, string.byte, string.sub, math.max
  local counter = {}
  -- Each is made when a call first needs it.
  local log, bucket, details, prefetches, follow_thresholds
  -- The op.
  local action, window, capacity, cost, ban, hold, charged, expiry, usage, is_bucket, needs_details
  local may_retime, may_have_other_cells, ban_steps, tells_prefetched, taken, unspent, thresholds, is_judged
  -- The counter that is open.
  local key, stored, used, held, banned_until, total_held, last_lapse
  local changed, holds_changed

  local function open_header()
    local _
    _, banned_until, total_held, last_lapse = read(HEADER, stored)
    stored = sub(stored, HEADER_SIZE + 1)
    if banned_until - now > FOREIGN or last_lapse - now > FOREIGN then
      stored, banned_until, last_lapse = false, 0, 0
    end
    if last_lapse <= now then total_held, last_lapse = 0, 0 end
  end

  local function open()
    stored = values[key]
    banned_until, total_held, last_lapse = 0, 0, 0
    changed, holds_changed = false, false
    if stored and byte(stored) == TAG and #stored >= HEADER_SIZE then open_header() end
    held = needs_details and details.open(byte(details_keys, key), total_held, last_lapse) or total_held
    used = usage.open(stored, held)
  end

  -- Moves what is used to the op's window or end. Holds lapse by the old one, so they end, unless
  -- a threshold would then take them for final.
  local function retime()
    if not usage.retime() then return end
    if thresholds then
      holds_changed = details.holds.retime()
    else
      held, total_held, last_lapse = 0, 0, 0
      if needs_details then details.open(byte(details_keys, key), 0, 0) end
    end
    stored, changed = usage.close(), action ~= PEEK
  end

  local function close()
    if holds_changed then
      total_held, last_lapse = details.close(true)
    elseif needs_details then
      details.close(false)
    end
    local value, ends = usage.close()
    -- A log must last to the end of its newest cell, whose size this op may not know.
    if may_have_other_cells and ends > now then ends = ends + math.floor((ends - now) / 98) end
    if banned_until > now or total_held > 0 then
      value = pack(HEADER, TAG, banned_until, total_held, last_lapse) .. (value or '')
      if banned_until > ends then ends = banned_until end
      if last_lapse > ends then ends = last_lapse end
    end
    values[key], endings[key] = value, ends
  end

  -- The length of the ban that follows so many earlier ones.
  local function ban_after(earlier)
    return ban_steps and (ban_steps[earlier + 1] or ban_steps[#ban_steps]) or ban
  end

  local function start_ban()
    local history = ban_steps and details.history
    banned_until, changed = now + ban_after(history and history.bans), true
    if history then
      history.bans = math.min(history.bans + 1, 255)
      history.forgotten_at = banned_until + max(ban_steps[#ban_steps], window)
    end
  end

  -- Starts a ban, unless refunding the holds would make room.
  local function refuse(excess)
    if ban > 0 and banned_until <= now and excess > held then start_ban() end
    if is_bucket and bucket.adopt_count() then changed = true end
    -- A key that has lost its TTL gets a new one.
    changed = changed or not endings[key] and redis.call('PTTL', KEYS[key]) == -1
  end

  -- Gives the wait, which is 0 if the cost fits, and what is left of a ban.
  local function judge()
    local excess = used + cost - capacity
    local wait = 0
    if cost > capacity or capacity == 0 then return NEVER, max(banned_until - now, 0) end
    if excess <= 0 and banned_until <= now then return 0, 0 end
    if action ~= PEEK then refuse(excess) end
    if excess > 0 then wait = usage.wait(excess) end
    local banned = max(banned_until - now, 0)
    return max(wait, banned), banned
  end

  -- Gives the expiry of the charge.
  local function charge()
    if cost == 0 then return 0 end
    local new_expiry = usage.add(cost)
    changed = true
    if hold then
      local _, all_held = details.holds.add(cost, is_bucket and now + window or new_expiry)
      held, holds_changed = all_held, true
    end
    return new_expiry
  end

  local function backfill()
    if expiry <= now then return end
    log.insert(cost, math.min(expiry, now + window))
    changed = true
  end

  -- Gives how much of the cost was still held.
  local function end_hold()
    local ended = hold and details.holds.remove(cost, is_bucket and charged + window or expiry) or 0
    if ended > 0 then
      held = held - ended
      changed, holds_changed = true, true
    end
    return ended
  end

  local function refund()
    local released = hold and end_hold() or 0
    if not is_bucket then
      changed = log.remove(cost, expiry) > 0 or changed
    elseif released > 0 then
      bucket.release(released)
    else
      changed = bucket.refund(cost, charged, expiry, details.low_water) or changed
    end
  end

  local function keep()
    end_hold()
    -- The refill that the hold kept back is due now.
    usage.open(stored, held)
  end

  -- The quiet time that ends a history of bans does not run during a ban.
  local function move_end_of_ban(new_end)
    local history = ban_steps and details.history
    if history then history.forgotten_at = history.forgotten_at + new_end - max(banned_until, now) end
    banned_until, changed = new_end > now and new_end or 0, true
  end

  local function lift_ban()
    if banned_until > now then move_end_of_ban(now) end
  end

  -- A ban that began in spite of a hold did not depend on it.
  local function lift_ban_since_charged()
    local earlier = ban_steps and max(details.history.bans - 1, 0)
    if ban == 0 or hold or banned_until <= now or banned_until < charged + ban_after(earlier) then return end
    if ban_steps then details.history.bans = earlier end
    lift_ban()
  end

  -- Gives how much was taken, and its expiry.
  local function renew()
    local wanted = banned_until > now and 0 or cost
    changed = true
    return prefetches.renew(byte(third_keys, key), log, window, used, capacity, wanted, charged, expiry, taken, unspent)
  end

  local function forgive()
    if is_bucket then bucket.forgive(details.low_water) else log.forget_until(expiry, details.holds) end
    changed = true
  end

  -- Gives what is used and what is held, as the op's reading has them, and 1 if a threshold is untold.
  local function check_thresholds(held_before)
    local now_used, ends = log.summary()
    local can_reach = action >= TEST and action <= FORCE or action == KEEP or action == BACKFILL or action == TELL
    if now_used == 0 or not can_reach then return now_used, held, 0 end
    follow_thresholds = follow_thresholds or make_told(now, values, endings)
    local final = max(now_used - held, 0)
    local told, reached = follow_thresholds(byte(third_keys, key), thresholds, used == 0, max(used - held_before, 0),
      final, ends, is_judged, action == TELL)
    if action == TELL then return final, told * 256 + reached, 0 end
    return now_used, held, reached > told and 1 or 0
  end

  local function forget()
    if is_bucket then bucket.mark_reset(details.low_water) end
    details.holds.open(false)
    details.history.open('')
    prefetches.forget(byte(third_keys, key))
    usage.open(false, 0)
    held, banned_until = 0, 0
    changed, holds_changed = true, true
  end

  -- `declared_window` is nil if the limit has never had any other, `ban_steps` unless its
  -- bans grow, and `thresholds` unless it has any. `has_lapsed` says that the counter's end stays as it is.
  function counter.set_op(...)
    local algorithm, count, declared_window, has_end, has_lapsed
    declared_window, has_end, has_lapsed, ban_steps, thresholds, hold, action, algorithm, window, capacity, cost, count, ban,
      charged, expiry, taken, unspent = ...
    local is_fixed = algorithm == FIXED
    is_bucket = algorithm == TOKEN_BUCKET
    needs_details = hold or ban_steps or thresholds or action == RESET or action == FORGIVE
      or is_bucket and (action == REFUND or action == UNDO)
    if third_keys then prefetches = prefetches or make_prefetches(now, values, endings) end
    tells_prefetched = action == PEEK_PREFETCHED
    if tells_prefetched then action = PEEK end
    is_judged = action <= CHARGE
    if is_bucket then
      bucket = bucket or make_bucket(now)
      bucket.set_terms(window, declared_window or window, count, is_judged)
    else
      log = log or make_log(now)
      log.set_terms(window, capacity, is_fixed, has_end)
    end
    usage = is_bucket and bucket or log
    may_retime = is_judged and not has_lapsed and (is_bucket or declared_window)
    may_have_other_cells = declared_window and not (is_judged or is_bucket or is_fixed)
    if needs_details then
      details = details or make_details(now, values, endings)
      details.set_terms(window, capacity, is_fixed, has_end, is_bucket)
    end
  end

  -- `blocked` says that another op of the same check was refused. Gives what is used, the time
  -- until some of it returns, twice what is held (and one more if a threshold is untold), the wait, and
  -- either the expiry of a charge or what is left of a ban.
  function counter.apply(number, blocked)
    -- A ticket comes in place of a receipt.
    if action >= FIRST_TURN_STEP then
      return take_turn(now, values, endings, number, action - FIRST_TURN_STEP, charged, expiry)
    end
    local wait, time, prefetched = 0, 0, nil
    key = number
    open()
    if may_retime then retime() end
    local held_before = held
    if action == CHARGE or action == TEST or action == PEEK then
      wait, time = judge()
      if action == CHARGE and wait == 0 and not blocked then time = charge() end
      if tells_prefetched then prefetched = prefetches.awaited(byte(third_keys, key)) end
    elseif action == RENEW then
      prefetched, time = renew()
    elseif action == FORCE then
      time = charge()
    elseif action == BACKFILL then
      backfill()
    elseif action == REFUND or action == UNDO then
      refund()
      if action == UNDO then lift_ban_since_charged() end
    elseif action == KEEP then
      keep()
    elseif action == FORGIVE then
      forgive()
    elseif action == PAUSE then
      move_end_of_ban(max(banned_until, now + ban))
    elseif action == UNBAN then
      lift_ban()
    elseif action == RESET then
      forget()
    end
    if changed then close() end
    local now_used, reset = usage.level()
    local now_held, untold = prefetched or held, 0
    if thresholds then now_used, now_held, untold = check_thresholds(held_before) end
    return now_used, reset, 2 * now_held + untold, wait, time
  end

  return counter
end
