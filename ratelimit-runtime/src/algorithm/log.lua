-- The twin of log.rs, apart from looking and charging, which counter.lua does itself.
--
-- A value is the tag 0xA1, the sum of its entries, the oldest expiry, and then the entries, newest
-- first, as an expiry and its units in 12 bytes. The first 26 bytes, with the newest entry, are all
-- that most ops read or write. A cell is a hundredth of the window, or 1 if the window is fixed.
local function make_log(now)
  local pack, read, sub, ENTRY, log = struct.pack, struct.unpack, string.sub, '<I7I5', {}

  -- Gives the value, what is used, the time until some of it returns, and the newest expiry.
  local function join(used, entries)
    if used <= 0 or #entries == 0 then return false, 0, 0, 0 end
    local oldest = read(ENTRY, entries, #entries - 11)
    return pack('<BI6I7', 0xA1, used, oldest) .. entries, used, oldest - now, (read(ENTRY, entries))
  end

  function log.wait(needed, value, size, newest)
    for at = size - 11, 27, -12 do
      local expiry, returning = read(ENTRY, value, at)
      needed = needed - returning
      if needed <= 0 then return expiry - now end
    end
    return newest - now
  end

  -- Leaves one entry in each cell.
  function log.compact(entries, cell)
    local kept, used, expiry, sum = {}, 0, read(ENTRY, entries)
    for at = 13, #entries + 1, 12 do
      local earlier, more = -cell, 0
      if at < #entries then earlier, more = read(ENTRY, entries, at) end
      if earlier - earlier % cell == expiry - expiry % cell then
        sum = math.min(sum + more, 2 ^ 40 - 1)
      else
        kept[#kept + 1], used = pack(ENTRY, expiry, sum), used + sum
        expiry, sum = earlier, more
      end
    end
    return join(used, sub(table.concat(kept), 1, 160 * 12))
  end

  -- Gives nil if the charge is no longer there.
  function log.refund(expiry, cost, cell, used, value, size, found, held)
    if used == 0 or expiry <= now or expiry > found then return end
    local entries, at = pack(ENTRY, found, held) .. sub(value, 27, size), 1
    while at + 12 < #entries do
      local earlier, more = read(ENTRY, entries, at + 12)
      if earlier < expiry then break end
      at, found, held = at + 12, earlier, more
    end
    if found - found % cell > expiry then return end
    local returned = math.min(cost, held)
    local rest = held > returned and pack(ENTRY, found, held - returned) or ''
    return join(used - returned, sub(entries, 1, at - 1) .. rest .. sub(entries, at + 12))
  end

  return log
end
