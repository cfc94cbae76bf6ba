import type { Limit } from "../algorithms/rate.js";
import type { Ledger } from "../limiter/ledger.js";
import type { Counter } from "../stores/store.js";
import { type Callback, kindOf } from "./key-source.js";
import { type PolicySpec, SHORT_FORM_RULE } from "./read-policy.js";
import type { RuleSpec } from "./read-rule.js";

/** One limit of one rule, open on the store. */
export interface RuleLimit {
  readonly rule: string;
  /** Names it to clients: `rule/limit`, or the limit alone in the short form. */
  readonly label: string;
  /** For the key that the rule asks for. */
  readonly counter: Counter;
  /** For a request that has no such key, and is counted by its IP. */
  readonly ipCounter: Counter;
}

/** A rule that is ready to be applied. */
export interface OpenRule extends RuleSpec {
  /** Its place in the policy, which is the order of a decision's `limits`. */
  readonly order: number;
  readonly base: RuleLimit[];
  readonly byTier: ReadonlyMap<string, RuleLimit[]>;
  /** The user's functions that must have answered before the rule can be applied. */
  readonly callbacks: Callback[];
}

export function openRule(spec: RuleSpec, order: number, policy: PolicySpec, ledger: Ledger): OpenRule {
  const { name: rule, by, cost, tiers } = spec;
  const { identity } = policy;
  const failure = { ...policy.ledger.failure, mode: spec.onStoreError ?? policy.ledger.failure.mode };
  const kind = by.map(kindOf).join(" ");
  const open = (limits: Limit[]): RuleLimit[] =>
    limits.map((limit) => {
      const counter = ledger.open(limit, failure, rule, kind);
      const label = rule === SHORT_FORM_RULE ? limit.name : `${rule}/${limit.name}`;
      return {
        rule,
        label,
        counter,
        ipCounter: kind === "ip" ? counter : ledger.open(limit, failure, rule, "ip"),
      };
    });
  const sources = by.map((source) => (source.kind === "user" ? identity.user : source));
  if (tiers.size > 0) sources.push(identity.tier);
  const callbacks = sources.flatMap((source) => (source?.kind === "function" ? [source.callback] : []));
  if (typeof cost === "function") callbacks.push(cost);
  const byTier = new Map([...tiers].map(([tier, limits]) => [tier, open(limits)]));
  return { ...spec, order, base: open(spec.limits), byTier, callbacks };
}
