import type { Kind } from "../algorithms/operation.js";
import { type Charge, chargesUnder, costNames, Refundable } from "../engine/charge.js";
import { DEFAULT_RULE, type Rule } from "../engine/rule.js";
import { unknownRule } from "../http/key-lookup.js";
import type { PolicyRule } from "../http/policy-rule.js";
import { type CallOptions, CallReader, nameKey, type RuleCalls, readTier } from "../limiter/call-reader.js";
import type { MaybeAsync } from "../maybe-async.js";
import { readCosts, readKey } from "../options/arguments.js";
import { badValue, OptionError, under } from "../options/option-error.js";
import { ownValue, readRecord } from "../options/read.js";
import { MAX_OPERATIONS } from "../stores/contract/store.js";
import { lookUpAll, withAccount } from "./accounts/checks.js";
import { type AnyPolicy, ruleOutside } from "./rules-outside.js";

/** One key under one rule. */
export interface Check {
  readonly rule: Rule;
  readonly charges: Charge[];
  /** The key as events show it. Only a reservation under `warnAt` has it. */
  readonly shownKey?: string | undefined;
}

const FIELDS = ["rule", "key", "cost", "tier", "limits"];
const FIELDS_WITH_ACCOUNTS = [...FIELDS, "account", "ip"];
export const MAX_CHECKS = 50;

const PLAIN_CALLS: RuleCalls = { nameKey: (key) => nameKey(readKey(key, ["key"])), cost: 1 };

/** A caller who brings its own limits need name no rule, even if the policy has no default one. */
function readerFor(policy: AnyPolicy, name: unknown, bringsLimits: boolean): CallReader {
  const known = policy.rules.get((name ?? DEFAULT_RULE) as string)?.calls;
  if (known) return known;
  if (!bringsLimits || (name ?? DEFAULT_RULE) !== DEFAULT_RULE)
    throw unknownRule(name, policy.rules.values());
  return new CallReader(ruleOutside(policy, DEFAULT_RULE, "key"), PLAIN_CALLS);
}

/** `null` is a field left out. A policy file's overrides are never async. */
export function readCheck(
  policy: AnyPolicy,
  value: unknown,
  refundable: Refundable,
  kind?: Kind.Peek,
): Check {
  const fields = readRecord(value, [], policy.spec.accounts ? FIELDS_WITH_ACCOUNTS : FIELDS);
  const { cost, limits } = fields;
  const reader = readerFor(policy, fields.rule, limits !== undefined && limits !== null);
  const rule = reader.rule as PolicyRule;
  const found = rule.accounts && withAccount(policy, rule, fields.key, fields);
  const key = found ? found.key : fields.key;
  const tier = fields.tier ?? found?.tier;
  const options = { cost: cost ?? undefined, tier, limits: limits ?? undefined, request: found?.request };
  if (found?.byAddress) return checkByAddress(rule, found.byAddress, options, kind, refundable);
  const charges = reader.charges(key, options, refundable, kind) as Charge[];
  const warnsLater = refundable === Refundable.UntilSettled && reader.rule.options.warnAt.length > 0;
  return { rule: reader.rule, charges, shownKey: warnsLater ? reader.shownKey(key) : undefined };
}

/** For a request that lacks its rule's key, and is counted by its address. */
export function checkByAddress(
  rule: PolicyRule,
  addressKey: string,
  { cost, tier, limits }: CallOptions,
  kind?: Kind.Peek,
  refundable = Refundable.Never,
): Check {
  const applied =
    limits === undefined ? rule.limitsFor("ip", readTier(tier)) : rule.overrides.read(limits, ["limits"]);
  const usual = typeof rule.spec.cost === "function" ? 1 : rule.spec.cost;
  const costs = cost === undefined ? usual : readCosts(cost, ["cost"], costNames(rule, applied));
  return { rule, charges: chargesUnder(applied, addressKey, costs, refundable, undefined, kind) };
}

export const hasSeveral = (body: unknown): boolean => ownValue(body, "checks") !== undefined;

/** Looks up the accounts that a body names. `readChecks` may be called once that is done. */
export function lookUpAccounts(policy: AnyPolicy, body: unknown): MaybeAsync<unknown> {
  if (!policy.spec.accounts) return undefined;
  const checks = ownValue(body, "checks");
  return lookUpAll(policy, Array.isArray(checks) ? checks.slice(0, MAX_CHECKS) : [body]);
}

/** Names the count that a charge is on. */
export const countOf = ({ counter, key }: Charge): string => `${counter.id}:${key}`;

/** Reads each item of a call's list of checks, which is named `field` in errors. */
export function readList<Item, T>(field: string, list: unknown, read: (item: Item) => T): T[] {
  if (!Array.isArray(list) || list.length === 0 || list.length > MAX_CHECKS)
    throw badValue([field], list, `Give a list of 1 to ${MAX_CHECKS} ${field}.`);
  return list.map((item, index) => {
    try {
      return read(item);
    } catch (error) {
      throw under([field, index], error);
    }
  });
}

export function requireFewLimits(field: string, limits: number): void {
  if (limits > MAX_OPERATIONS)
    throw new OptionError([field], `has ${limits} limits in all. The most is ${MAX_OPERATIONS}.`);
}

/** Reads a body that is one check, or has a list of them in `checks`. */
export function readChecks(
  policy: AnyPolicy,
  body: unknown,
  refundable: Refundable,
  kind?: Kind.Peek,
): Check[] {
  if (!hasSeveral(body)) return [readCheck(policy, body, refundable, kind)];
  const counts = new Set<string>();
  const read = readList("checks", readRecord(body, [], ["checks"]).checks, (value) => {
    const check = readCheck(policy, value, refundable, kind);
    for (const count of check.charges.map(countOf)) {
      if (counts.has(count))
        throw new OptionError(
          [],
          "has the rule and the key of an earlier check. Give one, with both costs added.",
        );
      counts.add(count);
    }
    return check;
  });
  requireFewLimits("checks", counts.size);
  return read;
}
