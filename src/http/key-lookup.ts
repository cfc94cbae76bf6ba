import { type KeyLimit, type KeyQuery, keyLimitsOf, type RuleSummary } from "../engine/observer.js";
import { readKey } from "../options/arguments.js";
import { formatLimits } from "../options/limit.js";
import { badValue } from "../options/option-error.js";
import { counted } from "../view/text.js";
import { UNKNOWN } from "./address/client-finder.js";
import type { CompiledPolicy } from "./compiled-policy.js";
import { type KeySource, kindOfAll } from "./key-source.js";
import type { PolicyRule } from "./policy-rule.js";
import type { RuleSpec } from "./read-rule.js";
import { nameKey, storedKey } from "./stored-key.js";

// Finds the limits that a key is counted under, for a monitor.

const BY_IP: KeySource[] = [{ kind: "ip" }];
const DIGEST = /^#[\da-f]{32}$/;
const RANGE = /\/\d+$/;
const MAX_LISTED = 20;

export function describeOverrides({
  fixedOverrides: { size },
  askOverride,
  accountOverrides,
}: RuleSpec): string {
  if (accountOverrides) return `, with overrides from account:${accountOverrides}`;
  return askOverride ? ", with overrides" : size > 0 ? `, with ${counted(size, "override")}` : "";
}

export function summaryOf(spec: RuleSpec): RuleSummary {
  const { name, shadow, limits, by } = spec;
  return {
    name,
    shadow,
    description: `${formatLimits(limits)} by ${kindOfAll(by)}${describeOverrides(spec)}`,
  };
}

export function unknownRule(name: unknown, rules: Iterable<{ name: string }>): Error {
  const names = [...rules].map((rule) => rule.name);
  const listed = names.slice(0, MAX_LISTED).join(", ");
  return badValue(
    ["rule"],
    name,
    `Name one of the policy's rules: ${listed}${names.length > MAX_LISTED ? ", …" : "."}`,
  );
}

/** User 42 must not be taken for item 42, so this throws if the kind of key is ambiguous. */
function kindFor<Request>(
  policy: CompiledPolicy<Request>,
  rules: PolicyRule[],
  { key, by }: KeyQuery,
): string {
  const kinds = [...new Set(rules.map((rule) => rule.keyKind))];
  if (by === "ip" || kinds.includes(by as string)) return by as string;
  if (by === undefined) {
    if (typeof key === "string" && policy.clients.describe(key.replace(RANGE, "")) !== UNKNOWN) return "ip";
    const likely = kinds.length === 1 ? kinds : kinds.filter((kind) => kind !== "ip" && kind !== "global");
    if (likely.length <= 1) return likely[0] ?? "ip";
  }
  throw badValue(["by"], by, `Say what kind of key it is: ${[...new Set(["ip", ...kinds])].join(", ")}.`);
}

/** A key may also be given as the store has it, which is how the dashboard knows it. */
function queriedKey<Request>(policy: CompiledPolicy<Request>, by: KeySource[], key: unknown): string {
  if (typeof key !== "string") return storedKey(policy, by, key);
  const encoded = by[0].kind === "param" && /%[\dA-F]{2}/.test(key);
  const joined = by.length > 1 && key.startsWith("[");
  return DIGEST.test(key) || encoded || joined ? readKey(key, ["key"]) : storedKey(policy, by, key);
}

export async function limitsOf<Request>(
  policy: CompiledPolicy<Request>,
  all: PolicyRule[],
  query: KeyQuery,
): Promise<KeyLimit[]> {
  const named = all.filter(({ name }) => name === (query.rule ?? name));
  if (named.length === 0) throw unknownRule(query.rule, all);
  const by = kindFor(policy, named, query);
  // Every rule but a global one falls back to the address when a request lacks its key.
  const counts = (rule: PolicyRule): boolean =>
    by === "ip" ? rule.spec.by.length === 1 && rule.spec.by[0].kind !== "global" : rule.keyKind === by;
  const found = named.filter(counts).map(async (rule) => {
    const stored = queriedKey(policy, by === "ip" ? BY_IP : rule.spec.by, query.key);
    if (by !== rule.keyKind) return keyLimitsOf(rule, by, stored);
    const key =
      stored === query.key
        ? { given: stored, stored, shown: stored }
        : nameKey(policy, rule.spec.by, query.key);
    const { shown } = rule.accounts?.named(key) ?? key;
    const keysTier = rule.accounts?.tierOf(key.given);
    const override = rule.hasOverrides ? await rule.overrides.of(key) : undefined;
    return keyLimitsOf(rule, by, stored, override).map((limit) => ({ ...limit, shown, keysTier }));
  });
  return (await Promise.all(found)).flat();
}
