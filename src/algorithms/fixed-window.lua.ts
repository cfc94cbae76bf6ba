import { fixedWindow } from "./fixed-window.js";
import type { Twin } from "./twin.lua.js";

export const WINDOW_END = "(spent > 0 and stamp - stamp % per + per or NEVER)";

export const fixedWindowTwin: Twin = {
  code: fixedWindow.code,
  spent: `used = now < ${WINDOW_END} and spent or 0`,
  drainedAt: `time = ${WINDOW_END}`,
  restoredAt: `time = ${WINDOW_END}`,
  spend: "spent, stamp = used + cost, now > stamp and now or stamp",
};
