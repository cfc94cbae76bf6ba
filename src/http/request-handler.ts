import { Kind } from "../algorithms/operation.js";
import { LimitDecision } from "../decision.js";
import { chargeOf } from "../engine/charge.js";
import { Engine } from "../engine/engine.js";
import { Evaluation } from "../engine/evaluation.js";
import { DEFAULT_RULE } from "../engine/rule.js";
import { callsOn } from "../limiter/calls.js";
import { DEFAULT_MAX_QUEUE, WaitQueues } from "../limiter/wait-queues.js";
import { adopt, andThen, type MaybeAsync } from "../maybe-async.js";
import { MAX_TIMER_MS } from "../options/duration.js";
import { badValue } from "../options/option-error.js";
import { AddressBlocks } from "./address/address-blocks.js";
import type { Client } from "./address/client-finder.js";
import { ChargeReader, noAddressError } from "./charge-reader.js";
import { CompiledPolicy, type RouteRules, type RuleMatch } from "./compiled-policy.js";
import { endingOf, needsEnd } from "./finish.js";
import type { Framework } from "./framework.js";
import { limitsOf, summaryOf, unknownRule } from "./key-lookup.js";
import { Notices } from "./notices.js";
import type { Controls, Policy } from "./policy.js";
import type { PolicyRule } from "./policy-rule.js";
import { headersOf } from "./rate-headers.js";
import { readPolicy } from "./read-policy.js";
import {
  HandlerDecision,
  hasDecision,
  noteMeteredRules,
  noteShadowed,
  notYetCharged,
} from "./request-decision.js";
import { denialOf, FORBIDDEN, type Outcome, PATH_TOO_LONG } from "./response.js";

/** `undefined` if no rule applies. */
export type Handled = MaybeAsync<Outcome | undefined>;

/** Applies a policy to requests. It knows a framework only through `Framework`; adapters send what it decides. */
export class RequestHandler<Request, OnDenied> {
  #policy: CompiledPolicy<Request>;
  readonly #routeRules = new Set<RouteRules>();
  readonly #queues: WaitQueues;
  readonly #blocks: AddressBlocks;

  /** `takesRouteRules` says that routes can have rules, so the policy itself may have none. */
  constructor(
    framework: Framework<Request>,
    policy: Policy<Request, OnDenied>,
    private readonly takesRouteRules = false,
  ) {
    const spec = readPolicy(policy, takesRouteRules);
    const engine = new Engine(spec.engine);
    this.#policy = new CompiledPolicy(spec, framework, engine, new Notices(engine.report));
    this.#queues = new WaitQueues(engine, DEFAULT_MAX_QUEUE);
    this.#blocks = new AddressBlocks(engine, () => this.#policy.spec.addresses);
    engine.attach(spec.engine);
    engine.watch({
      addresses: this.#blocks,
      rules: () => this.#allRules().map((rule) => ({ ...summaryOf(rule.spec), rule })),
      limitsOf: (query) => limitsOf(this.#policy, this.#allRules(), query),
    });
  }

  /** The version of the policy that is in force. */
  get policy(): CompiledPolicy<Request> {
    return this.#policy;
  }

  readonly controls: Controls<Policy<Request, OnDenied>> = {
    rule: (name = DEFAULT_RULE) => {
      // Routes bring their rules later.
      if (!this.takesRouteRules) this.#ruleNamed(name);
      const calls = callsOn(this.#policy.engine, this.#queues, () => this.#ruleNamed(name).calls);
      return { ...calls, close: async () => {} };
    },
    update: (policy) => {
      const { framework, engine, notices } = this.#policy;
      const next = new CompiledPolicy(readPolicy(policy, this.takesRouteRules), framework, engine, notices);
      for (const routeRules of this.#routeRules) next.open(routeRules);
      engine.attach(next.spec.engine);
      this.#policy = next;
    },
    close: () => this.#policy.engine.close(this.#queues.close()),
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
   * `earlier` is the decision that the request has so far: no rule charges a request twice.
   * Throws or rejects if one of the user's functions does.
   */
  handle(request: Request, routeRules?: RouteRules | false, earlier?: unknown): Handled {
    const policy = this.#policy;
    const { ip } = policy.spec;
    if (!ip)
      return handleClient(policy, this.#blocks, request, policy.clients.find(request), routeRules, earlier);
    return andThen(adopt(ip(request as never)), (address) => {
      if (typeof (address ?? "") !== "string")
        throw badValue(["ip()"], address, "Return the address as a text.");
      return handleClient(
        policy,
        this.#blocks,
        request,
        policy.clients.describe(address as string, false),
        routeRules,
        earlier,
      );
    });
  }

  #ruleNamed(name: string): PolicyRule {
    const rule = this.#policy.rules.get(name) ?? this.#allRules().find((one) => one.name === name);
    if (!rule) throw unknownRule(name, this.#allRules());
    return rule;
  }

  #allRules(): PolicyRule[] {
    const policy = this.#policy;
    const onRoutes = [...this.#routeRules].flatMap((rules) => policy.open(rules).map(({ rule }) => rule));
    return [...policy.rules.values(), ...onRoutes];
  }
}

function handleClient<Request>(
  policy: CompiledPolicy<Request>,
  blocks: AddressBlocks,
  request: Request,
  client: Client | undefined,
  routeRules: RouteRules | false | undefined,
  earlier: unknown,
  caughtUp = false,
): Handled {
  if (client === undefined && !policy.spec.addresses.deny.empty) throw noAddressError();
  const blocked = client !== undefined && blocks.remainingMs(client.key) > 0;
  // The block may have been lifted while this instance was idle.
  const catchingUp = blocked && !caughtUp && policy.engine.fleet.stayInTouch();
  if (catchingUp)
    return catchingUp.then(() => handleClient(policy, blocks, request, client, routeRules, earlier, true));
  if (policy.meteredRules.length > 0) noteMeteredRules(request, policy.meteredRules);
  const selected = policy.select(request, client, routeRules);
  if (selected === "denied-address") {
    policy.engine.observer?.forbade?.((client as Client).key);
    return FORBIDDEN;
  }
  const refusal = blocked && blockedOutcome(policy, blocks, request, client);
  if (refusal) return refusal;
  if (selected === "path-too-long") return PATH_TOO_LONG;
  if (typeof selected === "string") return undefined;
  const matches = notYetCharged(selected, request, earlier);
  if (matches.length === 0) return undefined;
  const { skip } = policy.spec;
  if (!skip) return evaluate(policy, blocks, request, client, matches);
  return andThen(adopt(skip(request as never)), (skipped) =>
    skipped ? undefined : evaluate(policy, blocks, request, client, matches),
  );
}

/** The denial, if an operator has blocked the client's address. `counted` says that the monitor has seen the request. */
function blockedOutcome<Request>(
  policy: CompiledPolicy<Request>,
  blocks: AddressBlocks,
  request: Request,
  client: Client | undefined,
  counted = false,
): Outcome | undefined {
  const ms = client ? blocks.remainingMs(client.key) : 0;
  if (ms === 0) return undefined;
  const charges = [chargeOf(Kind.Peek, blocks.limit, (client as Client).key, 1)];
  const decisions = [new LimitDecision(blocks.limit.rate, "blocked", 0, ms, ms)];
  if (!counted) policy.engine.observer?.decided(charges, decisions, true);
  return outcomeOf(policy, request, [], new Evaluation(policy.engine, charges, decisions));
}

function evaluate<Request>(
  policy: CompiledPolicy<Request>,
  blocks: AddressBlocks,
  request: Request,
  client: Client | undefined,
  matches: RuleMatch[],
): Handled {
  const { engine } = policy;
  const catchingUp = engine.fleet.stayInTouch();
  const reader = new ChargeReader(policy, request, client, catchingUp !== undefined);
  return engine.evaluate(matches, reader, (evaluation) => {
    if (!catchingUp) return afterDelay(outcomeOf(policy, request, matches, evaluation));
    // The engine has undone a blocked client's charges. Under shadow rules alone, it has not waited.
    return catchingUp.then(() => {
      const refusal = blockedOutcome(policy, blocks, request, client, true);
      if (refusal) void evaluation.release();
      return refusal ?? afterDelay(outcomeOf(policy, request, matches, evaluation));
    });
  });
}

function afterDelay(outcome: Outcome): MaybeAsync<Outcome> {
  const delayMs = Math.min(outcome.decision?.delayMs ?? 0, MAX_TIMER_MS);
  return delayMs > 0 ? new Promise((resolve) => setTimeout(resolve, delayMs, outcome)) : outcome;
}

function outcomeOf<Request>(
  policy: CompiledPolicy<Request>,
  request: Request,
  matches: RuleMatch[],
  evaluation: Evaluation,
): Outcome {
  const decision = hasDecision(evaluation, matches)
    ? new HandlerDecision(evaluation, matches, request)
    : undefined;
  if (!decision) noteShadowed(request, matches);
  const headers =
    decision && evaluation.charges.length > 0 ? headersOf(policy.spec.headers, decision, evaluation) : [];
  if (decision && !decision.allowed) return denialOf(decision, evaluation, headers);
  if (!matches.some(needsEnd) || policy.framework.seesNoResponse)
    return { decision, headers, problem: undefined };

  return {
    decision,
    headers,
    problem: undefined,
    ending: endingOf(policy.engine, evaluation, matches, request),
  };
}
