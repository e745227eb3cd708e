
-- The twin of log.rs. A value is a head and then entries of 12 bytes, newest first. The head
-- holds a tag, the sum of the entries and the oldest expiry. With the newest entry it makes the
-- first 26 bytes, which are all that most ops read or write.
local function log()
  local TAG, EXACT_COUNT, CELLS, MAX_SIZE = 0xA1, 128, 100, 14 + 160 * 12
  local HEAD, FRONT, ENTRY = '<BI6I7', '<BI6I7I7I5', '<I7I5'

  -- The oldest live expiry, the newest entry, and where the live entries end.
  local oldest, newest, units, size

  local function look()
    local value = values[key]
    size = value and #value or 0
    if size % 12 == 2 and size >= 26 and size <= MAX_SIZE then
      local tag
      tag, used, oldest, newest, units = read(FRONT, heads[key] or value)
      if tag == TAG and newest > now and newest < HORIZON and oldest <= newest then
        while oldest <= now and size > 26 do
          local later, _, _, expired = read('<I7I5I7I5', value, size - 23)
          used, size = used - expired, size - 12
          oldest = size > 26 and later or newest
        end
        if oldest > now and units > 0 and (used == units) == (size == 26) and used >= units then
          return oldest - now
        end
      end
    end
    used = 0
    return 0
  end

  local function wait(needed)
    if needed == 1 then return oldest - now end
    for at = size - 11, 27, -12 do
      local expiry, returning = read(ENTRY, values[key], at)
      needed = needed - returning
      if needed <= 0 then return expiry - now end
    end
    return newest - now
  end

  -- A key lasts to the end of its newest cell, so a merge never has to renew the TTL.
  local function ends()
    if used == 0 then return 0 end
    if fixed then return newest end
    local cell = window / CELLS
    return newest - newest % cell + cell
  end

  local function entries()
    return pack(ENTRY, newest, units) .. sub(values[key], 27, size)
  end

  local function store(list)
    local value = false
    if used > 0 and #list > 0 then
      newest, oldest = read(ENTRY, list), read(ENTRY, list, #list - 11)
      value = pack(HEAD, TAG, used, oldest) .. list
    else
      used = 0
    end
    values[key], heads[key], endings[key] = value, nil, ends()
  end

  -- Leaves one entry in each cell.
  local function compact(list)
    local cell, kept, expiry, sum = window / CELLS, {}, read(ENTRY, list)
    used = 0
    for at = 13, #list + 1, 12 do
      local earlier, more = -cell, 0
      if at < #list then earlier, more = read(ENTRY, list, at) end
      if earlier - earlier % cell == expiry - expiry % cell then
        sum = math.min(sum + more, MAX_UNITS)
      else
        kept[#kept + 1], used = pack(ENTRY, expiry, sum), used + sum
        expiry, sum = earlier, more
      end
    end
    store(sub(table.concat(kept), 1, MAX_SIZE - 14))
  end

  local function charge()
    local expiry = now + window
    if used == 0 then
      used, newest = cost, expiry
      values[key], heads[key] = pack(FRONT, TAG, cost, expiry, expiry, cost), nil
      endings[key] = ends()
      return expiry, window
    end
    if fixed or newest > expiry then expiry = newest end
    if expiry == newest or capacity > EXACT_COUNT and expiry - expiry % (window / CELLS) <= newest then
      local merged = units + cost
      if merged > MAX_UNITS then merged = MAX_UNITS end
      used, newest, units = used - units + merged, expiry, merged
      if size == 26 then oldest = expiry end
      -- Writing in place pays in a large call. A small one writes whole, which heals a lost TTL.
      if size == #values[key] and #KEYS > 4 then
        heads[key] = pack(FRONT, TAG, used, oldest, newest, units)
        return expiry, oldest - now
      end
      values[key] = pack(FRONT, TAG, used, oldest, newest, units) .. sub(values[key], 27, size)
    elseif size < MAX_SIZE then
      used = used + cost
      local front = pack('<BI6I7I7I5I7I5', TAG, used, oldest, expiry, cost, newest, units)
      values[key], newest = front .. sub(values[key], 27, size), expiry
    else
      compact(pack(ENTRY, expiry, cost) .. entries())
    end
    heads[key], endings[key] = nil, ends()
    return expiry, oldest - now
  end

  local function refund(expiry)
    if used == 0 or expiry <= now or expiry > newest then return end
    local list, at, found, held = entries(), 1, newest, units
    while at + 12 < #list do
      local earlier, more = read(ENTRY, list, at + 12)
      if earlier < expiry then break end
      at, found, held = at + 12, earlier, more
    end
    if found - found % (window / CELLS) > expiry then return end
    local returned = math.min(cost, held)
    local rest = held > returned and pack(ENTRY, found, held - returned) or ''
    used = used - returned
    store(sub(list, 1, at - 1) .. rest .. sub(list, at + 12))
  end

  return look, wait, charge, refund, ends
end
