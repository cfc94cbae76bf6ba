import { arithmeticLua } from "./arithmetic.lua.js";
import { windowEndLua } from "./fixed-window.lua.js";

/** `first` is the previous window's count. */
export const slidingCounterLua = `
${arithmeticLua}
${windowEndLua}

local function spent(state, rate)
  local per = rate.per
  local left = windowEnd(state, rate) - (now > state.stamp and now or state.stamp)
  if left > 0 then return state.spent + divide(state.first, left, per - 1, per) end
  return left > -per and divide(state.spent, left + per, per - 1, per) or 0
end

local function drainedAt(state, rate, target)
  local ending = windowEnd(state, rate)
  if state.spent <= target then return ending - divide(target - state.spent, rate.per, 0, state.first) end
  return ending + rate.per - divide(target, rate.per, 0, state.spent)
end

local function restoredAt(state, rate)
  return windowEnd(state, rate) + rate.per
end

local function spend(state, rate, cost)
  local ending = windowEnd(state, rate)
  if now >= ending then
    state.first, state.spent = now < ending + rate.per and state.spent or 0, 0
  end
  state.spent = state.spent + cost
  if now > state.stamp then state.stamp = now end
end`;
