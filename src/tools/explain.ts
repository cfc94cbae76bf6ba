import { decodeJwt } from "jose";
import type { PolicyFile } from "../config/schema.js";
import type { HeadgateEvent } from "../events.js";
import { ACCOUNTS } from "../http/account-reader.js";
import { UNKNOWN } from "../http/address/client-finder.js";
import { ChargeReader } from "../http/charge-reader.js";
import type { Bypass, CompiledPolicy, RuleMatch } from "../http/compiled-policy.js";
import type { Framework } from "../http/framework.js";
import { describeOverrides } from "../http/key-lookup.js";
import { kindOf } from "../http/key-source.js";
import { valuesInBody } from "../http/keys/body-values.js";
import { bearerValues } from "../http/keys/header-values.js";
import type { Policy } from "../http/policy.js";
import type { PolicyRule } from "../http/policy-rule.js";
import { isExcepted, replacerOf } from "../http/replacement.js";
import { RequestHandler } from "../http/request-handler.js";
import { isFormType, overridesOf, takes } from "../http/routes/methods.js";
import { isUnambiguous, pathOf } from "../http/routes/path.js";
import type { Pattern } from "../http/routes/pattern.js";
import { orElse } from "../maybe-async.js";
import { formatLimits } from "../options/limit.js";
import { badValue } from "../options/option-error.js";
import { droppedBy } from "../options/sizes.js";
import { type Account, fieldOf } from "../service/accounts/account.js";
import { Accounts } from "../service/accounts/accounts.js";
import type { Holder } from "../service/accounts/rule-accounts.js";
import { readAccountSettings } from "../service/accounts/settings.js";
import { claimOf } from "../service/jwt.js";
import { counted } from "../view/text.js";
import { withOfflinePolicy } from "./offline-policy.js";

export interface ExplainRequest extends Holder {
  method: string;
  target: string;
  ip?: string;
  tier?: string;
  /** JSON, or a form. */
  body?: string;
  /** By their names in lower case. */
  headers: ReadonlyMap<string, string>;
}

export interface Explanation {
  method: string;
  path: string;
  summary: string;
  /** Under a policy with accounts: the fields that it uses, or why the request has no account. */
  account?: Account | string;
  rules: { name: string; applies: boolean; shadow: boolean; limits: string; why: string }[];
}

const framework: Framework<ExplainRequest> = {
  method: ({ method }) => method,
  target: ({ target }) => target,
  header: ({ headers }, name) => headers.get(name),
  peer: ({ ip }) => ip,
  bodyValues: ({ body = "", headers }, field) => valuesInBody(body, headers.get("content-type"), [field])[0],
  estimate: () => undefined,
  // The token is not verified, which could need the issuer's keys.
  claim: (request, name) =>
    [bearerValues(framework, request) ?? []].flat().map(
      (token) =>
        orElse(
          () => claimOf(decodeJwt(token), name, []),
          () => "",
        ) as string,
    ),
  unknownApp: {
    headerNames: ({ headers }) => [...headers.keys()],
    mayHaveForm: ({ headers }) => headers.has("content-type") && isFormType(headers.get("content-type")),
  },
};

function describeBypass(
  bypass: Bypass,
  policy: CompiledPolicy<ExplainRequest>,
  request: ExplainRequest,
): string {
  const { method, target } = request;
  return {
    "denied-address": "403, as the address is in deny.ips.",
    "allowed-address": "never limited, as the address is in allow.ips.",
    exempt: `never limited, as it matches ${policy.exemption(request, method, pathOf(target))?.text} in allow.paths.`,
    "path-too-long": "414, as the path has too many segments.",
  }[bypass];
}

function whyTheMethod(pattern: Pattern, request: ExplainRequest): string | false {
  const { method } = request;
  if (takes(pattern, method))
    return pattern.method === "GET" && method === "HEAD" && "HEAD reaches GET handlers";
  const override = overridesOf(framework, request).find((one) => takes(pattern, one));
  if (override) return `a method override names ${override}`;
  return `a form may name ${pattern.method} in its _method, and no rule is for POST on that path`;
}

function whyItApplies({ rule, pattern, segments, suffix }: RuleMatch, request: ExplainRequest): string {
  if (!rule.spec.patterns) return "it has no match, so it takes every request";
  const path = pathOf(request.target);
  const reading = `/${segments.join("/")}`;
  const bare = suffix ? segments.with(-1, segments[segments.length - 1].slice(0, -suffix.length)) : segments;
  const respelt = pattern.segments.some((segment, index) => segment && segment !== bare[index]);
  const remarks = [
    !isUnambiguous(path) && reading !== path && `a router may read the path as ${reading}`,
    respelt && "letter case and escapes do not matter",
    suffix && `a router may take ${suffix} for a format`,
    whyTheMethod(pattern, request),
  ];
  return [`matches ${pattern.text}`, ...remarks.filter(Boolean)].join("; ");
}

function whyNotReplaced({ name, shadow }: PolicyRule, matching: RuleMatch[]): string {
  const other = matching.find(({ rule }) => rule.spec.replaces.includes(name))?.rule;
  if (!other) return "";
  const when = other.shadow && !shadow ? "once it is enforced" : "on the path exactly as written";
  return `; ${other.name} replaces it only ${when}`;
}

/** The limits that the request would be charged under: its key's override, or else those of its tier. */
function describeLimits(
  policy: CompiledPolicy<ExplainRequest>,
  rule: PolicyRule,
  match: RuleMatch | undefined,
  request: ExplainRequest,
): string {
  const reader = new ChargeReader(policy, request, policy.clients.describe(request.ip));
  if (match) reader.chargesFor([match]);
  const usual = rule.limitsFor(rule.keyKind, request.tier).map(({ limit }) => limit);
  const key = reader.keysUnder(rule)?.find(({ override }) => override);
  const applied = key?.override
    ? rule.overrides.apply(rule.limitsFor(rule.keyKind, request.tier), key.override).map(({ limit }) => limit)
    : usual;
  const limits = `${formatLimits(applied)} by ${rule.keyKind}`;
  const dropped = Array.isArray(key?.override) ? droppedBy(applied, usual) : [];
  if (key?.override)
    return `${limits}, this key's override${dropped.length > 0 ? `, which drops ${dropped.join(", ")}` : ""}`;
  const ofTier = rule.spec.tiers.has(request.tier ?? "") ? ` for ${request.tier}` : "";
  return `${limits}${ofTier}${describeOverrides(rule.spec)}`;
}

function explainOn(policy: CompiledPolicy<ExplainRequest>, request: ExplainRequest): Explanation {
  const selected = policy.select(request, policy.clients.describe(request.ip));
  const bypass = typeof selected === "string" ? describeBypass(selected, policy, request) : undefined;
  const matchesFor = (method: string): Map<PolicyRule, RuleMatch> =>
    new Map(policy.matches({ ...request, method }).map((match) => [match.rule, match]));
  const matches = matchesFor(request.method);
  const methods = new Set(
    policy.spec.rules.flatMap(({ patterns = [] }) => patterns.flatMap(({ method }) => method ?? [])),
  );
  const withOtherMethod = new Map([...methods].flatMap((method) => [...matchesFor(method)]));
  const matching = bypass ? [] : (policy.matching(request, undefined) as RuleMatch[]);
  const whyNot = (rule: PolicyRule): string => {
    const isMatched = matching.some((match) => match.rule === rule);
    if (isMatched && isExcepted(rule, framework, request)) return "its except leaves the request out";
    if (isMatched) return `${replacerOf(rule, matching, framework, request)?.name} replaces it`;
    if (rule.spec.patterns?.length === 0) return "its match is false, so only code and the check API use it";
    const near = withOtherMethod.get(rule)?.pattern;
    if (near && !near.method) return `a GET of such a file is not one of ${near.text}`;
    return near
      ? `the method is not that of ${near.text}`
      : `the path is not ${rule.spec.patterns?.map(({ text }) => text).join(" or ")}`;
  };
  const rules = [...policy.rules.values()].map((rule) => {
    const match = bypass ? undefined : matches.get(rule);
    const limits = describeLimits(policy, rule, match, request);
    const why = bypass
      ? "no rule is looked at"
      : match
        ? whyItApplies(match, request) + whyNotReplaced(rule, matching)
        : whyNot(rule);
    return { name: rule.name, applies: match !== undefined, shadow: rule.shadow, limits, why };
  });
  const summary =
    bypass ?? (matches.size > 0 ? `under ${counted(matches.size, "rule")}.` : "no rule applies.");
  return { method: request.method, path: pathOf(request.target), summary, rules };
}

/** Says which of a policy file's rules a request falls under, and why. The engine does the matching. */
export async function explain(path: string, request: ExplainRequest): Promise<Explanation> {
  if (!/^[a-z-]+$/i.test(request.method))
    throw badValue(["METHOD"], request.method, "Give a method such as GET, then the path.");
  const events: HeadgateEvent[] = [];
  const open = async (file: PolicyFile) => {
    const { accounts: hasAccounts, ...settings } = file;
    const context = { framework, report: (event: HeadgateEvent) => events.push(event) };
    const accounts = hasAccounts && new Accounts(readAccountSettings(file, path), context);
    const identity = { user: accounts?.identity.user ?? (() => undefined), tier: () => undefined };
    const policy = { ...settings, identity, [ACCOUNTS]: accounts, onEvent: () => {} };
    const handler = new RequestHandler(framework, policy as Policy<ExplainRequest>);
    accounts?.serve(handler.policy.spec.rules);
    await accounts?.open();
    accounts?.close();
    return { handler, accounts };
  };
  const { handler, accounts } = await withOfflinePolicy(path, open, "accounts");
  if (request.ip !== undefined && handler.policy.clients.describe(request.ip) === UNKNOWN)
    throw badValue(["--ip"], request.ip, "Give an IPv4 or IPv6 address.");
  const asked = { ...request, method: request.method.toUpperCase() };
  if (!accounts) return explainOn(handler.policy, asked);
  const account = (await accounts.of(asked)).find(Boolean);
  const { tierField, key } = accounts.settings;
  if (tierField) asked.tier ??= fieldOf(account, tierField);
  const failure = events.find(({ type }) => type === "accounts-down")?.message;
  const whyNone = failure ?? `the request has no known API key in ${kindOf(key)}.`;
  return { ...explainOn(handler.policy, asked), account: account ?? whyNone };
}
