import { combine, decidingIndex, type Verdict } from "../decision.js";
import { Ledger } from "../limiter/ledger.js";
import { badValue } from "../options/option-error.js";
import type { Client } from "./address/client-finder.js";
import { type Answers, type Charge, ChargeReader, noAddressError } from "./charges.js";
import type { Framework } from "./framework.js";
import type { Callback } from "./key-source.js";
import { Notices } from "./notices.js";
import { OpenPolicy, type RouteRules, type RuleMatch } from "./open-policy.js";
import type { Controls, Policy } from "./policy.js";
import { readPolicy } from "./read-policy.js";
import { FORBIDDEN, type Outcome, outcomeOf, PATH_TOO_LONG } from "./response.js";

/** `undefined` if no rule applies. A promise only if something had to be waited for. */
export type Handled = Outcome | undefined | Promise<Outcome | undefined>;

/** The longest that a timer can wait. */
const MAX_DELAY_MS = 2 ** 31 - 1;

/** The policy engine. It knows a framework only through `Framework`; adapters send what it decides. */
export class Gate<Request, OnDenied> {
  #policy: OpenPolicy<Request>;
  readonly #routeRules = new Set<RouteRules>();

  /** `takesRouteRules` says that routes can bring rules, so that the policy needs none of its own. */
  constructor(
    framework: Framework<Request>,
    policy: Policy<Request, OnDenied>,
    private readonly takesRouteRules = false,
  ) {
    const spec = readPolicy(policy, takesRouteRules);
    const ledger = new Ledger(spec.ledger);
    this.#policy = new OpenPolicy(spec, framework, ledger, new Notices(ledger.report));
    ledger.attach(spec.ledger);
  }

  readonly controls: Controls<Policy<Request, OnDenied>> = {
    update: (policy) => {
      const { framework, ledger, notices } = this.#policy;
      const next = new OpenPolicy(readPolicy(policy, this.takesRouteRules), framework, ledger, notices);
      for (const routeRules of this.#routeRules) next.open(routeRules);
      ledger.attach(next.spec.ledger);
      this.#policy = next;
    },
    close: () => this.#policy.ledger.close(),
  };

  get onDenied(): OnDenied | undefined {
    return this.#policy.spec.onDenied as OnDenied | undefined;
  }

  /** Checks a route's own rules now, and again at each update. */
  addRoute(routeRules: RouteRules): RouteRules {
    this.#policy.open(routeRules);
    this.#routeRules.add(routeRules);
    return routeRules;
  }

  /**
   * The deny list, then exemptions, then the rules. `false` for `routeRules` exempts the route.
   * Throws or rejects if one of the user's functions does.
   */
  handle(request: Request, routeRules?: RouteRules | false): Handled {
    const policy = this.#policy;
    const { ip } = policy.spec;
    if (!ip) return handleClient(policy, request, policy.clients.find(request), routeRules);
    return Promise.resolve(ip(request as never)).then((address) => {
      if (typeof (address ?? "") !== "string")
        throw badValue(["ip()"], address, "Return the address as a text.");
      return handleClient(policy, request, policy.clients.describe(address as string, false), routeRules);
    });
  }
}

function handleClient<Request>(
  policy: OpenPolicy<Request>,
  request: Request,
  client: Client | undefined,
  routeRules: RouteRules | false | undefined,
): Handled {
  if (client === undefined && !policy.spec.addresses.deny.empty) throw noAddressError();
  if (client?.denied) return FORBIDDEN;
  if (client?.allowed || routeRules === false) return undefined;
  const matches = policy.match(request, routeRules);
  if (matches === undefined) return PATH_TOO_LONG;
  if (matches.length === 0) return undefined;
  const asksUser = policy.spec.skip || matches.some((match) => match.value.callbacks.length > 0);
  return asksUser
    ? askThenCharge(policy, request, client, matches)
    : charge(policy, request, client, matches);
}

/** Calls each of the user's functions that these rules need, once. */
async function askThenCharge<Request>(
  policy: OpenPolicy<Request>,
  request: Request,
  client: Client | undefined,
  matches: RuleMatch[],
): Promise<Outcome | undefined> {
  if (policy.spec.skip && (await policy.spec.skip(request as never))) return undefined;
  const answers = new Map<Callback, unknown>();
  for (const match of matches) {
    for (const callback of match.value.callbacks) {
      if (!answers.has(callback)) answers.set(callback, await callback(request as never));
    }
  }
  return charge(policy, request, client, matches, answers);
}

function charge<Request>(
  policy: OpenPolicy<Request>,
  request: Request,
  client: Client | undefined,
  matches: RuleMatch[],
  answers?: Answers,
): Handled {
  const charges = new ChargeReader(policy, request, client, answers).read(matches);
  return policy.ledger.apply(charges, (verdicts) => conclude(policy, charges, verdicts)) as Handled;
}

function conclude<Request>(
  policy: OpenPolicy<Request>,
  charges: Charge[],
  verdicts: Verdict[],
): Outcome | Promise<Outcome> {
  const withRule = (verdict: Verdict, { limit }: Charge): Verdict & { rule: string } => {
    const named = verdict as Verdict & { rule: string };
    named.rule = limit.rule;
    return named;
  };
  for (let index = 0; index < verdicts.length; index++) withRule(verdicts[index], charges[index]);
  const deciding = charges[decidingIndex(verdicts)];
  const decision = withRule(combine(verdicts), deciding);
  const outcome = outcomeOf(policy.spec.headers, decision, deciding, charges, verdicts);
  if (decision.delayMs === 0) return outcome;
  return new Promise((resolve) => setTimeout(resolve, Math.min(decision.delayMs, MAX_DELAY_MS), outcome));
}
