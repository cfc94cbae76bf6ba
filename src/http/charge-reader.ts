import { type Charge, chargesUnder, costNames, type PerLimit, Refundable } from "../engine/charge.js";
import type { ChargeSource } from "../engine/engine.js";
import type { NamedKey } from "../engine/named-key.js";
import type { Override, RuleLimit } from "../engine/rule.js";
import { all, andThen, type MaybeAsync } from "../maybe-async.js";
import { readCosts } from "../options/arguments.js";
import { type Client, UNKNOWN } from "./address/client-finder.js";
import type { CompiledPolicy, RuleMatch } from "./compiled-policy.js";
import { costSourceOf } from "./cost-from.js";
import type { IdentityKeySource } from "./key-source.js";
import type { Values } from "./keys/header-values.js";
import { KeyReader } from "./keys/key-reader.js";
import { MAX_VALUES, tooManyValues, UnreadableRequest } from "./keys/unreadable.js";
import type { PolicyRule } from "./policy-rule.js";
import { joinParts, namedKeyOf, storedPart } from "./stored-key.js";

/** One of the keys that a request is counted under. */
interface RequestKey {
  /** `undefined` if it is counted by its address alone. */
  readonly stored: string | undefined;
  /** Only if the rule has a use for it, and the request has every part. */
  readonly named: NamedKey | undefined;
  override: Override | undefined;
}

type Parts = (string | undefined)[];

/**
 * Finds one request's keys, tier and cost under each of its rules. Frameworks disagree on which of two values counts,
 * so a request that has several is charged under each.
 */
export class ChargeReader<Request> extends KeyReader<Request> implements ChargeSource<RuleMatch> {
  constructor(
    policy: CompiledPolicy<Request>,
    request: Request,
    private readonly client: Client | undefined,
  ) {
    super(policy, request);
  }

  /** Throws or rejects with an `UnreadableRequest` if an enforced rule cannot tell the request's key. */
  chargesFor(matches: readonly RuleMatch[]): MaybeAsync<Charge[]> {
    for (const match of matches) {
      const waiting = this.#askFor(match);
      if (waiting) return waiting.then(() => this.chargesFor(matches));
    }
    let charges: Charge[] | undefined;
    for (const match of matches) {
      const own = this.#chargesOf(match);
      if (charges) charges.push(...own);
      else charges = own;
    }
    return charges ?? [];
  }

  /** For a rule with overrides, once its charges have been read. */
  keysUnder(rule: PolicyRule): RequestKey[] | undefined {
    return this.answers?.get(rule) as RequestKey[] | undefined;
  }

  #chargesOf(match: RuleMatch): Charge[] {
    const { rule } = match;
    const { by, warnAt } = rule.spec;
    if (by.length === 1 && !rule.hasOverrides && warnAt.length === 0 && !rule.shadow) {
      const value = by[0].kind === "ip" ? undefined : this.valuesOf(by[0], match);
      if (!value) return this.#chargesUnder(rule, undefined);
      if (typeof value === "string")
        return this.#chargesUnder(rule, storedPart(by[0], this.policy, value, this.client));
    }
    const keys = this.keysUnder(rule) ?? this.#keysOf(match);
    if (keys.length === 1) return this.#chargesUnder(rule, keys[0].stored, keys[0]);
    return keys.flatMap((key) => this.#chargesUnder(rule, key.stored, key));
  }

  #chargesUnder(rule: PolicyRule, stored: string | undefined, key?: RequestKey): Charge[] {
    const { framework, spec, engine } = this.policy;
    const tier =
      rule.spec.tiers.size > 0
        ? onlyValue(this.identity(spec.identity.tier as IdentityKeySource))
        : undefined;
    const usual = rule.limitsFor(stored === undefined ? "ip" : rule.keyKind, tier);
    const limits = key?.override ? rule.overrides.apply(usual, key.override) : usual;
    const refundable = framework.seesNoResponse ? Refundable.Never : Refundable.ByRule;
    const counted = stored ?? this.#ip();
    const costs = this.#cost(rule, limits);
    const shown = key?.named?.shown;
    const charges = rule.spec.costFrom
      ? limits.flatMap((limit) => {
          const estimate =
            costSourceOf(limit) && framework.estimate?.(this.request, limit, counted, spec.prices);
          // Only an estimate is pending, so a limit on requests beside it keeps its true retry time.
          return estimate === undefined
            ? chargesUnder([limit], counted, costs, refundable, shown)
            : chargesUnder([limit], counted, estimate, Refundable.UntilSettled, shown);
        })
      : chargesUnder(limits, counted, costs, refundable, shown);
    if (rule.keyKind === "global" && engine.observer)
      for (const charge of charges) charge.client = this.client?.key;
    return charges;
  }

  /** Calls those of the rule's functions that have not been called. Returns a promise if an answer is still to come. */
  #askFor(match: RuleMatch): Promise<unknown> | undefined {
    const { rule } = match;
    for (const callback of rule.callbacks) {
      const waiting = this.ask(callback);
      if (waiting) return waiting;
    }
    if (!rule.hasOverrides || this.answers?.has(rule)) return undefined;
    const keys = this.#keysOf(match);
    const overrides = all(keys.map(({ named }) => named && rule.overrides.of(named, this.request)));
    const withOverrides = andThen(overrides, (found) => {
      for (let index = 0; index < keys.length; index++) keys[index].override = found[index];
      return keys;
    });
    return this.keep(rule, withOverrides);
  }

  #cost(rule: PolicyRule, limits: readonly RuleLimit[]): PerLimit<number> {
    const { cost, optionPath } = rule.spec;
    return typeof cost === "function"
      ? readCosts(this.answers?.get(cost), [...optionPath, "cost()"], costNames(rule, limits))
      : cost;
  }

  #keysOf(match: RuleMatch): RequestKey[] {
    const { rule } = match;
    try {
      const values = rule.spec.by.map((source) => this.valuesOf(source, match));
      if (!values.some(Array.isArray)) return [this.#keyOf(rule, values as Parts)];
      const keys = combinationsOf(values, rule.keyKind).map((parts) => this.#keyOf(rule, parts));
      return [...new Map(keys.map((key) => [key.stored, key])).values()];
    } catch (error) {
      // A shadow rule refuses nothing.
      if (rule.shadow && error instanceof UnreadableRequest) return [this.#keyOf(rule, [])];
      throw error;
    }
  }

  #keyOf(rule: PolicyRule, values: Parts): RequestKey {
    const { by, warnAt } = rule.spec;
    const parts = by.map((source, index) =>
      values[index] ? storedPart(source, this.policy, values[index], this.client) : undefined,
    );
    const stored = by.length === 1 ? parts[0] : joinParts(parts.map((part) => part ?? [this.#ip()]));
    if (!rule.hasOverrides && warnAt.length === 0) return { stored, named: undefined, override: undefined };
    const given = by.map(({ kind }, index) => (kind === "ip" ? this.#ip() : values[index]));
    const named = given.every(Boolean) ? namedKeyOf(by, given as string[], stored ?? this.#ip()) : undefined;
    return { stored, named: named && (rule.accounts?.named(named) ?? named), override: undefined };
  }

  #ip(): string {
    if (this.client === undefined) throw noAddressError();
    if (this.client === UNKNOWN) this.policy.notices.reportOnce("no-address");
    return this.client.key;
  }
}

/** Each way to take one value of each part. */
function combinationsOf(values: Values[], keyKind: string): Parts[] {
  return values.reduce<Parts[]>(
    (combinations, ofPart) => {
      const longer = combinations.flatMap((parts) => [ofPart].flat().map((value) => [...parts, value]));
      if (longer.length > MAX_VALUES) throw tooManyValues(keyKind);
      return longer;
    },
    [[]],
  );
}

/** A client that names two tiers gets neither. */
function onlyValue(values: Values): string | undefined {
  if (!Array.isArray(values)) return values;
  return values.every((value) => value === values[0]) ? values[0] : undefined;
}

export function noAddressError(): Error {
  const hint = "Give the policy an ip function, or trustProxy: 1 if a proxy in front sets X-Forwarded-For.";
  return new Error(`headgate: this runtime gives no client address. ${hint}`);
}
