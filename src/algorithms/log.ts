import type { Algorithm } from "./algorithm.js";
import { spanStart } from "./arithmetic.js";
import { Cell, type StatePage } from "./state.js";

// The newest entry lives in the row, as Stamp and NewestUnits, so most checks touch nothing else.
// Older entries are the row's history: [index of the oldest live entry, time, units, time, units, …].
const enum Log {
  NewestUnits = Cell.First,
  OldestAt = Cell.Second,
}

/** Drops the entries stamped `cutoff` or earlier. */
function expire(page: StatePage, row: number, cutoff: number): void {
  const { cells } = page;
  const at = row * Cell.Count;
  const history = page.history(row);
  if (history === undefined || cells[at + Cell.Stamp] <= cutoff) {
    if (cells[at + Cell.Stamp] <= cutoff) page.clearSpending(row);
    return;
  }
  let oldest = history[0];
  for (; oldest < history.length && history[oldest] <= cutoff; oldest += 2) {
    cells[at + Cell.Spent] -= history[oldest + 1];
  }
  if (oldest === history.length) {
    cells[at + Log.OldestAt] = cells[at + Cell.Stamp];
    page.setHistory(row, undefined);
    return;
  }
  cells[at + Log.OldestAt] = history[oldest];
  // Moving the live entries down only once half are dead keeps the cost of a check constant.
  if (oldest * 2 > history.length) {
    history.splice(1, oldest - 1);
    oldest = 1;
  }
  history[0] = oldest;
}

/** Moves the newest entry from the row to the history. */
function archive(page: StatePage, row: number): void {
  const time = page.cells[row * Cell.Count + Cell.Stamp];
  const units = page.cells[row * Cell.Count + Log.NewestUnits];
  const history = page.history(row);
  if (history === undefined) page.setHistory(row, [1, time, units]);
  else history.push(time, units);
}

/**
 * A log of charges, behind both `sliding-window` and `sliding-log`. A merged entry takes the time of
 * its latest charge, so a unit may come back late but never early.
 */
export const log: Algorithm = {
  code: 0,

  spent(page, row, rate, now) {
    const at = row * Cell.Count;
    if (page.cells[at + Log.OldestAt] <= now - rate.perMs) expire(page, row, now - rate.perMs);
    return page.cells[at + Cell.Spent];
  },

  drainedAt(page, row, rate, target) {
    const at = row * Cell.Count;
    let excess = page.cells[at + Cell.Spent] - target;
    if (excess === 1) return page.cells[at + Log.OldestAt] + rate.perMs;
    const history = page.history(row);
    if (history !== undefined) {
      for (let entry = history[0]; entry < history.length; entry += 2) {
        excess -= history[entry + 1];
        if (excess <= 0) return history[entry] + rate.perMs;
      }
    }
    return page.cells[at + Cell.Stamp] + rate.perMs;
  },

  restoredAt(page, row, rate) {
    return page.cells[row * Cell.Count + Cell.Stamp] + rate.perMs;
  },

  spend(page, row, rate, now, cost) {
    const { cells } = page;
    const at = row * Cell.Count;
    const stamp = cells[at + Cell.Stamp];
    const time = Math.max(now, stamp);
    if (stamp < spanStart(time, rate.sliceMs) && cells[at + Cell.Spent] > 0) {
      archive(page, row);
      cells[at + Log.NewestUnits] = 0;
    }
    if (cells[at + Log.NewestUnits] === cells[at + Cell.Spent]) cells[at + Log.OldestAt] = time;
    cells[at + Cell.Stamp] = time;
    cells[at + Log.NewestUnits] += cost;
    cells[at + Cell.Spent] += cost;
  },
};
