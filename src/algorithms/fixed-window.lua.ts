export const windowEndLua = `
local function windowEnd(state, rate)
  return floor(state.stamp / rate.per) * rate.per + rate.per
end`;

export const fixedWindowLua = `
${windowEndLua}
local drainedAt, restoredAt = windowEnd, windowEnd

local function spent(state, rate)
  return now < windowEnd(state, rate) and state.spent or 0
end

local function spend(state, rate, cost)
  state.spent = spent(state, rate) + cost
  if now > state.stamp then state.stamp = now end
end`;
