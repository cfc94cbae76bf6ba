-- The twin of calendar.ts: one count, which starts again with each day, week, month or year.
--
-- Redis knows no calendar, so the client sends `rate.bounds`: the times at which the periods around now begin.
local Arithmetic = require("arithmetic")
local Extras = require("extras")
local FixedWindow = require("fixed-window")
local State = require("state")
local Usage = require("usage")

local Calendar = {}

local END = "first"
local BEFORE_BRIDGE = "second"

-- The place in `rate.bounds` at which the deadline's period ends.
local PRESENT_END = 3

local SPARE_MS = 3 * 3600000

-- The start and the end of the period that holds `time`. Beyond the bounds, it is taken to begin at `time`.
local function period_at(rate, time)
  local bounds, starts_at, ends_at = rate.bounds, time, time
  for index = 2, #bounds do
    if bounds[index - 1] <= time and time < bounds[index] then
      starts_at, ends_at = bounds[index - 1] + 0.0, bounds[index] + 0.0
    end
  end
  return starts_at, ends_at
end

-- What still counts once the key's period is over, and until when.
local function carried_over(state, rate)
  local total, ended_at = state.spent, state[END]
  if total <= 0 then return 0, ended_at end
  local starts_at, ends_at = period_at(rate, ended_at)
  if starts_at == ended_at then return 0, ended_at end
  local early = state.stamp < starts_at and total or math.min(total, state[BEFORE_BRIDGE])
  local length_ms = ends_at - starts_at
  local share = Arithmetic.divide(early, ended_at - starts_at, length_ms - 1, length_ms)
  return total - early + share, ends_at
end

function Calendar.used(state, rate, now)
  if now < state[END] then return state.spent end
  local carried, ends_at = carried_over(state, rate)
  return now < ends_at and carried or 0
end

function Calendar.drained_at(state, rate, target)
  local carried, ends_at = carried_over(state, rate)
  return carried > target and ends_at or state[END]
end

function Calendar.restored_at(state, rate)
  if state.spent == 0 then return State.NEVER end
  return Calendar.drained_at(state, rate, 0)
end

function Calendar.spend(state, rate, now, cost, used)
  local time = now > state.stamp and now or state.stamp
  -- Most keys' periods end with the present one, and have no bridge. Seeing that here saves a check 5,000 instructions.
  if time < state[END] and used ~= 0 and state[END] == rate.bounds[PRESENT_END] then
    state.spent, state.stamp = used + cost, time
    return state[END]
  end
  if now >= state[END] or used == 0 then
    local starts_at, ends_at = period_at(rate, time)
    if now >= state[END] then Usage.begin_period(state, starts_at, used) end
    state[END], state[BEFORE_BRIDGE] = math.max(ends_at, time + 1), 0
  else
    local starts_at = period_at(rate, state[END])
    if state.stamp < starts_at and starts_at <= now then state[BEFORE_BRIDGE] = math.max(0, used) end
  end
  state.spent, state.stamp = used + cost, time
  return Calendar.drained_at(state, rate, 0)
end

-- Gives the key the period that ended at `ended_at`, if `time` is in it and the key was not charged then.
local function open_last_period(state, rate, ended_at, time)
  local starts_at, granted, foreign, _, previous_end = Extras.usage(state)
  local last_start = period_at(rate, ended_at - 1)
  last_start = math.max(last_start, previous_end)
  if time < last_start then return end
  if time >= state[END] then
    local used = Calendar.used(state, rate, time)
    Calendar.spend(state, rate, time, 0, used)
  elseif time < starts_at then
    Extras.set_usage(state, starts_at, granted, foreign, last_start, math.min(ended_at, starts_at), 0, 0)
  end
end

function Calendar.spend_earlier(state, rate, now, cost, earlier)
  local starts_at, ends_at = period_at(rate, now)
  local used = Calendar.used(state, rate, now)
  local time = math.min(earlier, now)
  local moved = state[END] > starts_at and state[END] ~= ends_at
  local counts = time >= starts_at or (moved and now < state[END])
  if counts then
    Calendar.spend(state, rate, moved and now or time, cost, used)
  else
    open_last_period(state, rate, starts_at, time)
  end
  Usage.book(state, time, cost, counts and cost or 0, 0)
end

-- Whether `time` is before the period that holds `now`.
function Calendar.is_over(rate, time, now)
  local starts_at = period_at(rate, now)
  return time < starts_at
end

function Calendar.grant(state, rate, now, units, used)
  Calendar.spend(state, rate, now, -units, used)
end

-- For how long Redis must keep the state, given its reset time.
function Calendar.kept_ms(state, rate, now, reset_ms)
  local ends_at = state[END]
  if ends_at == 0 then ends_at = Extras.get(state, Extras.PREVIOUS_END) end
  if ends_at == 0 then return math.max(0, state.blocked_until - now) end
  return math.max(reset_ms, ends_at + rate.per_ms + SPARE_MS - now)
end

function Calendar.refund(state, rate, now, amount, receipt)
  local restored_at = Calendar.restored_at(state, rate)
  local starts_at = period_at(rate, state[END] - 1)
  local count = state.spent
  if now < math.max(state[END], restored_at) and receipt.at >= starts_at then
    FixedWindow.refund_within(state, amount, receipt)
  end
  local counted = state.spent - count
  Usage.book(state, receipt.at, receipt.generation == 0 and counted < 0 and counted or -amount, counted, 0)
end

return Calendar
