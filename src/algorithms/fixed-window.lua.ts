import { fixedWindow } from "./fixed-window.js";
import { CLEAR_SPENDING, type Twin } from "./twin.lua.js";

export const WINDOW_END = "(stamp > NEVER and stamp - stamp % per + per or NEVER)";

export const fixedWindowTwin: Twin = {
  code: fixedWindow.code,
  spent: `used = now < ${WINDOW_END} and spent or 0`,
  drainedAt: `time = ${WINDOW_END}`,
  restoredAt: `time = ${WINDOW_END}`,
  spend: "spent, stamp = used + cost, now > stamp and now or stamp",
  refund: `
    if used > 0 and ticketAt >= stamp - stamp % per then
      spent = spent - amount
      if spent <= 0 then ${CLEAR_SPENDING} end
    end`,
};
