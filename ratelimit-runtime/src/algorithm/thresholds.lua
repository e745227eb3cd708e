-- The twin of `Told` in thresholds.rs, in a key of its own. `thresholds` is the op's percentages, with its
-- included count as `count`.
--
-- A value is the tag and when the period ends. Then come its counts, the one in force first, each with the
-- highest percentage that needs no telling.
local function make_told(now, values, endings)
  local TAG, HEAD, HEAD_SIZE, COUNT, COUNT_SIZE = 0xA8, '<BI7', 8, '<I5B', 6
  local MAX_COUNTS, FOREIGN = 4, 1e14
  local pack, read, sub = struct.pack, struct.unpack, string.sub

  -- The highest threshold that `usage` has reached of `count`, up to `most`. 0 if there is none.
  local function reached(thresholds, usage, count, most)
    local highest = 0
    for _, percent in ipairs(thresholds) do
      if percent <= most and 100 * usage >= percent * count then highest = percent end
    end
    return highest
  end

  -- Gives the counts, or nil if the value is not of a period that is running.
  local function open(value)
    if not value or #value <= HEAD_SIZE or (#value - HEAD_SIZE) % COUNT_SIZE > 0 then return end
    local tag, ends = read(HEAD, value)
    if tag == TAG and ends > now and ends - now <= FOREIGN then return sub(value, HEAD_SIZE + 1) end
  end

  local function is_top_up(counts, count)
    for at = 1, #counts, COUNT_SIZE do
      if read(COUNT, counts, at) == count then return false end
    end
    return count > read(COUNT, counts)
  end

  local function adopt(counts, thresholds, usage)
    local count, old_count, old_told = thresholds.count, read(COUNT, counts)
    if count == old_count then return counts end
    local told = reached(thresholds, usage, count, old_told)
    for at = 1, #counts, COUNT_SIZE do
      local known, known_told = read(COUNT, counts, at)
      if known == count then
        if count > old_count or known_told > told then told = known_told end
        counts = sub(counts, 1, at - 1) .. sub(counts, at + COUNT_SIZE)
        break
      end
    end
    return pack(COUNT, count, told) .. sub(counts, 1, (MAX_COUNTS - 1) * COUNT_SIZE)
  end

  -- Follows an op that has left something used, until `ends`. Both usages are final ones. Gives what had
  -- been told, and what has been reached.
  return function(key, thresholds, was_empty, usage_before, usage, ends, is_judged, is_telling)
    local counts = not was_empty and open(values[key]) or pack(COUNT, thresholds.count, 0)
    if is_judged or is_top_up(counts, thresholds.count) then counts = adopt(counts, thresholds, usage_before) end
    local count, told = read(COUNT, counts)
    local highest = count > 0 and reached(thresholds, usage, count, 255) or 0
    if is_telling and highest > told then counts = pack(COUNT, count, highest) .. sub(counts, COUNT_SIZE + 1) end
    local value = pack(HEAD, TAG, ends) .. counts
    if value ~= values[key] then values[key], endings[key] = value, ends end
    return told, highest
  end
end
