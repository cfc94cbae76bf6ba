import { isCharge, Kind, newReceipt, type OnSpent, type Operation } from "../algorithms/operation.js";
import { LimitDecision } from "../decision.js";
import type { MaybeAsync } from "../maybe-async.js";
import { closedError } from "../stores/store.js";
import { Charge } from "./charge.js";
import { Evaluation } from "./evaluation.js";
import type { Corrector } from "./lease.js";

/** While some keys are blocked under every rule, it returns a function that says for how long a charge's is, or 0. */
export type PolicyBlocks = () => ((charge: Charge) => number) | undefined;

/** If one of the charges or peeks is for a blocked key, the decisions on them all. */
export function refusalsOf(
  operations: readonly Operation[],
  blocks: PolicyBlocks | undefined,
): LimitDecision[] | undefined {
  const blockedMs = blocks?.();
  if (!blockedMs) return undefined;
  const ms = Math.max(...operations.map((one) => ("of" in one ? blockedMs(one as Charge) : 0)));
  return ms > 0 ? operations.map(({ rate }) => new LimitDecision(rate, "blocked", 0, ms, ms)) : undefined;
}

/** The same charge with a receipt, so that it can be undone. It reports a threshold only if it is not refused. */
function refundable(charge: Charge, finalRefusals: () => Promise<unknown>): Charge {
  const { of, key, amount, receipt = newReceipt(amount), onSpent } = charge;
  const unlessRefused: OnSpent | undefined =
    onSpent && ((units, status) => void finalRefusals().then((refused) => refused ?? onSpent(units, status)));
  return new Charge(Kind.Reserve, of, key, amount, receipt, unlessRefused);
}

/**
 * An instance that has been idle learns of blocks along with its first check, and undoes one that they refuse.
 * A block that it knows may have been lifted since, so a check under that waits to hear.
 */
export async function applyWhileCatchingUp(
  operations: readonly Operation[],
  blocks: PolicyBlocks,
  catchingUp: Promise<void>,
  send: (operations: readonly Operation[]) => MaybeAsync<LimitDecision[]>,
  corrector: Corrector,
): Promise<LimitDecision[]> {
  if (refusalsOf(operations, blocks)) {
    await catchingUp;
    if (corrector.closed) throw closedError("limiter");
    return refusalsOf(operations, blocks) ?? send(operations);
  }
  const finalRefusals = () => catchingUp.then(() => refusalsOf(operations, blocks));
  const sent = operations.map((one) => (isCharge(one.kind) ? refundable(one as Charge, finalRefusals) : one));
  const decisions = await send(sent);
  const refusals = await finalRefusals();
  const charges = sent.filter(({ kind }) => isCharge(kind)) as Charge[];
  if (refusals) void new Evaluation(corrector, charges, decisions).cancel();
  return refusals ?? decisions;
}
