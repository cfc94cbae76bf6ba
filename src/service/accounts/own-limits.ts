import { parse } from "yaml";
import { ALGORITHMS } from "../../algorithms/rate.js";
import { assertPrefetchable } from "../../engine/engine-options.js";
import type { Rule } from "../../engine/rule.js";
import type { RuleSpec } from "../../http/read-rule.js";
import { OptionError, showPath } from "../../options/option-error.js";
import {
  assertKnownNames,
  isByName,
  readChange,
  readSizes,
  saysUnlimited,
  withSizes,
} from "../../options/sizes.js";
import { BadAccount } from "./account.js";

/** A comma after a digit is a separator of thousands. */
const BETWEEN_LIMITS = /(?<=[a-z])\s*[,;]\s*/i;
const QUOTED_VALUE = /^is "(?:[^"\\]|\\.)*"\./;

/** The text is written as an override in a policy file is. A list of limits needs no brackets. */
function parseOverride(text: string): unknown {
  if (text[0] !== "{" && text[0] !== "[") {
    const limits = text.split(BETWEEN_LIMITS);
    return limits.length > 1 ? limits : text;
  }
  try {
    return JSON.parse(text);
  } catch {
    return parse(text, { logLevel: "error", maxAliasCount: 0 });
  }
}

/** `names` are those of every rule that reads the field. A rule takes the sizes of its own limits. */
function overrideOf(text: string, spec: RuleSpec, names: readonly string[], rule?: Rule): unknown {
  const value = parseOverride(text);
  const usual = [spec.limits, ...spec.tiers.values()];
  if (isByName(value)) {
    if (Object.keys(value).length === 0) return undefined;
    const sizes = readSizes(value, []);
    assertKnownNames(sizes, names, []);
    for (const limits of usual) withSizes(limits, sizes);
    for (const tier of [undefined, ...spec.tiers.keys()])
      rule?.overrides.apply(rule.limitsFor(rule.keyKind, tier), sizes);
    const own = Object.entries(value).filter(([name]) => usual.flat().some((limit) => limit.name === name));
    return own.length > 0 ? Object.fromEntries(own) : undefined;
  }
  const limits = readChange(value, []) as RuleSpec["limits"];
  if (spec.prefetch) assertPrefetchable(limits, []);
  if (!spec.hasSlots && limits.some(({ algorithm }) => ALGORITHMS[algorithm].leases))
    throw new OptionError([], "has a concurrency limit, and its rule has none.");
  if (!saysUnlimited(value)) rule?.overrides.read(value, []);
  return value;
}

/**
 * What an account's text gives the rule's `overrides`. Throws a `BadAccount` if the rule cannot use it. With the open
 * `rule`, that includes limits that the store would refuse.
 */
export function readOwnLimits(text: string, spec: RuleSpec, names: readonly string[], rule?: Rule): unknown {
  const field = spec.accountOverrides as string;
  try {
    return overrideOf(text, spec, names, rule);
  } catch (error) {
    if (!(error instanceof OptionError)) throw new BadAccount(`${field} is not valid JSON or YAML.`);
    const problem = error.problem.replace(QUOTED_VALUE, "is not valid.");
    throw new BadAccount(`${showPath([field, ...error.path])} ${problem}`);
  }
}
