import { Kind, Operation } from "../algorithms/operation.js";
import type { Limit } from "../algorithms/rate.js";
import { combine, type Decision } from "../decision.js";
import { type Charge, chargesUnder, Refundable } from "../engine/charge.js";
import { Engine } from "../engine/engine.js";
import {
  assertPrefetchable,
  ENGINE_OPTIONS,
  type EngineOptions,
  type EngineSettings,
  type NamedIfShared,
  readEngineOptions,
} from "../engine/engine-options.js";
import { keyLimitsOf } from "../engine/observer.js";
import { assertOverridesKnown, DEFAULT_RULE, plainRule, type Rule } from "../engine/rule.js";
import { andThen, type MaybeAsync } from "../maybe-async.js";
import { type CheckOptions, isPlainKey, type Key, readKey } from "../options/arguments.js";
import { formatLimits, type LimitsInput, readLimits } from "../options/limit.js";
import { QUOTA_OPTIONS, type QuotaOptions, type QuotaSettings, readQuota } from "../options/quota.js";
import { readChoice, readRecord, readWhole } from "../options/read.js";
import { limitsIn } from "../options/sizes.js";
import { MemoryStore } from "../stores/memory/memory-store.js";
import type { Table } from "../stores/memory/slab.js";
import { CallReader, nameKey } from "./call-reader.js";
import { callsOn, chargeNow } from "./calls.js";
import type { Limiter, MemoryLimiter } from "./contract.js";
import { DEFAULT_MAX_QUEUE, WaitQueues } from "./waiting/wait-queues.js";

export interface LimiterOptions extends EngineOptions, QuotaOptions {
  /** One limit or a list. A call is charged to all of them or to none. */
  limits: LimitsInput;
  /** How many calls of `wait` and `reserve` may be waiting at once. Default: 10,000. */
  maxQueue?: number;
}

type Check = (key: Key, options?: CheckOptions, sync?: boolean) => MaybeAsync<Decision>;

/** The kind of a limiter's keys, as a monitor shows it. */
const KEY_KIND = "key";

/** To the engine and to a monitor, a limiter is one rule with one kind of key. */
function openAsRule(engine: Engine, limits: Limit[], quota: QuotaSettings, settings: EngineSettings): Rule {
  const fixedOverrides = new Map(
    [...quota.fixedOverrides].map(([key, own]) => [readKey(key, ["overrides", key]), own]),
  );
  const opened = engine.openRule(
    { ...plainRule(DEFAULT_RULE, limits, settings), ...quota, fixedOverrides, prefetch: settings.prefetch },
    [KEY_KIND],
    false,
  );
  engine.attach(settings);
  engine.watch({
    rules: () => [{ name: DEFAULT_RULE, shadow: false, description: formatLimits(limits), rule: opened }],
    settings: () => opened.options,
    async limitsOf({ rule = DEFAULT_RULE, by = KEY_KIND, key }) {
      readChoice(rule, ["rule"], [DEFAULT_RULE]);
      readChoice(by, ["by"], [KEY_KIND]);
      return keyLimitsOf(opened, KEY_KIND, readKey(key, ["key"]), await opened.overrides.of(nameKey(key)));
    },
  });
  return opened;
}

function refuseSync(problem = "works only on the memory store"): never {
  throw new TypeError(`headgate: checkSync ${problem}. Use await limiter.check(key).`);
}

/**
 * Makes a limiter. Throws at once if an option is bad.
 *
 * @example
 * const limiter = createLimiter({ limits: ["20/second", "1000/hour"] });
 * const { allowed, retryAfterMs } = await limiter.check("user:42");
 */
export function createLimiter(options: LimiterOptions & { store?: MemoryStore }): MemoryLimiter;
export function createLimiter(options: LimiterOptions & NamedIfShared): Limiter;
export function createLimiter(options: LimiterOptions): MemoryLimiter {
  const given = readRecord(options, [], ["limits", "maxQueue", ...QUOTA_OPTIONS, ...ENGINE_OPTIONS]);
  const limits = readLimits(options.limits, ["limits"]);
  const quota = readQuota(given, []);
  assertOverridesKnown(quota, limits);
  const settings = readEngineOptions(options);
  if (settings.prefetch) assertPrefetchable([limits, limitsIn(quota.fixedOverrides)].flat(), []);
  const maxQueue = readWhole(options.maxQueue ?? DEFAULT_MAX_QUEUE, ["maxQueue"], 0, 10_000_000);
  const engine = new Engine(settings);
  const rule = openAsRule(engine, limits, quota, settings);
  const reader = new CallReader(rule);
  const memory = engine.store instanceof MemoryStore ? engine.store : undefined;
  const queues = new WaitQueues(engine, maxQueue);

  /** With `sync`, charges that had to be waited for are refused. */
  function chargeFound(charges: MaybeAsync<Charge[]>, sync: boolean): MaybeAsync<Decision> {
    if (!(charges instanceof Promise)) return chargeNow(engine, charges);
    if (!sync) return charges.then((found) => chargeNow(engine, found));
    charges.catch(() => {});
    return refuseSync("cannot wait for overrides that are async");
  }

  const chargeAny: Check = (key, callOptions, sync = false) =>
    chargeFound(reader.charges(key, reader.costOptions(callOptions), Refundable.Never), sync);

  const usual = rule.limitsFor(KEY_KIND);
  const [{ counter, rate }] = usual;

  /** The short cut past the engine, for one limit in memory. It is kept short, so that V8 inlines all that it calls. */
  const chargeLone: Check = (key, callOptions) => {
    if (callOptions !== undefined || typeof key !== "string" || engine.closed)
      return chargeAny(key, callOptions);
    return (memory as MemoryStore).charge(
      counter as Table,
      rate,
      isPlainKey(key) ? key : readKey(key, ["key"]),
      1,
    );
  };

  /** The same short cut to a shared store. It saves a tenth of Node's time on a hot key. */
  const chargeShared: Check = (key, callOptions) => {
    if (callOptions !== undefined || !isPlainKey(key) || engine.closed) return chargeAny(key, callOptions);
    const operations = new Array<Operation>(1);
    operations[0] = new Operation(Kind.Charge, counter, rate, key, 1);
    return engine.store.apply(operations, combine);
  };

  /** The same short cut, for a key that turns out to have one limit. */
  const chargeOwn: Check = (key, callOptions, sync = false) => {
    if (callOptions !== undefined || !isPlainKey(key) || engine.closed)
      return chargeAny(key, callOptions, sync);
    const own = rule.overrides.of({ given: key, stored: key, shown: key }) ?? usual;
    if (Array.isArray(own) && own.length === 1 && rule.leaseMs === 0)
      return (memory as MemoryStore).charge(own[0].counter as Table, own[0].rate, key, 1);
    return chargeFound(
      andThen(own, (found) => chargesUnder(rule.overrides.apply(usual, found), key, 1, Refundable.Never)),
      sync,
    );
  };

  const plain = rule.leaseMs === 0 && quota.warnAt.length === 0 && !settings.adaptive && !engine.observer;
  let charge = chargeAny;
  if (plain && memory && rule.hasOverrides) charge = chargeOwn;
  else if (plain && !rule.hasOverrides && limits.length === 1) charge = memory ? chargeLone : chargeShared;
  const chargeSync: Check =
    charge === chargeLone ? charge : (key, callOptions) => charge(key, callOptions, true);

  return {
    ...callsOn(engine, queues, () => reader),
    checkSync: memory ? (chargeSync as MemoryLimiter["checkSync"]) : () => refuseSync(),
    // Not async: handing on the store's own promise saves two turns of the microtask queue.
    check(key, callOptions) {
      try {
        return Promise.resolve(charge(key, callOptions));
      } catch (error) {
        return Promise.reject(error);
      }
    },
    close: () => engine.close(queues.close()),
  };
}
