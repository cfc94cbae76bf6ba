/** `first` is the newest entry's units and `second` the oldest entry's time. */
export const logLua = `
local entry, append = history()

local function spent(state, rate)
  local cutoff = now - rate.per
  if state.second <= cutoff and state.spent > 0 then
    state.changed = true
    if state.stamp <= cutoff then
      state.stamp, state.spent, state.first, state.second = NEVER, 0, 0, 0
      state.oldest = state.ending
      return 0
    end
    state.second = state.stamp
    while state.oldest < state.ending do
      local time, units = entry(state, state.oldest)
      if time > cutoff then
        state.second = time
        break
      end
      state.spent, state.oldest = state.spent - units, state.oldest + 2
    end
  end
  return state.spent
end

local function drainedAt(state, rate, target)
  local excess = state.spent - target
  if excess == 1 then return state.second + rate.per end
  for index = state.oldest, state.ending - 1, 2 do
    local time, units = entry(state, index)
    excess = excess - units
    if excess <= 0 then return time + rate.per end
  end
  return state.stamp + rate.per
end

local function restoredAt(state, rate)
  return state.stamp + rate.per
end

local function spend(state, rate, cost)
  local stamp, total, newest = state.stamp, state.spent, state.first
  local time = now > stamp and now or stamp
  if stamp < time - time % rate.slice and total > 0 then
    append(state, stamp, newest)
    newest = 0
  end
  if newest == total then state.second = time end
  state.stamp, state.first, state.spent = time, newest + cost, total + cost
end`;
