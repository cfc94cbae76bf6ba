import { Kind } from "../algorithms/operation.js";
import {
  type Charge,
  chargeOf,
  chargesUnder,
  costNames,
  isSlot,
  type PerLimit,
  type Refundable,
} from "../engine/charge.js";
import type { NamedKey } from "../engine/named-key.js";
import { keyLimitsOf } from "../engine/observer.js";
import { namesOf, type Rule, type RuleLimit } from "../engine/rule.js";
import { andThen, type MaybeAsync } from "../maybe-async.js";
import { isKeyRecord, readCosts, readKey } from "../options/arguments.js";
import { badValue, OptionError, type OptionPath, show } from "../options/option-error.js";
import { ownValue, readChoice, readRecord } from "../options/read.js";
import { isUnlimited } from "../options/sizes.js";

const KEY: OptionPath = ["key"];
const COST: OptionPath = ["cost"];
const UNITS: OptionPath = ["units"];

/** A call's options, of which only the names have been checked. */
export interface CallOptions {
  readonly cost?: unknown;
  readonly tier?: unknown;
  /** Says that the key is as the store has it, and of this kind. */
  readonly by?: unknown;
  /** The caller's own, in place of any override. */
  readonly limits?: unknown;
  /** The request that the call stands for, which an `overrides` function is given. */
  readonly request?: unknown;
}

/** How calls differ on a policy's rule. */
export interface RuleCalls {
  nameKey(key: unknown): NamedKey;
  /** For a call that gives none. */
  readonly cost: PerLimit<number>;
}

const COST_OPTIONS = ["cost"];
const NO_OPTIONS: CallOptions = {};

export function readTier(tier: unknown): string | undefined {
  if (tier === undefined || tier === null || typeof tier === "string") return tier ?? undefined;
  throw badValue(["tier"], tier, "Give the name of a tier, as a text.");
}

/** The units to spend or grant under each limit. A limit that is left out gets none, and so does a slot. */
export function readUnits(units: unknown, names: readonly string[]): (of: RuleLimit) => number {
  if (units === undefined)
    throw badValue(UNITS, units, "Give a whole number, or one for each limit by name.");
  const read = readCosts(units, UNITS, names);
  return (of) => (isSlot(of) ? 0 : typeof read === "number" ? read : (read.get(of.rate.name) ?? 0));
}

/** A limiter's key. One that has a part for each limit is stored by its parts. */
export function nameKey(key: unknown): NamedKey {
  if (isKeyRecord(key)) return { given: key, stored: "", shown: Object.values(key).join(" ") };
  const stored = readKey(key, KEY);
  return { given: typeof key === "string" ? key : stored, stored, shown: stored };
}

const keyFor = (keys: PerLimit<string>, { rate }: RuleLimit): string =>
  typeof keys === "string" ? keys : (keys.get(rate.name) as string);

/** Turns the arguments of calls on one rule into charges. It fails before anything is charged. */
export class CallReader {
  readonly #limits: RuleLimit[];

  /** Without `calls` it is a limiter's rule, which has no tiers and takes a key for each limit. */
  constructor(
    readonly rule: Rule,
    private readonly calls?: RuleCalls,
  ) {
    this.#limits = rule.limitsFor(rule.keyKind);
  }

  /** `check(key, 5)` and a misspelt `cost` must not pass as a cost of 1. */
  options(options: unknown, names: readonly string[]): Record<string, unknown> {
    return options === undefined ? {} : readRecord(options, [], this.calls ? [...names, "tier"] : names);
  }

  /** The options of `spend` and `grant`. */
  adjustOptions(options: unknown): CallOptions {
    return this.options(options, this.calls ? ["by"] : []);
  }

  /** The options of a call that takes a cost. */
  costOptions(options: unknown): CallOptions {
    if (options === undefined) return NO_OPTIONS;
    return this.options(options, COST_OPTIONS);
  }

  charges(
    key: unknown,
    options: CallOptions,
    refundable: Refundable,
    kind: Kind.Charge | Kind.Peek = Kind.Charge,
  ): MaybeAsync<Charge[]> {
    if (!this.calls && !this.rule.hasOverrides)
      return this.#charges(this.#limits, key, undefined, options, refundable, kind);
    const named = this.#name(key);
    const limits = this.#limitsFor(named, options);
    return limits instanceof Promise
      ? limits.then((found) => this.#charges(found, key, named, options, refundable, kind))
      : this.#charges(limits, key, named, options, refundable, kind);
  }

  /** For a forced spend or a grant. */
  adjustments(
    kind: Kind.Spend | Kind.Grant,
    key: unknown,
    units: unknown,
    options: CallOptions,
  ): MaybeAsync<Charge[]> {
    const named = options.by === undefined ? this.#name(key) : nameKey(readKey(key, KEY));
    return andThen(this.#limitsFor(named, options), (all) => {
      const unitsFor = readUnits(units, costNames(this.rule, all));
      if ((all[0].resizes ?? all[0]) === this.#limits[0] && !Object.hasOwn(options, "tier"))
        this.#refuseTiersLimits(units);
      const limits = this.#namedBy(key, all);
      const keys = this.#keys(key, named, limits);
      return limits.map((of) => {
        const most = kind === Kind.Spend ? (of.rate.algorithm.maxDebt?.(of.rate) ?? Infinity) : Infinity;
        return chargeOf(
          kind,
          of,
          keyFor(keys, of),
          Math.min(unitsFor(of), most),
          undefined,
          named.stored ? named.shown : undefined,
        );
      });
    });
  }

  /** Every limit that the key may be charged to, whatever its tier, with the key as the store has it. */
  countedUnder(key: unknown): MaybeAsync<{ of: RuleLimit; key: string }[]> {
    const { rule } = this;
    const on = (all: RuleLimit[], named?: NamedKey): { of: RuleLimit; key: string }[] => {
      const limits = this.#namedBy(key, all);
      const keys = this.#keys(key, named, limits);
      return limits.map((of) => ({ of, key: keyFor(keys, of) }));
    };
    if (!this.calls && !rule.hasOverrides) return on(this.#limits);
    const named = this.#name(key);
    return andThen(rule.overrides.of(named), (override) =>
      on(
        keyLimitsOf(rule, rule.keyKind, named.stored, override).map(({ of }) => of),
        named,
      ),
    );
  }

  /** One for each of those counters. */
  edits(kind: Kind.Pause | Kind.Block | Kind.Reset, key: unknown, amount: number): MaybeAsync<Charge[]> {
    return andThen(this.countedUnder(key), (limits) => [
      ...new Map(limits.map(({ of, key }) => [of.counter, chargeOf(kind, of, key, amount)])).values(),
    ]);
  }

  /** The key as events show it. */
  shownKey(key: unknown): string {
    return this.#name(key).shown;
  }

  /** For a call that names no tier. Units for a limit that only tiers have would be lost without a word. */
  #refuseTiersLimits(units: unknown): void {
    const own = namesOf(this.rule.options.limits);
    for (const [tier, limits] of this.rule.options.tiers) {
      const lost = limits.find(({ name }) => !own.includes(name) && ownValue(units, name) !== undefined);
      if (lost)
        throw new OptionError(
          [...UNITS, lost.name],
          `is for a limit that only tiers have. Give the key's tier, as in { tier: ${show(tier)} }.`,
        );
    }
  }

  #name(key: unknown): NamedKey {
    const named = this.calls ? this.calls.nameKey(key) : nameKey(key);
    if (named.stored === "" && this.rule.options.fixedOverrides.size > 0)
      throw badValue(
        KEY,
        key,
        "Overrides by key cannot tell which of its parts is meant. Make overrides a function.",
      );
    return named;
  }

  #limitsFor(key: NamedKey, options: CallOptions): MaybeAsync<RuleLimit[]> {
    const { rule } = this;
    const { by = rule.keyKind, tier } = options;
    if (by !== rule.keyKind) return rule.limitsFor(readChoice(by, ["by"], rule.keyKinds), readTier(tier));
    const usual = tier === undefined ? this.#limits : rule.limitsFor(rule.keyKind, readTier(tier));
    if (options.limits !== undefined) return rule.overrides.read(options.limits, ["limits"]);
    const override = rule.hasOverrides ? rule.overrides.of(key, options.request) : undefined;
    return override instanceof Promise
      ? override.then((found) => rule.overrides.apply(usual, found))
      : rule.overrides.apply(usual, override);
  }

  #charges(
    limits: RuleLimit[],
    key: unknown,
    named: NamedKey | undefined,
    { cost }: CallOptions,
    refundable: Refundable,
    kind: Kind.Charge | Kind.Peek,
  ): Charge[] {
    const keys = this.#keys(key, named, limits);
    const costs =
      cost === undefined
        ? (this.calls?.cost ?? 1)
        : readCosts(cost, COST, typeof cost === "number" ? [] : costNames(this.rule, limits));
    const charges = chargesUnder(
      limits,
      keys,
      costs,
      refundable,
      named?.stored ? named.shown : undefined,
      kind,
    );
    if (named?.address) for (const charge of charges) charge.address = named.address;
    return charges;
  }

  /** Only the limits that the key names: one user can be blocked without their organisation. */
  #namedBy(key: unknown, limits: RuleLimit[]): RuleLimit[] {
    if (this.calls || isUnlimited(limits[0].rate) || typeof key === "string" || !isKeyRecord(key))
      return limits;
    const names = costNames(this.rule, limits);
    readRecord(key, KEY, names);
    const named = limits.filter(({ rate }) => Object.hasOwn(key, rate.name));
    if (named.length === 0) throw badValue(KEY, key, `Name at least one of: ${names.join(", ")}.`);
    return named;
  }

  #keys(key: unknown, named: NamedKey | undefined, limits: readonly RuleLimit[]): PerLimit<string> {
    if (named?.stored) return named.stored;
    if (!isKeyRecord(key)) return readKey(key, KEY);
    readRecord(key, KEY, costNames(this.rule, limits));
    if (isUnlimited(limits[0].rate)) return readKey(named?.shown, KEY);
    return new Map(limits.map(({ rate: { name } }) => [name, readKey(ownValue(key, name), [...KEY, name])]));
  }
}
