import { Kind } from "../algorithms/operation.js";
import type { Reason } from "../decision.js";
import { chargeOf, isSlot } from "../engine/charge.js";
import type { KeyLimit, MonitoredEngine } from "../engine/observer.js";
import type { Rule } from "../engine/rule.js";
import type { Plan } from "./plans.js";
import type { Traffic } from "./traffic.js";

/** Where a key stands under one limit. */
export interface KeyStatus {
  rule: string;
  /** A shadow rule refuses nobody, whatever its `reason`. */
  shadow: boolean;
  tier: string | undefined;
  /** Whether the limit is the key's own. */
  override: boolean;
  /** False if the rule has tiers and the key's is not known. Every tier's limits are then listed. */
  certain: boolean;
  name: string;
  reason: Reason;
  limit: number;
  used: number;
  remaining: number;
  resetMs: number;
  retryAfterMs: number;
  degraded: boolean;
  /** Granted units that it has beyond the limit. */
  credit: number;
  /** Whether it limits concurrency, and so takes no grant. */
  slots: boolean;
  /** For a calendar or a fixed window: when it starts again, in epoch milliseconds. Credit ends then too. */
  periodEnd: number | undefined;
}

export type Applying = KeyLimit & { certain: boolean };
type PlanUnder = Plan & { rule: Rule };

/** The newest first. */
async function plansOf({ plans }: Traffic, rules: Rule[], by: string, key: string): Promise<PlanUnder[]> {
  const found = rules
    .filter(({ options, hasOverrides }) => hasOverrides || options.tiers.size > 0)
    .map(async (rule) => {
      const plan = await plans.of(rule, by, key);
      return plan ? [{ ...plan, rule }] : [];
    });
  return (await Promise.all(found)).flat().sort((a, b) => b.at - a.at);
}

/** A request under another rule shows the tier too, unless that rule lacks some of these tiers and gave its own limits. */
function tierUnder({ options: { tiers } }: Rule, plans: PlanUnder[]): string | undefined {
  const telling = plans.filter(({ tier, rule }) => tier !== undefined && rule.options.tiers.size > 0);
  const hasAll = ({ options }: Rule): boolean => [...tiers.keys()].every((name) => options.tiers.has(name));
  return (telling.find(({ tier, rule }) => tier || hasAll(rule)) ?? telling[0])?.tier;
}

/** The override that the key was last seen with, if the rule's function cannot be asked: it needs the request, or the key is a hash. */
function seenOverride(ofRule: KeyLimit[], plan: Plan | undefined): KeyLimit[] {
  const [first] = ofRule;
  const { rule, keyKind } = first.of;
  const ask = rule.options.askOverride;
  const cannotAsk =
    ask && (ask.length > 1 || first.key.startsWith("#")) && !ofRule.some(({ of }) => of.resizes);
  if (!cannotAsk || !plan?.own || keyKind !== rule.keyKind) return [];
  const usual = rule.limitsFor(keyKind, plan.tier);
  return rule.overrides.read(plan.own, []).map((of) => ({
    ...first,
    of,
    tier: plan.tier || undefined,
    override: !usual.some(({ counter, rate }) => counter === of.counter && rate.limit === of.rate.limit),
  }));
}

/** Under each rule: the key's override, or else its tier's limits. `seen` says that its plan is known. */
export async function applying(
  traffic: Traffic,
  all: KeyLimit[],
  givenTier: string | undefined,
): Promise<{ limits: Applying[]; seen: boolean }> {
  const rules = [...new Set(all.map(({ of }) => of.rule))];
  const plans = all.length > 0 ? await plansOf(traffic, rules, all[0].of.keyKind, all[0].key) : [];
  const keysTier = all.find((limit) => limit.keysTier !== undefined)?.keysTier;
  const limits = rules.flatMap((rule) => {
    const ofRule = all.filter(({ of }) => of.rule === rule);
    const { tiers } = rule.options;
    const tier = givenTier ?? keysTier ?? tierUnder(rule, plans);
    const plan = plans.find((one) => one.rule === rule && (tiers.size === 0 || (one.tier ?? tier) === tier));
    let own = ofRule.filter(({ override }) => override);
    if (own.length === 0 && keysTier === undefined) own = seenOverride(ofRule, plan);
    const certain = own.length > 0 || tier !== undefined || tiers.size === 0;
    const ofTier = ofRule.filter(
      (limit) => !certain || limit.tier === (tiers.has(tier as string) ? tier : undefined),
    );
    return (own.length > 0 ? own : ofTier).map((limit) => ({ ...limit, certain }));
  });
  return { limits, seen: plans.length > 0 || keysTier !== undefined };
}

/** Asks the engine, or the store itself to get past a block of the key's address. */
export function statusesOf(source: Pick<MonitoredEngine, "apply">, limits: Applying[]): Promise<KeyStatus[]> {
  return Promise.all(
    limits.map(async ({ of, key, tier, override, certain }) => {
      const [decision] = await source.apply([chargeOf(Kind.Peek, of, key, 1)]);
      const { name, reason, limit, used, remaining, resetMs, retryAfterMs, degraded } = decision;
      return {
        rule: of.rule.name,
        shadow: of.rule.shadow,
        tier,
        override: override || of.resizes !== undefined,
        certain,
        ...{ name, reason, limit, used, remaining, resetMs, retryAfterMs, degraded },
        credit: Math.max(0, remaining - of.rate.capacity),
        slots: isSlot(of),
        periodEnd: of.rate.algorithm.creditEndsAt?.(of.rate, Date.now()),
      };
    }),
  );
}
