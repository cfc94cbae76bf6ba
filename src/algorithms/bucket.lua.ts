import { arithmeticLua } from "./arithmetic.lua.js";

/** `first` is the progress toward the next unit and `second` the refill. */
export const bucketLua = `
${arithmeticLua}

local function spent(state, rate)
  local owed, elapsed = state.spent, now - state.stamp
  if owed == 0 or elapsed <= 0 then return owed, state.first end
  local refilled, progress = divide(elapsed, state.second, state.first, rate.per)
  if refilled < owed then return owed - refilled, progress end
  return 0, 0
end

local function drainedAt(state, rate, target)
  local refill = state.second
  return state.stamp + divide(state.spent - target - 1, rate.per, rate.per - state.first + refill - 1, refill)
end

local function restoredAt(state, rate)
  return state.spent == 0 and NEVER or drainedAt(state, rate, 0)
end

local function spend(state, rate, cost)
  local owed, progress = spent(state, rate)
  state.spent, state.first, state.second = owed + cost, progress, rate.limit
  if now > state.stamp then state.stamp = now end
end`;
