import { bucket } from "./bucket.js";
import { bucketLua } from "./bucket.lua.js";
import { fixedWindow } from "./fixed-window.js";
import { fixedWindowLua } from "./fixed-window.lua.js";
import { log } from "./log.js";
import { logLua } from "./log.lua.js";
import { slidingCounter } from "./sliding-counter.js";
import { slidingCounterLua } from "./sliding-counter.lua.js";

/** A verdict's reason, as the script reports it. */
export const REASONS = ["ok", "limit", "too-costly", "blocked"] as const;
const code = (reason: (typeof REASONS)[number]): number => REASONS.indexOf(reason);

const twins: [number, string][] = [
  [log.code, logLua],
  [fixedWindow.code, fixedWindowLua],
  [slidingCounter.code, slidingCounterLua],
  [bucket.code, bucketLua],
];

/**
 * Defines `algorithm` and `judge`, given `now`, `NEVER`, `floor` and `history`. Redis makes a script's
 * functions anew on each call, so `algorithm` makes only those that the call uses.
 * `judge` returns the reason, what remains, the reset time and the delay or retry time.
 */
export const judgeLua = `
local function algorithm(code)
${twins.map(([twin, lua]) => `if code == ${twin} then ${lua}\nreturn spent, drainedAt, restoredAt, spend end`).join("\n")}
end

local function judge(state, rate, cost, commit)
  local capacity, blocked = rate.capacity, state.blocked
  local left = capacity - rate.spent(state, rate)
  if left < 0 then left = 0 end
  local reason, wait = ${code("ok")}, 0
  if cost > left or blocked > now then
    if cost > capacity then
      reason, wait = ${code("too-costly")}, 1 / 0
    elseif cost > left then
      reason, wait = ${code("limit")}, rate.drainedAt(state, rate, capacity - cost) - now
    end
    if blocked > now then reason, left, wait = ${code("blocked")}, 0, math.max(wait, blocked - now) end
  elseif cost > 0 then
    if rate.queues then wait = math.max(0, rate.restoredAt(state, rate) - now) end
    if commit then
      rate.spend(state, rate, cost)
      left, state.changed = left - cost, true
    end
  end
  local expires = rate.restoredAt(state, rate)
  if blocked > expires then expires = blocked end
  return reason, left, expires > now and expires - now or 0, wait
end`;
