import type { Algorithm, Rate } from "./algorithm.js";
import { quotient, remainder } from "./arithmetic.js";
import { Cell, NEVER, type StatePage } from "./state.js";

// Whole numbers only, so nothing drifts: each millisecond adds Refill to Progress, and each `perMs`
// of Progress gives one unit back. Refill is the limit at the latest charge. Keeping it makes waits
// and the key's expiry true even if the limit changes before the next charge.
const enum Bucket {
  Progress = Cell.First,
  Refill = Cell.Second,
}

function spent(page: StatePage, row: number, rate: Rate, now: number): number {
  const { cells } = page;
  const at = row * Cell.Count;
  const owed = cells[at + Cell.Spent];
  const elapsedMs = now - cells[at + Cell.Stamp];
  if (owed === 0 || elapsedMs <= 0) return owed;
  const refilled = quotient(elapsedMs, cells[at + Bucket.Refill], cells[at + Bucket.Progress], rate.perMs);
  return refilled < owed ? owed - refilled : 0;
}

function drainedAt(page: StatePage, row: number, rate: Rate, target: number): number {
  const { cells } = page;
  const at = row * Cell.Count;
  const refill = cells[at + Bucket.Refill];
  const firstUnit = rate.perMs - cells[at + Bucket.Progress];
  const otherUnits = cells[at + Cell.Spent] - target - 1;
  return cells[at + Cell.Stamp] + quotient(otherUnits, rate.perMs, firstUnit + refill - 1, refill);
}

/** Spending that drains at a steady rate, behind both `token-bucket` and `leaky-bucket`. */
export const bucket: Algorithm = {
  code: 3,
  spent,
  drainedAt,

  restoredAt(page, row, rate) {
    return page.cells[row * Cell.Count + Cell.Spent] === 0 ? NEVER : drainedAt(page, row, rate, 0);
  },

  spend(page, row, rate, now, cost) {
    const { cells } = page;
    const at = row * Cell.Count;
    const owed = spent(page, row, rate, now);
    const time = Math.max(now, cells[at + Cell.Stamp]);
    const elapsedMs = time - cells[at + Cell.Stamp];
    cells[at + Bucket.Progress] =
      owed === 0
        ? 0
        : remainder(elapsedMs, cells[at + Bucket.Refill], cells[at + Bucket.Progress], rate.perMs);
    cells[at + Bucket.Refill] = rate.limit;
    cells[at + Cell.Spent] = owed + cost;
    cells[at + Cell.Stamp] = time;
    return drainedAt(page, row, rate, 0);
  },
};
