
-- The twin of bucket.rs. A value is 25 bytes: a tag, `used`, `progress`, `at` and `rate`.
local function bucket()
  local TAG, LAYOUT, MAX_WAIT = 0xA2, '<BI6I6I7I5', 50 * 365 * 86400e6
  local progress, at, rate

  -- The quotient and remainder of (a * b + extra) / divisor, where the product may pass 2^53.
  -- A quotient too large to be exact is also too large to matter.
  local function divide(a, b, extra, divisor)
    local quotient, remainder = 0, a * b
    if remainder >= 2 ^ 51 then
      -- Long multiplication by the base-32 digits of b, reduced at every step.
      local low = a % divisor
      local high, place = (a - low) / divisor, 2 ^ 50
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

  local function credit(units, remainder)
    if units < used then
      used, progress = used - units, remainder
    else
      used, progress = 0, 0
    end
  end

  -- When `units`, at least one, will have returned at `speed`.
  local function returned(units, speed)
    local micros, remainder = divide(units - 1, window, window - progress, speed)
    if remainder > 0 then micros = micros + 1 end
    return at + (micros < MAX_WAIT and micros or MAX_WAIT)
  end

  local function wait(needed)
    return returned(needed, count) - now
  end

  local function look()
    local value, tag = values[key], nil
    if value and #value == 25 then tag, used, progress, at, rate = read(LAYOUT, value) end
    if tag ~= TAG or used > MAX_UNITS or progress >= window or at > HORIZON or rate == 0 then
      used, progress, at, rate = 0, 0, now, count
    elseif now > at then
      credit(divide(now - at, rate, progress, window))
      at = now
    end
    return used > 0 and wait(1) or 0
  end

  local function ends()
    return used > 0 and returned(used, rate) or 0
  end

  local function store()
    values[key] = used > 0 and pack(LAYOUT, TAG, used, progress, at, rate)
    endings[key] = ends()
  end

  local function charge()
    used, rate = used + cost, count
    if used > MAX_UNITS then used = MAX_UNITS end
    store()
    return endings[key], wait(1)
  end

  local function refund(expiry)
    if used == 0 or expiry <= at then return end
    if divide(expiry - at, count, 0, window) < cost then
      credit(divide(expiry - at, count, progress, window))
    else
      credit(cost, progress)
    end
    store()
  end

  local function adopt_count()
    if rate ~= count and used > 0 then
      rate = count
      store()
    end
  end

  return look, wait, charge, refund, ends, adopt_count
end
