import { MAX_UNITS } from "../options/limit.js";
import { badValue, type Place } from "../options/option-error.js";
import { isRecord, ownValue, readRecord, readWhole } from "../options/read.js";
import { digest } from "../stores/digest.js";
import { asReservation, type Counter, isLeased, type Step, stepOf, Verb, withVerb } from "../stores/store.js";

/** Whom to count. `42` and `"42"` are one key. */
export type KeyValue = string | number | bigint;
/** One key for all limits, or one for each, by the limit's name. */
export type Key = KeyValue | Readonly<Record<string, KeyValue>>;
/** One cost for all limits, or one for each, by the limit's name. A cost left out is 1. */
export type Cost = number | Readonly<Record<string, number | undefined>>;

export interface CheckOptions {
  cost?: Cost;
}

const MAX_PLAIN_KEY_LENGTH = 128;
const MAX_KEY_LENGTH = 2 ** 20;
const KEY: Place = ["key"];
const COST: Place = ["cost"];

export function isPlainKey(key: unknown): key is string {
  return typeof key === "string" && key.length > 0 && key.length <= MAX_PLAIN_KEY_LENGTH;
}

/** The key as stores get it: a short text. */
export function readKey(key: unknown, place: Place): string {
  if (isPlainKey(key)) return key;
  if (typeof key === "bigint" || Number.isSafeInteger(key)) return readKey(String(key), place);
  if (typeof key === "string" && key.length > 0 && key.length <= MAX_KEY_LENGTH) return digest(key);
  throw badValue(place, key, "Give a text of 1 to 1,048,576 characters, or a whole number.");
}

export function readCost(cost: unknown, place: Place): number {
  return cost === undefined ? 1 : readWhole(cost, place, 0, MAX_UNITS);
}

/** The cost among a call's options. `check(key, 5)` and a misspelt `cost` must not pass as a cost of 1. */
export function costOption(options: unknown): unknown {
  if (options === undefined) return undefined;
  const cost = (options as CheckOptions | null)?.cost;
  return cost !== undefined ? cost : readRecord(options, [], ["cost"]).cost;
}

/** Reads what `settle` was given, into the cost of each step: `undefined` where it was left out. */
export function readActualCost(cost: unknown, steps: readonly Step[]): (step: Step) => number | undefined {
  if (!isRecord(cost)) {
    const actual = cost === undefined ? undefined : readCost(cost, COST);
    return () => actual;
  }
  const given = Object.entries(
    readRecord(
      cost,
      COST,
      steps.map(({ counter }) => counter.name),
    ),
  );
  const byName = new Map(
    given.map(([name, one]) => [name, one === undefined ? one : readCost(one, [...COST, name])]),
  );
  return ({ counter }) => byName.get(counter.name);
}

/** A reservation takes one slot of a concurrency limit, whatever its cost. */
export function amountFor(counter: Counter, cost: number): number {
  return isLeased(counter) ? 1 : cost;
}

/** Turns the arguments of a limiter's calls into steps. It throws before anything is charged. */
export class StepReader {
  readonly #names: string[];

  constructor(private readonly counters: readonly Counter[]) {
    this.#names = counters.map((counter) => counter.name);
  }

  /** A step for every limit. */
  charges(verb: Verb.Charge | Verb.Peek, key: unknown, cost: unknown): Step[] {
    const { counters } = this;
    if (counters.length === 1 && typeof key === "string" && typeof cost !== "object")
      return [stepOf(verb, counters[0], readKey(key, KEY), amountFor(counters[0], readCost(cost, COST)))];
    const keys = this.#byName(key, KEY);
    const costs = this.#byName(cost, COST);
    const oneKey = keys ? "" : readKey(key, KEY);
    const oneCost = costs ? 0 : readCost(cost, COST);
    return counters.map((counter) => {
      const ownKey = keys ? readKey(ownValue(keys, counter.name), [...KEY, counter.name]) : oneKey;
      const ownCost = costs ? readCost(ownValue(costs, counter.name), [...COST, counter.name]) : oneCost;
      return stepOf(verb, counter, ownKey, amountFor(counter, ownCost));
    });
  }

  /** Charges that can be refunded. */
  reservations(key: unknown, cost: unknown): Step[] {
    return this.charges(Verb.Charge, key, cost).map(asReservation);
  }

  /** A step for each limit that the key names: one user can be blocked without their organisation. */
  edits(verb: Verb.Block | Verb.Reset, key: unknown, amount: number): Step[] {
    const keys = this.#byName(key, KEY);
    const named = keys ? this.counters.filter(({ name }) => Object.hasOwn(keys, name)) : this.counters;
    if (named.length === 0) throw badValue(KEY, key, `Name at least one of: ${this.#names.join(", ")}.`);
    return (keys ? new StepReader(named) : this)
      .charges(Verb.Peek, key, 0)
      .map((step) => withVerb(step, verb, amount));
  }

  #byName(value: unknown, place: Place): Record<string, unknown> | undefined {
    return isRecord(value) ? readRecord(value, place, this.#names) : undefined;
  }
}
