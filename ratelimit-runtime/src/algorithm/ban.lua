
-- The twin of `Ban` in counter.rs: 21 bytes before the usage, with the tag 0xA3, `ends`, `pending`
-- and `pending_until`.
local function make_bans(now)
  local TAG, LAYOUT, bans = 0xA3, '<BI7I6I7', {}

  function bans.new()
    return { ends = 0, pending = 0, pending_until = 0 }
  end

  -- Gives the usage, and the ban if there is one.
  function bans.split(value)
    if #value < 21 then return value end
    local tag, ends, pending, pending_until = struct.unpack(LAYOUT, value)
    if tag ~= TAG or ends - now > 1e14 or pending_until - now > 1e14 then return value end
    pending = pending_until > now and pending or 0
    return string.sub(value, 22), { ends = ends, pending = pending, pending_until = pending_until }
  end

  -- Gives the whole value, and when it ends.
  function bans.join(ban, usage, usage_ends)
    local ends = math.max(ban.ends, ban.pending > 0 and ban.pending_until or 0)
    if ends <= now then return usage, usage_ends end
    local front = struct.pack(LAYOUT, TAG, ban.ends, ban.pending, ban.pending_until)
    return front .. (usage or ''), math.max(ends, usage_ends)
  end

  return bans
end
