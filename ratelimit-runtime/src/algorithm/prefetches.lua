
-- The units that instances have taken from a log in advance, and not yet accounted for. They are
-- listed in a key of their own. This has no twin in Rust.
--
-- A value is the tag, their total, when the first was taken, when the last is due to be returned,
-- when the last expires, and until when a waiting request keeps new ones from being taken.
local function make_prefetches(now, values, endings)
  local TAG, LAYOUT, SIZE, FOREIGN = 0xA6, '<BI6I7I7I7I7', 35, 1e14
  -- How long a prefetch can be spent at most, and how long its return may then take: as a rule, and
  -- after an outage.
  local LONGEST, GRACE, RECOVERY = 500000, 500000, 2000000
  local pack, read = struct.pack, struct.unpack
  local prefetches = {}

  local function open(key)
    local value = values[key]
    if value and #value == SIZE then
      local tag, total, since, due, ends, closed_until = read(LAYOUT, value)
      if tag == TAG and ends > now and ends - now <= FOREIGN then
        return total, since, due, ends, closed_until
      end
    end
    return 0, 0, 0, 0, 0
  end

  -- The units that are worth waiting for. No more are taken for a while, so the answer stays true
  -- for as long as its asker needs it.
  function prefetches.awaited(key)
    local total, since, due, ends = open(key)
    if total == 0 then ends = now + LONGEST end
    values[key], endings[key] = pack(LAYOUT, TAG, total, since, due, ends, now + LONGEST), ends
    return now < due + RECOVERY and total or 0
  end

  -- Ends one prefetch, and takes up to `wanted` as the next. The bounds on that are those of
  -- `Terms::prefetch_size`. Gives how much it was, and its expiry.
  function prefetches.renew(key, log, window, used, capacity, wanted, charged, expiry, taken, unspent)
    local total, since, due, ends, closed_until = open(key)
    -- Otherwise the counter has been reset or lost since then.
    if taken > 0 and total > 0 and charged >= since then
      total = total > taken and total - taken or 0
      -- A quota may have moved the units to a later end. A late return must not follow them, since
      -- an earlier end may have passed meanwhile.
      used = used - log.remove(unspent, expiry, now <= charged + LONGEST + GRACE)
    end
    -- The counter has been reset at this very moment.
    if since > now then return 0, 0 end

    local amount, new_expiry = 0, 0
    local lasts = math.min(window / 100, LONGEST)
    -- A request that had to wait for units at the end of a fixed window would count in the next.
    if closed_until <= now and 4 * used < 3 * capacity and not log.ends_within(5 * lasts) then
      local free = capacity - used
      amount = math.floor(math.min(wanted, free / 8, wanted * free / (4 * used + 1)))
    end
    if amount > 0 then
      local last_moment
      new_expiry, last_moment = log.add_ahead(amount, lasts)
      if total == 0 then since = now end
      if last_moment + GRACE > due then due = last_moment + GRACE end
      if new_expiry > ends then ends = new_expiry end
      total = total + amount
    end
    if total == 0 then ends = closed_until end
    if ends > now then
      values[key], endings[key] = pack(LAYOUT, TAG, total, since, due, ends, closed_until), ends
    elseif values[key] then
      values[key], endings[key] = false, 0
    end
    return amount, new_expiry
  end

  -- Voids all prefetches up to this moment.
  function prefetches.forget(key)
    if open(key) > 0 then values[key], endings[key] = pack(LAYOUT, TAG, 0, now + 1, 0, now + 1, 0), now + 1 end
  end

  return prefetches
end
