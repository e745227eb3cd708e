
-- The twin of bucket.rs. A value is 25 bytes: the tag 0xA2, `used`, `progress`, `at` and `rate`.
-- `look` opens a value under some terms, and the other functions work on that one.
local function make_bucket(now)
  local TAG, LAYOUT, MAX_UNITS, MAX_WAIT = 0xA2, '<BI6I6I7I5', 2 ^ 40 - 1, 50 * 365 * 86400e6
  local pack, read, bucket = struct.pack, struct.unpack, {}
  local window, count, used, progress, at, rate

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

  -- Gives what is used, and the time until some of it returns.
  local function level()
    if used <= 0 then return 0, 0 end
    return used, at - now + math.ceil((window - progress) / count)
  end

  -- Gives the value, and then the level.
  local function close()
    return used > 0 and pack(LAYOUT, TAG, used, progress, at, rate), level()
  end

  function bucket.look(value, new_window, new_count)
    local tag
    window, count = new_window, new_count
    if value and #value == 25 then tag, used, progress, at, rate = read(LAYOUT, value) end
    if tag ~= TAG or progress >= window or at - now > 1e14 or rate == 0 or used > MAX_UNITS then
      used, at = 0, now
    elseif now > at then
      local refilled
      refilled, progress = divide(now - at, rate, progress, window)
      used, at = used - refilled, now
    end
    if used <= 0 then used, progress = 0, 0 end
    return level()
  end

  function bucket.charge(cost)
    used, rate = used + cost, count
    if used > MAX_UNITS then used = MAX_UNITS end
    return close()
  end

  function bucket.wait(needed)
    return returned(needed, count) - now
  end

  function bucket.ends()
    return returned(used, rate)
  end

  -- Gives nil if there is nothing to give back.
  function bucket.refund(expiry, cost)
    if used == 0 or expiry <= at then return end
    if divide(expiry - at, count, 0, window) < cost then
      cost, progress = divide(expiry - at, count, progress, window)
    end
    used = used - cost
    return close()
  end

  -- Gives nil if the count is not new.
  function bucket.adopt_count()
    if rate ~= count and used > 0 then return bucket.charge(0) end
  end

  return bucket
end
