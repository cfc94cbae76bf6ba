import { isConcurrency, type Rate } from "../algorithms/algorithm.js";
import type { Counter, OnSpent } from "../algorithms/operation.js";
import { type Limit, toRate } from "../algorithms/rate.js";
import type { EventListener } from "../events.js";
import { OptionError } from "../options/option-error.js";
import { type QuotaSettings, readQuota } from "../options/quota.js";
import { assertKnownNames, limitsIn, NO_LIMITS } from "../options/sizes.js";
import type { CounterOptions, FailureOptions } from "../stores/contract/store.js";
import type { OpenLimit } from "./open-limit.js";
import { type OverrideOn, Overrides } from "./overrides.js";
import { thresholdWatcher } from "./thresholds.js";

/** The name of a limiter's limits as a rule, and of a policy's one rule in the short form. */
export const DEFAULT_RULE = "default";

/** What the engine needs to know of a rule. */
export interface RuleOptions extends CounterOptions, QuotaSettings {
  readonly name: string;
  readonly limits: readonly Limit[];
  readonly tiers: ReadonlyMap<string, readonly Limit[]>;
  readonly shadow: boolean;
  /** Whether its limits fall under load. */
  readonly adaptive: boolean;
  /** 0 for no ban. */
  readonly banMs: number;
  /** Each ban in turn, if there are several. */
  readonly growingBansMs?: readonly number[] | undefined;
  /** For a stored key with no fixed override of its own: the key of the override for a range that holds it. */
  readonly rangeOf?: ((key: string) => string | undefined) | undefined;
  /** Whether it has a `cost`, which is an estimate until it is settled. */
  readonly metered: boolean;
  /** Whether that cost is the same for every request. */
  readonly fixedCost: boolean;
  /** Whether the outcome of the work decides if its charge is refunded. */
  readonly refunds: boolean;
}

/** A rule with nothing but limits. */
export function plainRule(
  name: string,
  limits: readonly Limit[],
  { onStoreError, instances }: FailureOptions,
): RuleOptions {
  const off = { shadow: false, banMs: 0, metered: false, fixedCost: false, refunds: false };
  return {
    name,
    limits,
    tiers: new Map(),
    adaptive: true,
    onStoreError,
    instances,
    ...off,
    ...readQuota({}, []),
  };
}

export type RuleLimit = OpenLimit<Rule>;
export type Override = OverrideOn<Rule>;

/** What a rule needs of its engine. */
interface RuleHost {
  readonly idPrefix: string;
  /** The id of the limit's counter. */
  idOf(limit: Limit, keyKind: string): string;
  /** Throws if the store cannot keep such a rate. */
  open(id: string, rate: Rate): Counter;
  readonly report: EventListener;
}

/** Stores keep something for each counter, for good. */
const MAX_COUNTERS = 10_000;

/** A rule with its counters open on the store. */
export class Rule {
  readonly name: string;
  readonly shadow: boolean;
  /** The kind of key that it asks for, and that its overrides are for. */
  readonly keyKind: string;
  /** The names of its limits, in all tiers and fixed overrides. */
  readonly limitNames: string[];
  readonly hasOverrides: boolean;
  readonly overrides: Overrides<Rule>;
  /** The longest lease among the concurrency limits that it has had so far, or 0. */
  leaseMs = 0;
  /** Whether a charge of this rule has ever been settled. Until then, its estimates are taken as final. */
  wasSettled = false;
  readonly #byKeyKind = new Map<string, { base: RuleLimit[]; byTier: Map<string, RuleLimit[]> }>();
  readonly #banMarks = new Map<string, RuleLimit[]>();
  readonly #onSpent: OnSpent | undefined;
  readonly #counters = new Map<string, { counter: Counter; keyKind: string }>();

  /** The keys of `options.fixedOverrides` are as the store has them. */
  constructor(
    readonly options: RuleOptions,
    readonly keyKinds: readonly string[],
    private readonly host: RuleHost,
  ) {
    const { limits, tiers, fixedOverrides } = options;
    this.name = options.name;
    this.shadow = options.shadow;
    this.keyKind = keyKinds[0];
    this.limitNames = namesOf(allLimitsOf(options));
    this.hasOverrides = fixedOverrides.size > 0 || options.askOverride !== undefined;
    this.#onSpent =
      options.warnAt.length > 0 ? thresholdWatcher(options.warnAt, this.name, host.report) : undefined;
    const openEach = (lists: RuleOptions["tiers"], keyKind: string): Map<string, RuleLimit[]> =>
      new Map([...lists].map(([name, list]) => [name, this.#open(list, keyKind)]));
    for (const keyKind of keyKinds)
      this.#byKeyKind.set(keyKind, { base: this.#open(limits, keyKind), byTier: openEach(tiers, keyKind) });
    this.overrides = new Overrides<Rule>(this, (own, keyKind) => this.#open(own, keyKind));
    const marks = options.growingBansMs?.map((_, step) => ({
      ...NO_LIMITS[0],
      name: `$ban${step + 1}`,
      limit: 1,
    }));
    if (marks) for (const keyKind of keyKinds) this.#banMarks.set(keyKind, this.#open(marks, keyKind));
  }

  /** The start of its counters' ids. */
  get idPrefix(): string {
    return this.host.idPrefix;
  }

  /** The limits that apply to this kind of key. An unknown tier gets the rule's own. */
  limitsFor(keyKind: string, tier?: string): RuleLimit[] {
    const { base, byTier } = this.#byKeyKind.get(keyKind) as {
      base: RuleLimit[];
      byTier: Map<string, RuleLimit[]>;
    };
    return (tier !== undefined && byTier.get(tier)) || base;
  }

  /** One for each ban of a list. A key is blocked under it for as long as that ban is remembered. */
  banMarksFor(keyKind: string): RuleLimit[] {
    return this.#banMarks.get(keyKind) ?? [];
  }

  /** The tier that has this limit. `undefined` for one of the rule's own, and `null` for an override. */
  tierOf(own: RuleLimit): string | undefined | null {
    const limit = own.resizes ?? own;
    if (this.limitsFor(limit.keyKind).includes(limit)) return undefined;
    return (
      [...this.options.tiers.keys()].find((tier) => this.limitsFor(limit.keyKind, tier).includes(limit)) ??
      null
    );
  }

  /** The kind of key that one of its counters is for, or `undefined` if the counter is not its own. */
  keyKindOf(id: string): string | undefined {
    return this.#counters.get(id)?.keyKind;
  }

  /** For a charge's `onSpent`. `shownKey` is the key as events show it. */
  onSpentFor({ rate }: RuleLimit, key: string, shownKey = key): OnSpent | undefined {
    const onSpent = this.#onSpent;
    if (!onSpent || isConcurrency(rate)) return undefined;
    return shownKey === key
      ? onSpent
      : (operation, status) => onSpent({ ...operation, key: shownKey }, status);
  }

  #open(limits: readonly Limit[], keyKind: string): RuleLimit[] {
    return limits.map((limit) => {
      const rate = toRate(limit);
      const id = this.host.idOf(limit, keyKind);
      if (!this.#counters.has(id) && this.#counters.size >= MAX_COUNTERS) {
        const problem = `has more than ${MAX_COUNTERS} limits that differ in name, algorithm or period. Vary only their sizes.`;
        throw new OptionError([...this.options.optionPath, "overrides"], problem);
      }
      const opened = this.host.open(id, rate);
      const counter = this.#counters.get(id)?.counter ?? opened;
      this.#counters.set(id, { counter, keyKind });
      if (isConcurrency(rate)) this.leaseMs = Math.max(this.leaseMs, rate.perMs);
      return { rule: this, keyKind, counter, rate, limit };
    });
  }
}

export const allLimitsOf = ({
  limits,
  tiers,
  fixedOverrides,
}: Pick<RuleOptions, "limits" | "tiers" | "fixedOverrides">): Limit[] =>
  [limits, ...tiers.values(), limitsIn(fixedOverrides)].flat();

export const namesOf = (limits: readonly { name: string }[]): string[] => [
  ...new Set(limits.map(({ name }) => name)),
];

/** Throws if a fixed override gives a size to a limit that the rule does not have. */
export function assertOverridesKnown(
  { fixedOverrides, optionPath }: QuotaSettings,
  usual: readonly Limit[],
): void {
  const names = namesOf(usual);
  for (const [key, own] of fixedOverrides)
    if (own instanceof Map) assertKnownNames(own, names, [...optionPath, "overrides", key]);
}
