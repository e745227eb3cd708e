
-- The twin of counter.rs, and the loop over the steps that wire.rs packs.
--   ARGV[1]  two bytes a step: its flags, and the number of its key
--   ARGV[2]  the action and terms of each step whose flags say that they differ from the last
-- The reply has four doubles for each step that is not a mere test: used, reset, the wait (0 if
-- it fits, -1 if it never can), and then the expiry if it fits or else what is left of a ban.
local NEW_TERMS, FIRST_OF_CHECK, REPORTED = 4, 2, 1
local PEEK, CHARGE, FORCE, REFUND, CONFIRM, UNBAN = 0, 2, 3, 4, 5, 6 -- Test is 1, and Reset is 7.
local FIXED, TOKEN_BUCKET = 1, 2
-- A ban is 21 bytes before the usage: a tag, `until`, `pending` and `pending_until`.
local BAN_TAG, BAN = 0xA3, '<BI7I6I7'

local steps, terms_at = { string.byte(ARGV[1], 1, -1) }, 1
local action, shadow, provisional, ban_for, receipt, blocked
local look, wait, charge, refund, ends, adopt_count
local twins, bans, reply, replied = {}, {}, {}, 0

for step = 1, #steps, 2 do
  local flags = steps[step]
  key = steps[step + 1]
  if flags >= NEW_TERMS then
    flags = flags - NEW_TERMS
    local algorithm
    action, algorithm, shadow, provisional, window, count, capacity, cost, ban_for, receipt, terms_at =
      read('<BBBBdddddd', ARGV[2], terms_at)
    fixed = algorithm == FIXED
    -- A call pays for setting up only the algorithms that it uses.
    local make = algorithm == TOKEN_BUCKET and bucket or log
    local twin = twins[make] or { make() }
    twins[make] = twin
    look, wait, charge, refund, ends, adopt_count = twin[1], twin[2], twin[3], twin[4], twin[5], twin[6]
  end
  if flags >= FIRST_OF_CHECK then flags, blocked = flags - FIRST_OF_CHECK, false end

  -- Usage alone is 1 or 2 bytes over a multiple of 12, so the length rules out most bans.
  local value, ban = values[key], bans[key]
  if value and #value % 12 > 8 and #value >= 21 and not ban and string.byte(value) == BAN_TAG then
    local _, banned_until, pending, pending_until = read(BAN, value)
    if banned_until < HORIZON and pending_until < HORIZON then
      ban = { ends = banned_until, pending = pending, pending_until = pending_until }
      bans[key], values[key] = ban, sub(value, 22)
    end
  end

  local reset, verdict, last = look(), 0, 0
  if action <= CHARGE then
    local excess, banned = used + cost - capacity, ban and ban.ends > now and ban.ends - now or 0
    if cost > capacity or capacity == 0 then
      verdict, last = -1, banned
    elseif excess > 0 or banned > 0 then
      if action ~= PEEK then
        local pending = ban and ban.pending_until > now and ban.pending or 0
        if ban_for > 0 and banned == 0 and excess > pending then
          ban = ban or { pending = 0, pending_until = 0 }
          bans[key], banned, ban.ends, endings[key] = ban, ban_for, now + ban_for, ends()
        end
        if adopt_count then adopt_count() end
        if not endings[key] and call('PTTL', KEYS[key]) == -1 then endings[key] = ends() end
      end
      verdict, last = math.max(banned, excess > 0 and wait(excess) or 0), banned
    elseif action == CHARGE and not blocked then
      if cost > 0 then last, reset = charge() end
      if provisional == 1 then
        ban = ban or { ends = 0, pending = 0, pending_until = 0 }
        ban.pending = math.min((ban.pending_until > now and ban.pending or 0) + cost, MAX_UNITS)
        bans[key], ban.pending_until = ban, math.max(ban.pending_until, now + window)
      end
      if ban then endings[key] = ends() end
    end
    if verdict ~= 0 and shadow == 0 then blocked = true end
  elseif action == FORCE then
    if cost > 0 then last, reset = charge() end
    if ban then endings[key] = ends() end
  elseif action == REFUND then
    refund(receipt)
    reset = look()
  elseif action == CONFIRM then
    if ban then ban.pending, endings[key] = math.max(ban.pending - cost, 0), ends() end
  elseif action == UNBAN then
    if ban then ban.ends, endings[key] = 0, ends() end
  else
    values[key], heads[key], bans[key], endings[key], used, reset = false, nil, nil, 0, 0, 0
  end

  if flags == REPORTED then
    reply[replied + 1], reply[replied + 2], reply[replied + 3], reply[replied + 4] = used, reset, verdict, last
    replied = replied + 4
  end
end

local ttl_ending, ttl
for index = 1, #KEYS do
  local head, ending = heads[index], endings[index]
  if ending then
    local value, ban = values[index] or '', bans[index]
    if head then value = head .. sub(value, 27) end
    if ban and (ban.ends > now or ban.pending > 0 and ban.pending_until > now) then
      value = pack(BAN, BAN_TAG, ban.ends, ban.pending, ban.pending_until) .. value
      ending = math.max(ending, ban.ends, ban.pending > 0 and ban.pending_until or 0)
    end
    if ending <= now then
      call('DEL', KEYS[index])
    else
      -- As text, since some versions pass a large number on in exponent form. The extra
      -- milliseconds cover rounding, here and in the clock that Redis expires keys by.
      if ending ~= ttl_ending then ttl_ending, ttl = ending, string.format('%d', (ending - now) / 1000 + 2) end
      call('PSETEX', KEYS[index], ttl, value)
    end
  elseif head then
    call('SETRANGE', KEYS[index], '0', head)
  end
end

return pack('<' .. string.rep('d', replied), unpack(reply))
