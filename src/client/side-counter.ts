import type { Rate } from "../algorithms/algorithm.js";
import { type Counter, Kind, Operation } from "../algorithms/operation.js";
import { blankReceipt } from "../algorithms/receipt.js";
import type { Rule } from "../engine/rule.js";

/** A log that the client keeps in the store, beside the counts of a rule's limits. */
export interface SideCounter {
  readonly counter: Counter;
  readonly rate: Rate;
}

export function openSideCounter(rule: Rule, name: string, limit: number, perMs: number): SideCounter {
  const [{ counter, rate }] = rule.overrides.read(
    { name: `$${name}`.slice(0, 100).toWellFormed(), limit, per: `${perMs}ms` },
    [],
  );
  // As with a concurrency limit, its denials are not cached, and its units are neither restored nor reported as lost.
  return { counter, rate: { ...rate, maxHoldMs: perMs } };
}

export const reserveOn = ({ counter, rate }: SideCounter, key: string, amount: number): Operation =>
  new Operation(Kind.Reserve, counter, rate, key, amount, blankReceipt(amount));
