import { isCharge } from "../../algorithms/operation.js";
import { type Call, WITHDRAWN } from "../contract/driver.js";
import { Attempt, type Items, type KeyedCall, type Mark, type TimeRange } from "./attempt.js";
import type { KeyMemory } from "./guesses.js";

/** Calls that share a read and a write. A call on one of its keys joins it, rather than conflict with it. */
export interface Transaction {
  readonly calls: KeyedCall[];
  readonly keys: Set<string>;
  /** How long its latest read took. */
  readMs: number;
  /** The write that it is waiting for. */
  writing?: SentWrite | undefined;
  /** Since its last write went through: the values that it last read, and how often each key was found changed. */
  lost?:
    | { values: Map<string, Buffer | undefined>; changes: Map<string, number>; conflicts: number }
    | undefined;
  /** The most keys in its next attempt. */
  maxKeys: number;
}

export interface SentWrite {
  readonly attempt: Attempt;
  readonly mark: Mark;
  readonly transaction: Transaction;
  readonly calls: Call[];
  readonly sentAt: number;
}

/** The keys of one attempt. */
export interface Wanted {
  /** Sorted. */
  readonly keys: string[];
  readonly memoryOf: ReadonlyMap<string, KeyMemory>;
  /** In the order of the keys. */
  readonly memories: KeyMemory[];
  readonly sentAt: number;
}

/** What those keys hold, as it was read or guessed. */
export interface Reading {
  readonly wanted: Wanted;
  readonly items: Items;
  readonly time: TimeRange;
  readonly guessed: boolean;
}

/** Takes the keys of as many of the first calls as fit, and restarts those calls' timeout: contention is no failure. */
export function beginAttempt({ calls, maxKeys }: Transaction): Wanted {
  const sentAt = performance.now();
  const memoryOf = new Map<string, KeyMemory>();
  for (let index = 0; index < calls.length && (index === 0 || memoryOf.size < maxKeys); index++) {
    const { call, keys } = calls[index];
    call.sentAt = sentAt;
    for (const [place, key] of keys.entries()) memoryOf.set(key, call.records?.[place] ?? memoryOf.get(key));
  }
  const keys = [...memoryOf.keys()].sort();
  return { keys, memoryOf, memories: keys.map((key) => memoryOf.get(key)), sentAt };
}

/** Runs the first calls whose callers still wait, as far as the reading has their keys. */
export function attemptOn(transaction: Transaction, { wanted, items, time }: Reading): Attempt {
  const attempt = new Attempt(wanted.keys, items, time);
  for (const keyed of dropWithdrawn(transaction)) if (!attempt.add(keyed)) break;
  return attempt;
}

/** While a window may or may not have ended, a charge could be booked to the wrong one. That is soon over. */
export function msToClearEdge(transaction: Transaction, time: TimeRange): number {
  const call = dropWithdrawn(transaction)[0]?.call;
  if (!call) return 0;
  const [{ kind, rate }] = call.operations;
  const earliest = time.earliest(rate.perMs);
  const edge = isCharge(kind) && earliest < time.latest && rate.algorithm.creditEndsAt?.(rate, earliest);
  return edge && edge <= time.latest && edge - earliest <= (call.patienceMs ?? 0) ? edge - earliest + 1 : 0;
}

/** Fewer keys are less likely to conflict again, unless the first call needs the only ones that keep changing. */
export function noteConflict(
  transaction: Transaction,
  keys: string[],
  items: Items,
  changed: string[],
  mostKeys: number,
): void {
  const { calls, lost } = transaction;
  const isNeeded = changed.length > 0 && changed.every((key) => calls[0].keys.includes(key));
  transaction.maxKeys = isNeeded ? mostKeys : transaction.maxKeys / 2;
  const values = new Map(keys.map((key, index) => [key, items[index]?.value]));
  transaction.lost = { values, changes: lost?.changes ?? new Map(), conflicts: (lost?.conflicts ?? 0) + 1 };
  for (const { call } of calls) Object.assign(call, { sentAt: 0, mayHaveRun: false });
}

/** Those that differ from what the transaction read before its last conflict. It counts them. */
export function changedKeys({ lost }: Transaction, keys: string[], items: Items): string[] {
  if (!lost) return [];
  const changed = keys.filter((key, index) => {
    const [before, value] = [lost.values.get(key), items[index]?.value];
    return lost.values.has(key) && value !== undefined && !before?.equals(value);
  });
  for (const key of changed) lost.changes.set(key, (lost.changes.get(key) ?? 0) + 1);
  return changed;
}

const isWithdrawn = ({ call }: KeyedCall): boolean => call.withdrawn;

/** Ends the calls whose callers no longer wait, and returns the rest. */
export function dropWithdrawn({ calls }: Transaction): KeyedCall[] {
  if (!calls.some(isWithdrawn)) return calls;
  const all = calls.splice(0);
  for (const keyed of all) if (!isWithdrawn(keyed)) calls.push(keyed);
  for (const { call } of all.filter(isWithdrawn)) call.reject(WITHDRAWN);
  return calls;
}

/** Takes out the calls whose callers still wait, so that they can be sent anew. */
export function takeWaiting({ calls }: Transaction): KeyedCall[] {
  const all = calls.splice(0);
  for (const keyed of all) if (isWithdrawn(keyed)) calls.push(keyed);
  return all.filter((keyed) => !isWithdrawn(keyed));
}
