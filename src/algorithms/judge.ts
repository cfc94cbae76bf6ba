import { Verdict } from "../decision.js";
import type { Rate } from "./algorithm.js";
import { Cell, NEVER, type StatePage } from "./state.js";

/** The time from which the row says nothing that a blank one would not. */
export function expiresAt(page: StatePage, row: number, rate: Rate): number {
  const restoredAt = rate.algorithm.restoredAt(page, row, rate);
  const blockedUntil = page.cells[row * Cell.Count + Cell.BlockedUntil];
  return Math.max(restoredAt, blockedUntil);
}

export function isBlocked(page: StatePage, row: number, now: number): boolean {
  return page.cells[row * Cell.Count + Cell.BlockedUntil] > now;
}

/** Denies the key for this long from now, in place of any earlier block. 0 lifts the block. */
export function block(page: StatePage, row: number, now: number, durationMs: number): void {
  page.cells[row * Cell.Count + Cell.BlockedUntil] = durationMs > 0 ? now + durationMs : NEVER;
}

function available(page: StatePage, row: number, rate: Rate, now: number): number {
  const left = rate.capacity - rate.algorithm.spent(page, row, rate, now);
  return Math.max(left, 0);
}

function resetMs(page: StatePage, row: number, rate: Rate, now: number): number {
  const ms = expiresAt(page, row, rate) - now;
  return Math.max(ms, 0);
}

/** Whether `judge` would allow the cost. */
export function fits(page: StatePage, row: number, rate: Rate, now: number, cost: number): boolean {
  return cost <= available(page, row, rate, now) && !isBlocked(page, row, now);
}

function deny(page: StatePage, row: number, rate: Rate, now: number, cost: number, left: number): Verdict {
  let retryAt = page.cells[row * Cell.Count + Cell.BlockedUntil];
  if (cost > rate.capacity) retryAt = Infinity;
  else if (cost > left)
    retryAt = Math.max(retryAt, rate.algorithm.drainedAt(page, row, rate, rate.capacity - cost));
  const blocked = isBlocked(page, row, now);
  const reason = blocked ? "blocked" : cost > rate.capacity ? "too-costly" : "limit";
  return new Verdict(rate, reason, blocked ? 0 : left, resetMs(page, row, rate, now), retryAt - now);
}

/** Says whether the cost passes under one limit, and with `commit` spends it if it does. */
export function judge(
  page: StatePage,
  row: number,
  rate: Rate,
  now: number,
  cost: number,
  commit: boolean,
): Verdict {
  let left = available(page, row, rate, now);
  if (cost > left || isBlocked(page, row, now)) return deny(page, row, rate, now, cost, left);
  const delayMs = rate.queues && cost > 0 ? resetMs(page, row, rate, now) : 0;
  if (commit && cost > 0) {
    rate.algorithm.spend(page, row, rate, now, cost);
    left -= cost;
  }
  return new Verdict(rate, "ok", left, resetMs(page, row, rate, now), delayMs);
}
