
-- The twin of bucket.rs. `open` reads a value, and the other functions work on that one.
--
-- A value is the tag, `used`, `progress`, `at` and `rate`, and then the window if that is not the
-- declared one.
local function make_bucket(now)
  local TAG, LAYOUT, SIZE = 0xA2, '<BI6I6I7I5', 25
  local WINDOW, WINDOW_SIZE = '<I6', 6
  local MAX_UNITS, MAX_WAIT, FOREIGN = 2 ^ 40 - 1, 50 * 365 * 86400e6, 1e14
  local pack, read = struct.pack, struct.unpack
  local bucket = {}
  -- The op's terms.
  local new_window, declared_window, count, is_judged
  local used, progress, at, rate, window, held
  -- The value as it was opened, for as long as only the refill has changed it.
  local unchanged
  -- When the bucket will be full, if that has been worked out.
  local ends

  -- The quotient and remainder of (a * b + extra) / divisor, where the product may pass 2^53.
  -- A quotient too large to be exact is also too large to matter.
  local function divide(a, b, extra, divisor)
    local quotient, remainder = 0, a * b
    if remainder >= 2 ^ 51 then
      -- Long multiplication by the base-32 digits of b, reduced at every step.
      local low = a % divisor
      local high, place = (a - low) / divisor, 1
      while place * 32 <= b do place = place * 32 end
      remainder = 0
      while place >= 1 do
        local digit = (b - b % place) / place % 32
        local sum = remainder * 32 + low * digit
        remainder = sum % divisor
        quotient, place = quotient * 32 + high * digit + (sum - remainder) / divisor, place / 32
      end
    end
    local sum = remainder + extra
    remainder = sum % divisor
    return quotient + (sum - remainder) / divisor, remainder
  end

  -- When `units`, at least one, will have returned at `speed`.
  local function returned(units, speed)
    local micros, remainder = divide(units - 1, window, window - progress, speed)
    if remainder > 0 then micros = micros + 1 end
    return at + (micros < MAX_WAIT and micros or MAX_WAIT)
  end

  -- When all but the held units will have returned.
  local function full()
    if used <= held then return at end
    return returned(used - held, rate)
  end

  local function credit(units, new_progress)
    if units < used - held then
      used, progress = used - units, new_progress
    else
      used, progress = held, 0
    end
  end

  -- How much of a charge the refill cannot have returned yet: whole units, and progress.
  local function outstanding(cost, charged, expiry)
    local passed, has_other_window = math.max(at - charged, 0), window ~= new_window
    local refilled, part = divide(passed, has_other_window and rate or math.max(rate, count), 0, window)
    if has_other_window then
      -- The refill has run at the pace of the charge for a while, and then at the bucket's.
      local old_refilled, old_part = divide(passed, count, 0, new_window)
      old_part = divide(old_part, window, new_window - 1, new_window)
      if old_refilled > refilled or old_refilled == refilled and old_part > part then
        refilled, part = old_refilled, old_part
      end
    end
    local units, rest = cost - refilled, 0
    if part > 0 then units, rest = units - 1, window - part end
    -- An expiry that was worked out at a lower rate is too late.
    local time_left = (rate > count or has_other_window) and 0 or math.max(expiry - at, 0)
    local more_units, more_rest = divide(time_left, count, 0, window)
    if more_units >= cost then return cost, 0 end
    if more_units > units or more_units == units and more_rest > rest then return more_units, more_rest end
    return units, rest
  end

  function bucket.set_terms(...)
    new_window, declared_window, count, is_judged = ...
  end

  -- Gives what is used, and the time until some of it returns.
  function bucket.level()
    if used <= 0 then return 0, 0 end
    local speed = window == new_window and count or rate
    local missing = window - progress + speed - 1
    return used, at - now + (missing - missing % speed) / speed
  end

  -- Gives what is used. Anything but a bucket opens as a full one.
  function bucket.open(value, in_holds)
    local tag
    local size = value and #value
    if size == SIZE or size == SIZE + WINDOW_SIZE then
      tag, used, progress, at, rate = read(LAYOUT, value)
      window = size == SIZE and declared_window or read(WINDOW, value, SIZE + 1)
    end
    unchanged, ends = value, nil
    if tag ~= TAG or progress >= window or at - now > FOREIGN or rate == 0 or used > MAX_UNITS then
      used, progress, at, window, held = 0, 0, now, new_window, 0
      return 0
    end
    held = in_holds < used and in_holds or used
    -- After a step back, the clock must pass `at` again before anything more returns.
    if now > at then
      credit(divide(now - at, rate, progress, window))
      at = now
    elseif used == held then
      progress = 0
    end
    return used
  end

  -- Gives the value and when it ends.
  function bucket.close()
    if used <= 0 then return false, 0 end
    local value = unchanged or pack(LAYOUT, TAG, used, progress, at, rate)
    if window ~= declared_window and not unchanged then value = value .. pack(WINDOW, window) end
    return value, ends or returned(used, rate)
  end

  -- Puts a changed window into force, and tells whether that bears on anything that is used.
  function bucket.retime()
    if window == new_window then return false end
    progress, rate, window, held, unchanged = 0, count, new_window, 0, nil
    return used > 0
  end

  function bucket.wait(needed)
    return returned(needed, count) - now
  end

  -- Gives the expiry of the charge.
  function bucket.add(cost)
    if is_judged or used <= 0 then rate, window = count, new_window end
    used, unchanged = used + cost, nil
    if used > MAX_UNITS then used = MAX_UNITS end
    if held > 0 then return full() end
    ends = returned(used, rate)
    return ends
  end

  -- Puts a changed count into force, and tells whether there was one.
  function bucket.adopt_count()
    if used <= 0 or rate == count then return false end
    bucket.add(0)
    return true
  end

  function bucket.release(units)
    used, unchanged = used - units, nil
  end

  -- Tells whether there was anything to give back.
  function bucket.refund(cost, charged, expiry, low_water)
    if used <= held then return false end
    local units, rest = outstanding(cost, charged, low_water.expiry(charged, expiry))
    if units == 0 and rest == 0 then return false end
    local was_full = returned(used, rate)
    local sum = progress + rest
    credit(sum < window and units or units + 1, sum % window)
    unchanged = nil
    low_water.mark(was_full, full())
    return true
  end

  -- Voids the receipts, since the charges are about to be forgotten.
  function bucket.mark_reset(low_water)
    if used > 0 then low_water.mark(returned(used, rate), now) end
  end

  -- Refills all that is not held.
  function bucket.forgive(low_water)
    bucket.mark_reset(low_water)
    used, progress, unchanged = held, 0, nil
  end

  return bucket
end
