
-- The twin of log.rs. `open` reads a value, and the other functions work on that one.
--
-- A value is a front and then the older entries, newest first. The front is the tag, the sum of
-- all entries, the oldest expiry and the newest entry. An entry is an expiry and its units.
local function make_log(now)
  local TAG, FRONT, FRONT_SIZE, ENTRY, ENTRY_SIZE = 0xA1, '<BI6I7I7I5', 26, '<I7I5', 12
  local EXACT_COUNT, CELLS, MAX_ENTRIES, MAX_UNITS, FOREIGN = 128, 100, 160, 2 ^ 40 - 1, 1e14
  local pack, read, sub = struct.pack, struct.unpack, string.sub
  local log = {}
  local window, cell, is_fixed, is_exact, has_end
  local used, oldest, newest, units, older

  local function find_oldest()
    oldest = #older > 0 and read(ENTRY, older, #older - ENTRY_SIZE + 1) or newest
  end

  local function drop_expired()
    local size = #older
    while oldest <= now and size > 0 do
      size = size - ENTRY_SIZE
      local _, expired = read(ENTRY, older, size + 1)
      used = used - expired
      oldest = size > 0 and read(ENTRY, older, size - ENTRY_SIZE + 1) or newest
    end
    older = sub(older, 1, size)
  end

  -- The oldest entry that lasts until `expiry`: where it ends in `older`, its expiry and its units.
  local function find(expiry)
    local passed, found, amount = 0, newest, units
    while found > expiry and passed < #older do
      local earlier, more = read(ENTRY, older, passed + 1)
      if earlier < expiry then break end
      passed, found, amount = passed + ENTRY_SIZE, earlier, more
    end
    return passed, found, amount
  end

  -- Leaves one entry in each cell.
  local function compact()
    local expiries, sums = { newest }, { units }
    for at = 1, #older, ENTRY_SIZE do
      local expiry, more = read(ENTRY, older, at)
      local last = #sums
      if expiries[last] - expiries[last] % cell == expiry - expiry % cell then
        sums[last] = math.min(sums[last] + more, MAX_UNITS)
      elseif last < MAX_ENTRIES then
        expiries[last + 1], sums[last + 1] = expiry, more
      end
    end
    local entries = {}
    units = sums[1]
    used = units
    for number = 2, #sums do
      entries[number - 1] = pack(ENTRY, expiries[number], sums[number])
      used = used + sums[number]
    end
    older = table.concat(entries)
    find_oldest()
  end

  function log.set_terms(...)
    local capacity
    window, capacity, is_fixed, has_end = ...
    cell = is_fixed and 1 or window / CELLS
    is_exact = capacity <= EXACT_COUNT
  end

  -- Gives what is used, and the time until some of it returns.
  function log.level()
    if used <= 0 then return 0, has_end and window or 0 end
    return used, oldest - now
  end

  -- Gives what is used. Anything but a live log opens as an empty one.
  function log.open(value)
    local tag
    if value and #value >= FRONT_SIZE and (#value - FRONT_SIZE) % ENTRY_SIZE == 0 then
      tag, used, oldest, newest, units = read(FRONT, value)
    end
    if tag ~= TAG or newest <= now or newest - now > FOREIGN then
      used = 0
      return 0
    end
    older = #value > FRONT_SIZE and sub(value, FRONT_SIZE + 1) or ''
    if oldest <= now then drop_expired() end
    if used < 0 or oldest <= now then used = 0 end
    return used
  end

  -- Opens a log that has a single entry.
  function log.open_entry(expiry, amount)
    used, oldest, newest, units, older = amount, expiry, expiry, amount < MAX_UNITS and amount or MAX_UNITS, ''
  end

  -- Gives the value and when it ends. A log lasts to the end of its newest cell, so that a merge
  -- never has to renew the TTL.
  function log.close()
    if used <= 0 then return false, 0 end
    return pack(FRONT, TAG, used, oldest, newest, units) .. older, newest - newest % cell + cell
  end

  -- Gives the sum, the newest expiry, and whether there is more than that one entry.
  function log.summary()
    if used <= 0 then return 0, 0, false end
    return used, newest, #older > 0
  end

  function log.wait(needed)
    for at = #older - ENTRY_SIZE + 1, 1, -ENTRY_SIZE do
      local expiry, returning = read(ENTRY, older, at)
      needed = needed - returning
      if needed <= 0 then return expiry - now end
    end
    return newest - now
  end

  -- Gives the expiry that the cost got, which is `expiry` or later, and what is now used.
  function log.add(cost, expiry)
    expiry = expiry or now + window
    if used <= 0 then
      used, oldest, newest, units, older = cost, expiry, expiry, cost, ''
    elseif is_fixed or newest >= (is_exact and expiry or expiry - expiry % cell) then
      -- The expiry stays in a fixed window, and after a clock has stepped back.
      if newest < expiry and not is_fixed then newest = expiry end
      if #older == 0 then oldest = newest end
      local added = units + cost < MAX_UNITS and cost or MAX_UNITS - units
      used, units = used + added, units + added
    else
      older = pack(ENTRY, newest, units) .. older
      used, newest, units = used + cost, expiry, cost
      if #older >= MAX_ENTRIES * ENTRY_SIZE then compact() end
    end
    return newest, used
  end

  -- Adds a cost that may expire before the newest. A period with an end stays one entry.
  function log.insert(cost, expiry)
    if used <= 0 or has_end or expiry >= newest then return log.add(cost, expiry) end
    local passed, later, amount = find(expiry)
    local is_full = #older >= (MAX_ENTRIES - 1) * ENTRY_SIZE
    if is_full or later == expiry or not is_exact and later - later % cell <= expiry then
      cost = math.min(cost, MAX_UNITS - amount)
      if passed == 0 then
        units = amount + cost
      else
        older = sub(older, 1, passed - ENTRY_SIZE) .. pack(ENTRY, later, amount + cost) .. sub(older, passed + 1)
      end
    else
      older = sub(older, 1, passed) .. pack(ENTRY, expiry, cost) .. sub(older, passed + 1)
      find_oldest()
    end
    used = used + cost
  end

  function log.ends_within(time)
    return is_fixed and used > 0 and newest < now + time
  end

  -- Adds units that can be spent for `longest`, but not past the current cell or fixed window. They
  -- expire as if spent at the last moment. Gives their expiry, and that moment.
  function log.add_ahead(amount, longest)
    local fresh = now + window
    local delay = cell - 1 - fresh % cell
    local expiry = log.add(amount, fresh + (delay < longest and delay or longest))
    local last_moment = is_fixed and expiry or expiry - window
    return expiry, last_moment < now + longest and last_moment or now + longest
  end

  -- Brings forward what would return after more than a window, or moves everything to the end of
  -- a period. Tells whether anything moved.
  function log.retime()
    local ends = now + window
    -- Prefetched units expire up to the end of the cell.
    if used <= 0 or newest < ends - ends % cell + cell and not (has_end and oldest < ends) then return false end
    local passed, moved = 0, units
    while passed < #older do
      local expiry, more = read(ENTRY, older, passed + 1)
      if expiry < ends and not has_end then break end
      passed, moved = passed + ENTRY_SIZE, moved + more
    end
    older, newest, units = sub(older, passed + 1), ends, math.min(moved, MAX_UNITS)
    used = used - moved + units
    find_oldest()
    return true
  end

  -- Visits each entry's expiry and units, oldest first.
  function log.each(visit)
    if used <= 0 then return end
    for at = #older - ENTRY_SIZE + 1, 1, -ENTRY_SIZE do visit(read(ENTRY, older, at)) end
    visit(newest, units)
  end

  -- Forgets what returns by `last`, or in the same cell, apart from the `holds` among it.
  function log.forget_until(last, holds)
    if not is_exact then last = last - last % cell + cell - 1 end
    local kept = {}
    holds.each(function(expiry, amount)
      if expiry <= last then kept[#kept + 1] = { amount, expiry } end
    end)
    log.each(function(expiry, amount)
      if expiry > last then kept[#kept + 1] = { amount, expiry } end
    end)
    used = 0
    for _, entry in ipairs(kept) do log.add(entry[1], entry[2]) end
  end

  -- Takes out the cost that was added with this expiry, and gives how much of it was there.
  function log.remove(cost, expiry, may_follow)
    if used <= 0 or expiry <= now then return 0 end
    -- The end of a period may have moved since.
    if #older == 0 and (has_end or may_follow and newest > expiry) then expiry = newest end
    if expiry > newest then return 0 end
    -- A merge may have moved the units to a later expiry, but never out of their cell.
    local passed, found, amount = find(expiry)
    if found - found % cell > expiry then return 0 end
    local returned = cost < amount and cost or amount
    used = used - returned
    if passed > 0 then
      local rest = amount > returned and pack(ENTRY, found, amount - returned) or ''
      older = sub(older, 1, passed - ENTRY_SIZE) .. rest .. sub(older, passed + 1)
      find_oldest()
    elseif amount > returned or #older == 0 then
      units = amount - returned
    else
      newest, units = read(ENTRY, older)
      older = sub(older, ENTRY_SIZE + 1)
    end
    return returned
  end

  return log
end
