import { Kind, type Operation, withKind } from "../algorithms/operation.js";
import type { LimitDecision } from "../decision.js";
import { all, andThen, type MaybeAsync } from "../maybe-async.js";
import { type Charge, isSlot } from "./charge.js";
import { type Corrector, Lease } from "./lease.js";

/** The actual cost of a charge, or `undefined` to leave the charge open. */
export type ActualCost = (charge: Charge) => number | undefined;

const enum Stage {
  /** It may be settled, and the store may count it as pending. */
  Open,
  /** It stands as charged, but may still be settled. */
  Committed,
  Settled,
}

const NO_SHADOWS: readonly never[] = [];

/** The operation that turns the estimate into the actual cost, and ends the charge's time as pending. */
function correctionOf(charge: Charge, actual: number): Operation | undefined {
  const { amount, rate, receipt } = charge;
  const debt = Math.min(actual - amount, rate.algorithm.maxDebt?.(rate) ?? Infinity);
  if (debt > 0) return withKind(charge, Kind.Spend, debt, receipt);
  if (actual >= amount && !receipt?.pending) return undefined;
  return withKind(charge, Kind.Refund, Math.max(0, amount - actual), receipt);
}

/** The operation that only ends the charge's time as pending. A later correction must not end it again. */
function commitOf(charge: Charge): Operation | undefined {
  const { receipt } = charge;
  if (!receipt?.pending) return undefined;
  const commit = withKind(charge, Kind.Refund, 0, { ...receipt });
  receipt.pending = false;
  return commit;
}

/** The decisions on a request's charges, and the means to finish them later: to settle, refund or release. */
export class Evaluation {
  readonly allowed: boolean;
  /** One for each shadow rule, if the request was allowed: `undefined` if the rule's own function failed. */
  shadows: readonly MaybeAsync<Evaluation | undefined>[] = NO_SHADOWS;
  #stages: Stage[] | undefined;
  #leases: Lease[] | undefined;

  /** It starts to renew any slots that it holds, so `release` must follow. */
  constructor(
    private readonly corrector: Corrector,
    readonly charges: readonly Charge[],
    readonly decisions: LimitDecision[],
  ) {
    this.allowed = decisions.every(isAllowed);
    if (this.allowed && charges.some(isSlot))
      this.#leases = charges.filter(isSlot).map((slot) => new Lease(corrector, slot));
  }

  /** Frees the concurrency slots, those of shadow rules too. */
  release(): MaybeAsync<unknown> {
    const leases = this.#leases;
    this.#leases = undefined;
    return this.#withShadows(leases && all(leases.map((lease) => lease.release())), (shadow) =>
      shadow.release(),
    );
  }

  /** Stops renewing its own slots, and leaves them taken: someone else holds them now. */
  handOver(): void {
    for (const lease of this.#leases ?? []) lease.stop();
    this.#leases = undefined;
  }

  /** Corrects each charge that `actualOf` gives a cost for, unless it is settled already. Slots are left alone. */
  settle(actualOf: ActualCost): MaybeAsync<unknown> {
    return this.#withShadows(this.#advance(Stage.Settled, actualOf), (shadow) => shadow.settle(actualOf));
  }

  /** Gives everything back. */
  cancel(): MaybeAsync<unknown> {
    return all([this.release(), this.settle(() => 0)]);
  }

  /** Lets the open charges stand, so that they no longer count as pending. They can still be settled. */
  commit(): MaybeAsync<unknown> {
    return this.#withShadows(
      this.#advance(Stage.Committed, ({ amount }) => amount),
      (shadow) => shadow.commit(),
    );
  }

  #advance(to: Stage, actualOf: ActualCost): MaybeAsync<void> {
    if (!this.allowed) return;
    const { charges } = this;
    this.#stages ??= charges.map(() => Stage.Open);
    const corrections: Operation[] = [];
    for (let index = 0; index < charges.length; index++) {
      const charge = charges[index];
      const actual = this.#stages[index] >= to || isSlot(charge) ? undefined : actualOf(charge);
      if (actual === undefined) continue;
      this.#stages[index] = to;
      const correction = to === Stage.Settled ? correctionOf(charge, actual) : commitOf(charge);
      if (correction) corrections.push(correction);
    }
    if (corrections.length > 0) return this.corrector.correct(corrections);
  }

  #withShadows(
    own: MaybeAsync<unknown>,
    act: (shadow: Evaluation) => MaybeAsync<unknown>,
  ): MaybeAsync<unknown> {
    if (this.shadows.length === 0) return own;
    return all([own, ...this.shadows.map((later) => andThen(later, (shadow) => shadow && act(shadow)))]);
  }
}

const isAllowed = ({ allowed }: LimitDecision): boolean => allowed;
