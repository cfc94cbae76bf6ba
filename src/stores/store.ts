import type { Rate } from "../algorithms/algorithm.js";
import type { Verdict } from "../decision.js";
import type { EventListener } from "../events.js";

/** A limit, and the name under which its keys are counted. */
export interface Counter extends Rate {
  /** Counters with one id share their counts, whatever their sizes. Printable ASCII, with no braces. */
  readonly id: string;
}

export const enum Verb {
  /** Spends `amount`, if every charge in the list fits. */
  Charge,
  /** Says whether `amount` would fit. */
  Peek,
  /** Denies the key for `amount` milliseconds. 0 lifts its block. */
  Block,
  /** Forgets the key. */
  Reset,
}

/** One thing to do to one key of one counter. */
export interface Step<C extends Counter = Counter> {
  readonly verb: Verb;
  readonly counter: C;
  readonly key: string;
  readonly amount: number;
}

/** The most steps in one list. */
export const MAX_STEPS = 2000;

/** Where counts are kept. Make one with `memoryStore` or `redisStore`. */
export interface Store<C extends Counter = Counter> {
  /** Whether other processes can see the counts. */
  readonly shared: boolean;
  /** Equal for two stores that were made with the same settings. It holds no secret. */
  readonly address?: string;
  /** Prepares a counter for use in this store's steps. Does no I/O. */
  open(counter: Counter): C;
  /**
   * The one primitive: runs the steps atomically at the store's time and gives a verdict for each.
   * Either every charge is made or none. No two steps name the same key of the same counter.
   */
  apply(steps: readonly Step<C>[]): Verdict[] | Promise<Verdict[]>;
  /**
   * Registers a limiter, and returns the function that takes it off. When the last one goes, the store
   * lets go of its timers and connections; the next one brings them back.
   */
  attach(listener: EventListener): () => Promise<void>;
  /** Ends the store for good, once the work under way is done. A client passed in stays open. */
  close(): Promise<void>;
}

export function closedError(what: "store" | "limiter"): Error {
  return new Error(`headgate: the ${what} is closed. Make a new one, or close it after its last use.`);
}
