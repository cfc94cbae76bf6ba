import { isEdit, type Operation, replacesBlock } from "../algorithms/operation.js";
import type { Limit } from "../algorithms/rate.js";
import { imposeBans, mayBan } from "../blocks/ban.js";
import { type BlockList, blockListOf } from "../blocks/block-list.js";
import type { BlockCause } from "../blocks/list-format.js";
import { combine, type LimitDecision } from "../decision.js";
import { type EventListener, eventReporter, type LostRow, shadowDenial } from "../events.js";
import { andThen, type MaybeAsync, orElse } from "../maybe-async.js";
import { OptionError, show } from "../options/option-error.js";
import type { FleetAccess } from "../stores/contract/fleet.js";
import { closedError, type Finish, MAX_OPERATIONS, type Store } from "../stores/contract/store.js";
import { loneFleet } from "../stores/memory/lone-fleet.js";
import { memoryStore } from "../stores/memory/memory-store.js";
import { AdaptiveController } from "./adaptive-controller.js";
import type { Charge } from "./charge.js";
import { tellClusterWorkerOnce } from "./cluster-notice.js";
import { counterId, rulePrefix } from "./counter-id.js";
import { assertNamedIfShared, type EngineSettings } from "./engine-options.js";
import { Evaluation } from "./evaluation.js";
import { lower, retryIfOnlyLowered } from "./lowered-limits.js";
import type { MonitoredLimiter, Observer } from "./observer.js";
import { Rule, type RuleOptions } from "./rule.js";
import { storeReports } from "./store-reports.js";

/** Anything that names a rule which a request falls under. */
export interface Matched {
  readonly rule: Rule;
}

/** Works out one request's keys and costs. It may call the user's functions, and fail with them. */
export interface ChargeSource<M extends Matched> {
  chargesFor(matches: readonly M[]): MaybeAsync<Charge[]>;
}

/** Refuses some clients whatever their counts. */
export interface Guard {
  /** The decisions on these charges or peeks, if it refuses one of them. */
  refusalsOf(operations: readonly Operation[]): LimitDecision[] | undefined;
}

let unnamedEngines = 0;

const isShadow = ({ rule }: Matched): boolean => rule.shadow;
const finished = <T>(decisions: MaybeAsync<LimitDecision[]>, finish?: Finish<T>): MaybeAsync<T> =>
  finish ? andThen(decisions, finish) : (decisions as MaybeAsync<T>);

/** Takes rules with their keys and costs, and gives a decision. It knows no HTTP. */
export class Engine {
  readonly store: Store;
  /** Set when `close` is called. Corrections still go through until it is done. */
  closed = false;
  observer: Observer | undefined;
  readonly fleet: FleetAccess;
  readonly blocks: BlockList;
  guard: Guard | undefined;
  readonly #listeners: EventListener[];
  /** An escaped name never has a `$`, so no named engine meets an unnamed one. */
  readonly #idPrefix: string;
  readonly #failedFunctions = new Set<string>();
  #adaptive: AdaptiveController | undefined;
  #detach: (() => Promise<void>) | undefined;
  #detached = false;
  /** What the latest call that had to wait for the block list has waited for. */
  #catchingUp: Promise<void> | undefined;
  #hasBans = false;

  constructor(private readonly settings: EngineSettings) {
    const { name, store } = settings;
    assertNamedIfShared(settings);
    this.#listeners = [eventReporter(settings.onEvent)];
    this.store = store ?? memoryStore();
    this.#idPrefix = name === undefined ? `$${++unnamedEngines}` : encodeURIComponent(name);
    this.fleet = this.store.fleetOf?.(this.#idPrefix) ?? loneFleet(this.#idPrefix);
    this.blocks = blockListOf(this.fleet);
    if (!store) tellClusterWorkerOnce(this.report);
  }

  get name(): string | undefined {
    return this.settings.name;
  }

  get factor(): number {
    return this.#adaptive?.factor ?? 1;
  }

  /** Opens a counter for each limit and kind of key. A limiter's ids have no rule and no kind: it passes `inIds: false`. */
  openRule(options: RuleOptions, keyKinds: readonly string[], inIds = true): Rule {
    this.#hasBans ||= options.banMs > 0;
    const idPrefix = rulePrefix(this.#idPrefix, inIds ? options.name : "");
    const idOf = (limit: Limit, keyKind: string): string => counterId(idPrefix, limit, inIds ? keyKind : "");
    const optionsFor = (id: string): LostRow["options"] => {
      const by = rule.keyKindOf(id) as string;
      const has = (limits: readonly Limit[]): boolean => limits.some((limit) => idOf(limit, by) === id);
      const tier = has(options.limits)
        ? undefined
        : [...options.tiers].find(([, limits]) => has(limits))?.[0];
      return inIds ? { by, ...(tier && { tier }) } : undefined;
    };
    const counterOptions = { ...options, listener: storeReports(options.name, optionsFor, this.report) };
    const rule: Rule = new Rule(options, keyKinds, {
      idPrefix,
      idOf,
      open: (id, rate) => this.store.open(id, rate, counterOptions),
      report: this.report,
    });
    return rule;
  }

  /**
   * Decides on a request. The enforced rules are charged together, all or nothing. If they allow it, each
   * shadow rule is then charged by itself, and nothing waits for it or fails with it.
   */
  evaluate<M extends Matched>(matches: readonly M[], source: ChargeSource<M>): MaybeAsync<Evaluation> {
    if (!matches.some(isShadow)) return this.#evaluateTogether(matches, source, true);
    const enforced = matches.filter((match) => !isShadow(match));
    const withShadows = (evaluation: Evaluation): Evaluation => {
      if (evaluation.allowed) {
        evaluation.shadows = matches
          .filter(isShadow)
          .map((match, index) => this.#evaluateShadow(match, source, index + enforced.length === 0));
      }
      return evaluation;
    };
    if (enforced.length === 0) return withShadows(new Evaluation(this, [], []));
    return andThen(this.#evaluateTogether(enforced, source, true), withShadows);
  }

  #evaluateTogether<M extends Matched>(
    matches: readonly M[],
    source: ChargeSource<M>,
    first: boolean,
  ): MaybeAsync<Evaluation> {
    return andThen(source.chargesFor(matches), (charges) =>
      this.charge(charges, (decisions) => new Evaluation(this, charges, decisions), first),
    );
  }

  #evaluateShadow<M extends Matched>(
    match: M,
    source: ChargeSource<M>,
    first: boolean,
  ): MaybeAsync<Evaluation | undefined> {
    const { name } = match.rule;
    const reportDenial = (evaluation: Evaluation): Evaluation => {
      const { allowed, charges, decisions } = evaluation;
      if (!allowed && !this.guard?.refusalsOf(charges))
        this.report(shadowDenial(name, charges[0].key, combine(decisions)));
      return evaluation;
    };
    return orElse<Evaluation | undefined>(
      () => andThen(this.#evaluateTogether([match], source, first), reportDenial),
      (error) => void this.reportFailure(`the shadow rule ${show(name)}`, error),
    );
  }

  /** Makes the charges, all or nothing, bans where that is due, and tells the observer. */
  charge<T>(charges: readonly Charge[], finish: Finish<T>, first = true): MaybeAsync<T> {
    if (!this.#hasBans && !this.observer) return this.apply(charges, finish);
    return andThen(this.apply(charges), (decisions) =>
      andThen(mayBan(charges, decisions) && !this.closed && imposeBans(this, charges, decisions), () => {
        this.observer?.decided(charges, decisions, first);
        return finish(decisions);
      }),
    );
  }

  /** Runs operations on the store, past the guard and under the limits in force. See `Store.apply` for `finish`. */
  apply<T = LimitDecision[]>(operations: readonly Operation[], finish?: Finish<T>): MaybeAsync<T> {
    if (this.closed) throw closedError("limiter");
    if (operations.length > MAX_OPERATIONS)
      throw new RangeError(
        `headgate: ${operations.length} limits apply to one request. The most is ${MAX_OPERATIONS}.`,
      );
    if (!this.guard || isEdit(operations[0].kind)) return this.#send(operations, finish);
    // An instance that has been idle may not know who is blocked.
    const catchingUp = this.fleet.refresh();
    if (!catchingUp) return this.#sendUnlessRefused(operations, finish);
    this.#catchingUp = catchingUp;
    return catchingUp.then(() => this.#sendUnlessRefused(operations, finish));
  }

  /** `apply` for edits. Blocks, unblocks and resets also go on the block list, which in memory only a monitor reads. */
  edit(operations: readonly Operation[], cause: BlockCause = "code"): MaybeAsync<LimitDecision[]> {
    if (replacesBlock(operations[0].kind) && (this.store.shared || this.observer) && !this.closed)
      for (const operation of operations) this.blocks.note(operation, cause);
    return this.apply(operations);
  }

  /** See `Corrector`. */
  correct(operations: readonly Operation[]): MaybeAsync<LimitDecision[] | undefined> {
    return this.#detached ? undefined : this.#timed(operations, this.#observed(operations));
  }

  #sendUnlessRefused<T>(operations: readonly Operation[], finish?: Finish<T>): MaybeAsync<T> {
    const refusals = this.guard?.refusalsOf(operations);
    return refusals ? finished(refusals, finish) : this.#send(operations, finish);
  }

  /** Adaptive limits are lowered here. */
  #send<T>(operations: readonly Operation[], given?: Finish<T>): MaybeAsync<T> {
    const finish = this.observer ? this.#observed(operations, given) : given;
    const { factor } = this;
    if (factor === 1) return this.#timed(operations, finish);
    const lowered = operations.map((operation) => lower(operation, factor));
    return finished(
      this.#timed(lowered, (decisions) => retryIfOnlyLowered(operations, decisions)),
      finish,
    );
  }

  /** A `finish` that also tells the observer. */
  #observed<T = LimitDecision[]>(
    operations: readonly Operation[],
    finish?: Finish<T>,
  ): Finish<T> | undefined {
    const { observer } = this;
    if (!observer?.applied) return finish;
    return (decisions) => {
      observer.applied?.(operations, decisions);
      return finish ? finish(decisions) : (decisions as T);
    };
  }

  #timed<T = LimitDecision[]>(operations: readonly Operation[], finish?: Finish<T>): MaybeAsync<T> {
    const { observer, store } = this;
    const result = store.apply(operations, finish);
    if (!observer?.storeAnswered || !(result instanceof Promise)) return result;
    const sentAt = performance.now();
    return result.then((value) => {
      observer.storeAnswered?.(performance.now() - sentAt);
      return value;
    });
  }

  readonly report: EventListener = (event) => {
    for (const listener of this.#listeners) listener(event);
  };

  listen(listener: EventListener): void {
    this.#listeners.push(listener);
  }

  /** For an error in one of the user's functions that no request can carry. It is said once for each. */
  reportFailure(what: string, error: unknown): void {
    if (this.closed || this.#failedFunctions.has(what)) return;
    this.#failedFunctions.add(what);
    this.report({ type: "function-failed", message: `${what} failed with ${show(String(error))}.` });
  }

  /** Shows its limiter or policy to the monitor, if it has one. */
  watch(limiter: Omit<MonitoredLimiter, "engine">): void {
    this.observer = this.settings.monitor?.watch({ ...limiter, engine: this });
  }

  /**
   * Starts to use the store, or carries on with new settings. Call it once nothing else can be refused.
   * New settings may leave out the name and the store, or repeat them: changing either would lose the counts.
   */
  attach({
    name = this.settings.name,
    store = this.store,
    timeoutMs,
    connectTimeoutMs,
    adaptive,
  }: EngineSettings): void {
    if (this.closed) throw closedError("limiter");
    const sameStore =
      store === this.store || (store.address !== undefined && store.address === this.store.address);
    if (name !== this.settings.name || !sameStore) {
      throw new OptionError(
        [sameStore ? "name" : "store"],
        "cannot change in an update, which keeps the counts. Restart, or make a new middleware.",
      );
    }
    const detachEarlier = this.#detach;
    this.#detach = this.store.attach({ listeners: this.#listeners, timeoutMs, connectTimeoutMs });
    void detachEarlier?.();
    if (adaptive && this.#adaptive) {
      this.#adaptive.settings = adaptive;
      return;
    }
    this.#adaptive?.stop();
    this.#adaptive = adaptive && new AdaptiveController(adaptive, this.report);
  }

  async flush(): Promise<void> {
    await this.store.flush?.();
  }

  /** Refuses new calls at once, and lets go of the store once `lastWork` is done. */
  async close(lastWork?: Promise<unknown>): Promise<void> {
    this.closed = true;
    const leaving = this.observer?.stop?.();
    this.#adaptive?.stop();
    await Promise.all([lastWork, leaving, this.#catchingUp]);
    this.#detached = true;
    await this.#detach?.();
    if (!this.settings.store) await this.store.close();
  }
}
