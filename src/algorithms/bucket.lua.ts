import { bucket } from "./bucket.js";
import { CLEAR_SPENDING, type Twin } from "./twin.lua.js";

const drainedAt = (target: string): string =>
  `stamp + divide(spent - ${target} - 1, per, per - first + second - 1, second)`;

/** `first` is the progress toward the next unit and `second` the refill. */
export const bucketTwin: Twin = {
  code: bucket.code,

  spent: `
    local refilled, progress = 0, first
    if spent > 0 and now > stamp then refilled, progress = divide(now - stamp, second, first, per) end
    used = refilled < spent and spent - refilled or 0`,

  drainedAt: `time = ${drainedAt("target")}`,

  restoredAt: `time = spent > 0 and ${drainedAt("0")} or NEVER`,

  spend: `
    first, second = used > 0 and progress or 0, limit
    spent, stamp = used + cost, now > stamp and now or stamp`,

  refund: `
    local whole, part = divide(math.max(0, math.max(now, stamp) - ticketAt), math.max(limit, second), 0, per)
    local own = ticketCost - whole
    if own > 0 then
      spent = spent - math.min(amount, own)
      if own <= amount then first = first - part end
      if first < 0 then first, spent = first + per, spent + 1 end
      if spent <= 0 then ${CLEAR_SPENDING} end
    end`,
};
