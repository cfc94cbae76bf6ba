import { WINDOW_END } from "./fixed-window.lua.js";
import { slidingCounter } from "./sliding-counter.js";
import { CLEAR_SPENDING, type Twin } from "./twin.lua.js";

/** `first` is the previous window's count. */
export const slidingCounterTwin: Twin = {
  code: slidingCounter.code,

  spent: `
    local ending = ${WINDOW_END}
    local toGo = ending - (now > stamp and now or stamp)
    if toGo > 0 then
      used = spent + divide(first, toGo, per - 1, per)
    else
      used = toGo > -per and divide(spent, toGo + per, per - 1, per) or 0
    end`,

  drainedAt: `
    if spent <= target then
      time = ending - divide(target - spent, per, 0, first)
    else
      time = ending + per - divide(target, per, 0, spent)
    end`,

  restoredAt: `time = ${WINDOW_END} + (spent > 0 and per or 0)`,

  spend: `
    if now >= ending then first, spent = now < ending + per and spent or 0, 0 end
    spent, stamp = spent + cost, now > stamp and now or stamp`,

  refund: `
    if ticketAt >= ending - per then
      spent = math.max(0, spent - amount)
    elseif ticketAt >= ending - 2 * per then
      first = math.max(0, first - amount)
    end
    if spent + first == 0 then ${CLEAR_SPENDING} end`,
};
