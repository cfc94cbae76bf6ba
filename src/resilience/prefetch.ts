import {
  type Counter,
  isEdit,
  isPeek,
  Kind,
  newReceipt,
  Operation,
  withKind,
} from "../algorithms/operation.js";
import type { LimitDecision } from "../decision.js";
import { ownCopy } from "../own-copy.js";
import { after, type Timer } from "../timers.js";
import { beforeExit } from "./before-exit.js";
import { type Budget, Demand, lifeOf } from "./demand.js";

// A budget is charged to the store before any of it is used, and counts for at least as long as the last use would
// have. So whatever an instance does with it, or if it dies, the store has counted no less than was admitted.
// The charge is pending until the rest goes back, so that a denial on another instance has a short retry time.

export type Demands<C extends Counter> = Map<string, Demand<C>>;

export interface PrefetchCounter extends Counter {
  /** One map for all the counters with this id, also those that do not prefetch. */
  readonly demands: Demands<this>;
  readonly prefetch: boolean;
}

/** What prefetch needs of the pipeline. */
export interface BudgetSource<C extends Counter> {
  /** Sends the charge, unless the store is in trouble. `answered` gets no decision if the budget must not be used. */
  fetch(charge: Operation<C>, answered: (decision?: LimitDecision) => void): void;
  giveBack(refund: Operation<C>, answered: () => void): void;
  fleetSizeOf(counter: C): number;
}

/** Some stores know the end of a window only to the second. */
const WINDOW_END_DOUBT_MS = 2000;
/** The next budget is fetched so many round trips before the present one is likely to end, or this part of its life. */
const ROUND_TRIPS_AHEAD = 3;
const LEAST_PART_AHEAD = 0.1;
const MAX_KEYS = 200_000;
const TICK_MS = 50;
const FORGET_AFTER_MS = 2500;

/** Decides busy keys that are far from their limits from budgets, with no round trip. */
export class Prefetch<C extends PrefetchCounter> {
  readonly #byId = new Map<string, Demands<C>>();
  /** Those that have yet to go back. */
  readonly #budgets = new Set<Budget<C>>();
  /** The refunds of budgets that have yet to be answered. */
  readonly #refunds = new Map<Operation<C>, Demand<C>>();
  #keys = 0;
  #timer: Timer | undefined;
  #cancelBeforeExit: (() => void) | undefined;
  #forgotAt = 0;

  constructor(private readonly source: BudgetSource<C>) {}

  /** Whether it knows any key. If not, nothing here need be called but `answer`. */
  get active(): boolean {
    return this.#keys > 0;
  }

  /** Whether any budget has yet to go back. */
  get holding(): boolean {
    return this.#budgets.size > 0;
  }

  open(id: string): Demands<C> {
    const demands = this.#byId.get(id) ?? new Map();
    this.#byId.set(id, demands);
    return demands;
  }

  /** The decisions, if the operations are plain charges and budgets cover them all. It may fetch further budgets. */
  answer(operations: readonly Operation<C>[]): LimitDecision[] | undefined {
    const now = performance.now();
    if (operations.length === 1) {
      const [operation] = operations;
      const demand = this.#demandFor(operation, now);
      const decision = demand?.covers(operation) ? demand.take(operation, now) : undefined;
      if (demand?.needsNext(now)) this.#fetch(demand, operation, now);
      return decision && [decision];
    }
    const demands = operations.map((operation) => this.#demandFor(operation, now));
    if (!demands.every((demand) => demand !== undefined)) return undefined;
    const covered = demands.every((demand, index) => demand.covers(operations[index]));
    const decisions = covered
      ? demands.map((demand, index) => demand.take(operations[index], now))
      : undefined;
    // A budget for one limit is of no use while another sends the request to the store.
    if (covered || demands.every((demand, index) => demand.sizeFor(operations[index], now, 1) > 0)) {
      for (const [index, demand] of demands.entries())
        if (demand.needsNext(now)) this.#fetch(demand, operations[index], now);
    }
    return decisions;
  }

  /**
   * Call it before operations go to the store, so that no budget outlasts an edit. It says whether they could be
   * denied for units that this instance holds, and so may be sent again after `release`.
   */
  beforeStore(operations: readonly Operation<C>[]): boolean {
    let holds = false;
    for (const { kind, counter, key } of operations) {
      const demand = counter.demands.get(key);
      if (!demand) continue;
      if (kind > Kind.Refund) this.#release(demand);
      holds ||= demand.fetching !== undefined || demand.held > 0;
    }
    return holds && !operations.some(({ kind }) => isEdit(kind));
  }

  /** Gives back the budgets of the operations' keys. */
  release(operations: readonly Operation<C>[]): void {
    for (const { counter, key } of operations) {
      const demand = counter.demands.get(key);
      if (demand) this.#release(demand);
    }
  }

  /** Call it with the store's answer. It adds what this instance holds back to the figures. */
  afterStore(operations: readonly Operation<C>[], decisions: LimitDecision[]): void {
    for (let index = 0; index < operations.length; index++) {
      const { kind, counter, rate, key } = operations[index];
      const demand = counter.demands.get(key);
      if (!demand) continue;
      const decision = decisions[index];
      if (kind === Kind.Refund) this.#noteReturned(operations[index]);
      if (kind === Kind.Reset) demand.returning = 0;
      demand.noteAnswer(rate, decision, performance.now());
      // A denial for the limit must go on saying that its cost does not fit.
      if (decision.reason !== "limit") {
        const spent = demand.spentWithoutBudgets(rate);
        decision.used = Math.max(0, spent);
        if (decision.reason !== "blocked") decision.remaining = Math.max(0, rate.capacity - spent);
      }
      if (!decision.allowed && (!isPeek(kind) || decision.reason === "blocked")) this.#release(demand);
    }
  }

  /** Gives every budget back, also those that are still on their way. */
  clear(): void {
    for (const demands of this.#byId.values()) {
      for (const demand of demands.values()) this.#release(demand);
      demands.clear();
    }
    for (const budget of this.#budgets) this.#giveBack(budget);
    this.#keys = 0;
    this.#timer?.cancel();
    this.#cancelBeforeExit?.();
    this.#timer = this.#cancelBeforeExit = undefined;
  }

  /** `undefined` if the operation cannot be decided here. A threshold must be crossed in the store, and only once. */
  #demandFor(operation: Operation<C>, now: number): Demand<C> | undefined {
    const { kind, counter, rate, key, amount, onSpent } = operation;
    if (kind !== Kind.Charge || !counter.prefetch || onSpent || amount === 0 || !rate.algorithm.usableMs)
      return undefined;
    let demand = counter.demands.get(key);
    if (!demand) {
      if (this.#keys >= MAX_KEYS) return undefined;
      demand = new Demand(now);
      counter.demands.set(ownCopy(key), demand);
      this.#keys++;
      this.#timer ??= after(TICK_MS, this.#tick);
      this.#cancelBeforeExit ??= beforeExit(() => this.clear());
    }
    demand.noteAsked(operation, now);
    while (demand.isOutdone(amount, now)) {
      this.#giveBack(demand.present as Budget<C>);
      demand.present = demand.next;
      demand.next = undefined;
    }
    return demand;
  }

  #fetch(demand: Demand<C>, operation: Operation<C>, askedAt: number): void {
    const { counter, rate, key } = operation;
    const size = demand.sizeFor(operation, askedAt, this.source.fleetSizeOf(counter));
    if (size === 0) return;
    const [lifeMs, likely] = [lifeOf(rate), demand.likelyUnits(operation, askedAt)];
    const usableMs = (resetMs: number): number =>
      (rate.algorithm.usableMs?.(rate, resetMs) ?? 0) - WINDOW_END_DOUBT_MS;
    const windowMs = usableMs(demand.resetAt - askedAt);
    if (windowMs < lifeMs) return;
    const ahead = windowMs === Infinity ? { ...rate, leadMs: lifeMs } : rate;
    const charge = new Operation(Kind.Reserve, counter, ahead, key, size, newReceipt(size, true));
    demand.fetching = "wanted";
    this.source.fetch(charge, (decision) => {
      const wanted = demand.fetching === "wanted";
      demand.fetching = undefined;
      if (!decision?.allowed) {
        if (wanted && decision) this.#release(demand);
        return;
      }
      const now = performance.now();
      // The store made the charge after it was asked for, so a life that starts then ends in time.
      const usableUntil = askedAt + Math.min(lifeMs, usableMs(decision.resetMs));
      const aheadMs = Math.max(LEAST_PART_AHEAD * lifeMs, ROUND_TRIPS_AHEAD * (now - askedAt));
      const budget = {
        charge,
        demand,
        left: size,
        usableUntil,
        renewAt: usableUntil - Math.min(aheadMs, lifeMs / 2),
        renewAtLeft: Math.floor(Math.min(size / 2, (likely * aheadMs) / lifeMs)),
      };
      this.#budgets.add(budget);
      if (!wanted) return this.#giveBack(budget);
      demand.noteAnswer(rate, decision, now);
      if (demand.present) demand.next = budget;
      else demand.present = budget;
    });
  }

  #release(demand: Demand<C>): void {
    for (const budget of [demand.present, demand.next]) if (budget) this.#giveBack(budget);
    demand.present = demand.next = undefined;
    demand.fetching &&= "unwanted";
    demand.spent = Infinity;
  }

  #giveBack(budget: Budget<C>): void {
    const { charge, demand, left } = budget;
    if (!this.#budgets.delete(budget)) return;
    budget.left = 0;
    demand.spent -= left;
    demand.returning += left;
    const refund = withKind(charge, Kind.Refund, left);
    this.#refunds.set(refund, demand);
    this.source.giveBack(refund, () => this.#noteReturned(refund));
  }

  #noteReturned(refund: Operation<C>): void {
    const demand = this.#refunds.get(refund);
    if (demand) demand.returning = Math.max(0, demand.returning - refund.amount);
    this.#refunds.delete(refund);
  }

  readonly #tick = (): void => {
    const now = performance.now();
    for (const budget of this.#budgets) if (budget.usableUntil <= now) this.#giveBack(budget);
    if (now - this.#forgotAt > FORGET_AFTER_MS) {
      this.#forgotAt = now;
      for (const demands of this.#byId.values())
        for (const [key, { since, fetching }] of demands)
          if (now - since > FORGET_AFTER_MS && !fetching && demands.delete(key)) this.#keys--;
    }
    if (this.#keys > 0) this.#timer = after(TICK_MS, this.#tick);
    else this.clear();
  };
}
