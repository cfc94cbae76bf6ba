import { combine, type Decision, type Verdict } from "../decision.js";
import { type Duration, readDuration } from "../options/duration.js";
import { type LimitsInput, readLimits } from "../options/limit.js";
import { readRecord } from "../options/read.js";
import { type MemoryCounter, MemoryStore } from "../stores/memory/memory-store.js";
import { Verb } from "../stores/store.js";
import { type CheckOptions, costOption, isPlainKey, type Key, StepReader } from "./arguments.js";
import { Ledger } from "./ledger.js";
import { LEDGER_OPTIONS, type LedgerOptions, readLedgerOptions } from "./ledger-options.js";

export interface LimiterOptions extends LedgerOptions {
  /** One limit or a list. A call is charged to all of them or to none. */
  limits: LimitsInput;
}

export interface Limiter {
  /** Charges the key if every limit has room. A denial is a value, never an exception. */
  check(key: Key, options?: CheckOptions): Promise<Decision>;
  /** Says whether the cost would pass, and charges nothing. `remaining` is what is left now. */
  peek(key: Key, options?: CheckOptions): Promise<Decision>;
  /**
   * Denies the key for this long from now, in place of any earlier block. Like `unblock` and `reset`, it
   * resolves to false if the store failed, so that only this instance knows.
   */
  block(key: Key, duration: Duration): Promise<boolean>;
  /** Lifts the key's block. What it has spent still counts. */
  unblock(key: Key): Promise<boolean>;
  /** Forgets the key's spending and its block. */
  reset(key: Key): Promise<boolean>;
  /** Ends what Headgate opened, unless another limiter still uses it. A client passed in stays open. */
  close(): Promise<void>;
}

/** A limiter on the memory store. */
export interface MemoryLimiter extends Limiter {
  /** `check` with no promise. */
  checkSync(key: Key, options?: CheckOptions): Decision;
}

const stored = (verdicts: Verdict[]): boolean => verdicts.every((verdict) => !verdict.degraded);

/**
 * Makes a limiter. Throws at once if an option is bad.
 *
 * @example
 * const limiter = createLimiter({ limits: ["20/second", "1000/hour"] });
 * const { allowed, retryAfterMs } = await limiter.check("user:42");
 */
export function createLimiter(options: LimiterOptions & { store?: MemoryStore }): MemoryLimiter;
export function createLimiter(options: LimiterOptions): Limiter;
export function createLimiter(options: LimiterOptions): MemoryLimiter {
  readRecord(options, [], ["limits", ...LEDGER_OPTIONS]);
  const limits = readLimits(options.limits, ["limits"]);
  const settings = readLedgerOptions(options);
  const ledger = new Ledger(settings);
  const counters = limits.map((limit) => ledger.open(limit, settings.failure));
  ledger.attach(settings);
  const reader = new StepReader(counters);
  const memory = ledger.store instanceof MemoryStore ? ledger.store : undefined;
  const lone = memory && counters.length === 1 ? (counters[0] as MemoryCounter) : undefined;

  function charge(key: Key, callOptions?: CheckOptions): Decision | Promise<Decision> {
    if (memory && lone && callOptions === undefined && isPlainKey(key) && !ledger.closed) {
      return memory.charge(lone, key, 1);
    }
    return ledger.apply(reader.charges(Verb.Charge, key, costOption(callOptions)), combine);
  }

  function refuseSync(): never {
    throw new TypeError("headgate: checkSync works only on the memory store. Use await limiter.check(key).");
  }

  return {
    checkSync: memory ? (charge as MemoryLimiter["checkSync"]) : refuseSync,
    // Not async: handing on the store's own promise saves two turns of the microtask queue.
    check(key, callOptions) {
      try {
        return Promise.resolve(charge(key, callOptions));
      } catch (error) {
        return Promise.reject(error);
      }
    },
    async peek(key, callOptions) {
      return ledger.apply(reader.charges(Verb.Peek, key, costOption(callOptions)), combine);
    },
    async block(key, duration) {
      return ledger.apply(reader.edits(Verb.Block, key, readDuration(duration, ["duration"])), stored);
    },
    async unblock(key) {
      return ledger.apply(reader.edits(Verb.Block, key, 0), stored);
    },
    async reset(key) {
      return ledger.apply(reader.edits(Verb.Reset, key, 0), stored);
    },
    close: () => ledger.close(),
  };
}
