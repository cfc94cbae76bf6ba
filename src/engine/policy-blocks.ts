import {
  isCharge,
  Kind,
  newReceipt,
  type OnSpent,
  type Operation,
  withKind,
} from "../algorithms/operation.js";
import { LimitDecision } from "../decision.js";
import { Charge } from "./charge.js";

/** While some keys are blocked under every rule, it returns a function that says for how long a charge's is, or 0. */
export type PolicyBlocks = () => ((charge: Charge) => number) | undefined;

/** If one of the charges or peeks is for a blocked key, the decisions on them all. */
export function refusalsOf(
  operations: readonly Operation[],
  blocks: PolicyBlocks,
): LimitDecision[] | undefined {
  const blockedMs = blocks();
  if (!blockedMs) return undefined;
  const ms = Math.max(...operations.map((one) => ("of" in one ? blockedMs(one as Charge) : 0)));
  return ms > 0 ? operations.map(({ rate }) => new LimitDecision(rate, "blocked", 0, ms, ms)) : undefined;
}

/** The same operations, with a receipt for each charge. One that a block turns out to refuse crosses no threshold. */
export const refundable = (
  operations: readonly Operation[],
  blocks: PolicyBlocks,
  catchingUp: Promise<void>,
): Operation[] =>
  operations.map((one) => {
    if (!isCharge(one.kind)) return one;
    const { of, key, amount, receipt = newReceipt(amount), onSpent } = one as Charge;
    const unlessRefused: OnSpent | undefined =
      onSpent &&
      ((units, status) =>
        void catchingUp.then(() => refusalsOf(operations, blocks) ?? onSpent(units, status)));
    return new Charge(Kind.Reserve, of, key, amount, receipt, unlessRefused);
  });

/** What undoes the charges that `refundable` operations have made. */
export const refundsOf = (operations: readonly Operation[], decisions: LimitDecision[]): Operation[] =>
  decisions.every(({ allowed }) => allowed)
    ? operations
        .filter(({ kind, amount }) => isCharge(kind) && amount > 0)
        .map((one) => withKind(one, Kind.Refund))
    : [];
