import { amountFor, readKey } from "../limiter/arguments.js";
import { digest } from "../stores/digest.js";
import { newTicket, type Step, Verb } from "../stores/store.js";
import { type Client, UNKNOWN } from "./address/client-finder.js";
import type { Callback, IdentityKeySource, KeySource } from "./key-source.js";
import type { OpenPolicy, RuleMatch } from "./open-policy.js";
import type { Counters, OpenRule, RuleLimit } from "./open-rule.js";
import { type RuleCost, readRuleCost } from "./read-rule.js";
import { queryOf } from "./routes/path.js";

export interface Charge extends Step, Counters {
  readonly limit: RuleLimit;
}

/** What the user's functions returned for one request. */
export type Answers = ReadonlyMap<Callback, unknown>;

/** Turns one request and the rules that it falls under into charges. */
export class ChargeReader<Request> {
  constructor(
    private readonly policy: OpenPolicy<Request>,
    private readonly request: Request,
    private readonly client: Client | undefined,
    private readonly answers: Answers | undefined,
  ) {}

  read(matches: readonly RuleMatch[]): Charge[] {
    const charges: Charge[] = [];
    for (const match of matches) {
      const rule = match.value;
      const ownKey = this.#key(match);
      const key = ownKey ?? this.#ip();
      const cost = this.#cost(rule);
      for (const limit of this.#limits(rule)) {
        const { counter, settled } = ownKey === undefined ? limit.byIp : limit.own;
        const amount = amountFor(counter, typeof cost === "number" ? cost : (cost.get(counter.name) ?? 1));
        const ticket = limit.refundable ? newTicket(amount) : undefined;
        charges.push({
          verb: ticket ? Verb.Reserve : Verb.Charge,
          counter,
          key,
          amount,
          ticket,
          limit,
          settled,
        });
      }
    }
    return charges;
  }

  #limits(rule: OpenRule): RuleLimit[] {
    if (rule.byTier.size === 0) return rule.base;
    const tier = this.#identity(this.policy.spec.identity.tier as IdentityKeySource);
    return (tier !== undefined && rule.byTier.get(tier)) || rule.base;
  }

  #cost({ cost, place, limitNames }: OpenRule): RuleCost {
    return typeof cost === "function"
      ? readRuleCost(this.answers?.get(cost), [...place, "cost()"], limitNames)
      : cost;
  }

  /** `undefined` if the request is to be counted by its IP alone. */
  #key(match: RuleMatch): string | undefined {
    const { by } = match.value;
    if (by.length === 1) return this.#part(by[0], match);
    // An IP that stands in for a missing part is in a list, so that no value can pass for it.
    return readKey(JSON.stringify(by.map((source) => this.#part(source, match) ?? [this.#ip()])), ["by"]);
  }

  #part(source: KeySource, match: RuleMatch): string | undefined {
    const { framework, spec } = this.policy;
    switch (source.kind) {
      case "ip":
        return undefined;
      case "global":
        return "all";
      case "user": {
        const from = spec.identity.user as IdentityKeySource;
        const user = this.#identity(from);
        return from.kind === "header" ? secret(user) : user;
      }
      case "header":
        return secret(framework.header(this.request, source.name));
      case "query":
        return secret(onlyValue(queryOf(framework.target(this.request)).getAll(source.name)));
      case "param": {
        const position = match.pattern.params.get(source.name);
        const value =
          position === undefined ? framework.param?.(this.request, source.name) : match.segments[position];
        // Encoding also copies it: a piece of the URL would keep the whole URL in memory.
        return value ? readKey(encodeURIComponent(String(value).toWellFormed()), ["by"]) : undefined;
      }
      case "function":
        return this.#answer(source);
    }
  }

  #answer({ callback, place }: KeySource & { kind: "function" }): string | undefined {
    const given = this.answers?.get(callback);
    const answer = Array.isArray(given) ? onlyValue(given) : given;
    return answer === undefined || answer === null || answer === "" ? undefined : readKey(answer, place);
  }

  #identity(source: IdentityKeySource): string | undefined {
    if (source.kind === "function") return this.#answer(source);
    const { framework, clients, notices } = this.policy;
    const value = framework.header(this.request, source.name);
    if (!value || clients.cameThroughProxy(this.request)) return value || undefined;
    notices.tellOnce("untrusted-identity");
    return undefined;
  }

  #ip(): string {
    if (this.client === undefined) throw noAddressError();
    if (this.client === UNKNOWN) this.policy.notices.tellOnce("no-address");
    return this.client.key;
  }
}

/** Frameworks disagree on which of two values counts, so neither does. */
function onlyValue<T>(values: T[]): T | undefined {
  return values.every((value) => value === values[0]) ? values[0] : undefined;
}

/** Headers and queries may hold secrets, which must not reach a store. */
function secret(value: string | undefined): string | undefined {
  return value ? digest(value) : undefined;
}

export function noAddressError(): Error {
  const mend = "Give the policy an ip function, or trustProxy: 1 if a proxy in front sets X-Forwarded-For.";
  return new Error(`headgate: this runtime gives no client address. ${mend}`);
}
