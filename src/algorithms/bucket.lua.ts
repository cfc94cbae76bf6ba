import { bucket } from "./bucket.js";
import type { Twin } from "./twin.lua.js";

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
};
