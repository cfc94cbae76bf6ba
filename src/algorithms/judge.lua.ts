import { bucketTwin } from "./bucket.lua.js";
import { fixedWindowTwin } from "./fixed-window.lua.js";
import { logTwin } from "./log.lua.js";
import { slidingCounterTwin } from "./sliding-counter.lua.js";
import type { Twin } from "./twin.lua.js";

/** What `left` is set to for a blocked key. */
export const BLOCKED = -1;

const judgeWith = (twin: Twin): string => `
  if code == ${twin.code} then
    local used, time
    if refunding then
      ${twin.spent}
      ${twin.refund}
    end
    if owing then
      local cost = amount
      ${twin.spent}
      ${twin.spend}
    end
    ${twin.spent}
    left = used < capacity and capacity - used or 0
    if times and cost <= left then cost = math.min(cost * times, left - left % cost) end
    if cost > left or blocked > now then
      time = blocked
      if cost > capacity then
        time = -NEVER
      elseif cost > left then
        local target = capacity - cost
        ${twin.drainedAt}
      end
      wait = now - (time > blocked and time or blocked)
      if blocked > now then left = ${BLOCKED} end
    elseif cost > 0 then
      if queues == 1 then
        ${twin.restoredAt}
        if time > now then wait = time - now end
      end
      if commit then
        ${twin.spend}
        left, changed = left - cost, true
      end
    end
    ${twin.restoredAt}
    if blocked > time then time = blocked end
    reset = time > now and time - now or 0
  else`;

/**
 * The twin of `judge`. Given `cost`, `commit`, `refunding` and `owing`, it sets `left`, `reset` and `wait`, which starts at 0:
 * the delay of an allowed cost, or the retry time of a denied one, negated. With `times`, it raises `cost` to as
 * many of that many charges as fit.
 */
export const judgeLua = `${[logTwin, bucketTwin, fixedWindowTwin, slidingCounterTwin]
  .map((twin) => judgeWith(twin).trim())
  .join("")} error('unknown algorithm') end`;
