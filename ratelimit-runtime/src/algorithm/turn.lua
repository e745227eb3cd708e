
-- The twin of turn.rs. A value is the tag, the waiter's id, its arrival, and when the mark lapses.
-- `step` is 0 to ask, 1 to mark and 2 to unmark. Gives what `counter.apply` does.
local function take_turn(now, values, endings, key, step, id, waited)
  local TAG, LAYOUT, SIZE, MARK_LASTS = 0xA7, '<BI7I7I7', 22, 2000000
  local ASK, MARK = 0, 1
  local arrival = math.max(now - waited, 0)
  local is_own = false
  if values[key] and #values[key] == SIZE then
    local tag, marked_id, marked_arrival, lapses = struct.unpack(LAYOUT, values[key])
    if tag == TAG and lapses > now and lapses <= now + MARK_LASTS then
      is_own = marked_id == id
      local is_older = marked_arrival < arrival or marked_arrival == arrival and marked_id < id
      if is_older and not is_own then return 0, 0, 0, lapses - now, 0 end
    end
  end
  if step == MARK or step == ASK and is_own then
    values[key], endings[key] = struct.pack(LAYOUT, TAG, id, arrival, now + MARK_LASTS), now + MARK_LASTS
  elseif is_own then
    values[key], endings[key] = false, 0
  end
  return is_own and 1 or 0, 0, 0, 0, 0
end
