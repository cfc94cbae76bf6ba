import {
  changesBlock,
  isCharge,
  isPeek,
  issuesReceipt,
  Kind,
  type Operation,
  settlesLastPeriod,
} from "../../algorithms/operation.js";
import { type Receipt, receiptByTime } from "../../algorithms/receipt.js";
import { isAllowed } from "../../decision.js";
import type { CallOutcome } from "../connection/shard-call.js";
import { Edit, justAfter, type Moment } from "./journal.js";

type Answer = Exclude<CallOutcome, string>;

/** The receipt of a reservation or a renewal whose call is in doubt. */
export const localReceiptOf = ({ receipt }: Operation, { at, offsetMs }: Moment): Receipt => ({
  ...(receipt as Receipt),
  generation: -1,
  at,
  offsetMs,
});

/** The edits that make a charge which was allowed here count in the store. */
function chargeEdits(operation: Operation, moment: Moment): Edit[] {
  const spend = new Edit(operation, Kind.Spend, operation.amount, undefined, moment);
  if (!issuesReceipt(operation.kind)) return [spend];
  return [spend, new Edit(operation, Kind.Adopt, 0, localReceiptOf(operation, moment), moment)];
}

/** All that is owed for an operation that the store has not run. */
function editsFor(operation: Operation, moment: Moment, allowedHere: boolean): Edit[] {
  const { kind, amount, receipt } = operation;
  if (isPeek(kind)) return [];
  if (isCharge(kind)) return allowedHere && amount > 0 ? chargeEdits(operation, moment) : [];
  if (kind !== Kind.Renew)
    return [operation instanceof Edit ? operation : new Edit(operation, kind, amount, receipt, moment)];
  return [new Edit(operation, Kind.Refund, amount, receipt, moment), ...chargeEdits(operation, moment)];
}

const givesBack = ({ kind }: Edit): boolean => kind === Kind.Refund || kind === Kind.Grant;

/**
 * What is owed for one of a call's operations, once it is known what became of the call. Its caller was answered at
 * `moment`, with `allowedHere`. If the outcome cannot be learned, this errs toward denying.
 */
export function correctionsOf(
  operations: readonly Operation[],
  index: number,
  moment: Moment,
  allowedHere: boolean,
  outcome: CallOutcome,
): Edit[] {
  const operation = operations[index];
  const { kind, amount } = operation;
  const ifNotRun = editsFor(operation, moment, allowedHere);
  if (outcome === "not-applied") return ifNotRun;
  if (outcome === "unknown" || outcome === "abandoned")
    return ifNotRun
      .filter((edit) => outcome === "abandoned" || !givesBack(edit))
      .map((edit) => Object.assign(edit, { inDoubt: true }));
  // One unreadable key refuses a whole list. The others are written back one by one.
  if (outcome === "unwritable")
    return operations.some(({ counter, key }) => counter !== operation.counter || key !== operation.key)
      ? ifNotRun
      : [];
  if (isCharge(kind) && !outcome.decisions.every(isAllowed)) return ifNotRun;

  const undo = (receipt: Receipt): Edit => new Edit(operation, Kind.Refund, amount, receipt, moment);
  const issued = outcome.decisions[index].receipt;
  // The caller has a local receipt, or none. So the charge moves to where that receipt finds it.
  if (issued) {
    const unwatched = { ...operation, onSpent: undefined };
    return [undo(issued), ...(allowedHere || kind === Kind.Renew ? chargeEdits(unwatched, moment) : [])];
  }
  const deniedHere = kind === Kind.Charge && !allowedHere;
  return deniedHere ? [undo(receiptByTime(outcome.storeNow, amount))] : [];
}

/**
 * What must follow a reset that was asked for after one of a call's operations, if the store ran the call later
 * than the reset's time. The reset would keep that operation, as it keeps what other instances have done since.
 */
export function undoingOf(operation: Operation, index: number, reset: Moment, outcome: Answer): Edit[] {
  const { kind, rate, amount, at = outcome.storeNow } = operation;
  const moment = justAfter({ ...reset, at: outcome.storeNow });
  // What was written back has its own time, which is before the reset's.
  const unlessEarlier = (undo: Kind): Edit[] =>
    at > reset.at ? [new Edit(operation, undo, 0, undefined, moment)] : [];
  if (changesBlock(kind)) return unlessEarlier(Kind.Block);
  // No receipt finds credit, so only another reset takes it back.
  if (kind === Kind.Grant) return rate.algorithm.creditEndsAt ? unlessEarlier(Kind.Reset) : [];
  const hasSpent = isCharge(kind)
    ? outcome.decisions.every(isAllowed)
    : kind === Kind.Renew || (kind === Kind.Spend && !settlesLastPeriod(operation, outcome.storeNow));
  const receipt = outcome.decisions[index].receipt ?? receiptByTime(at, amount);
  return hasSpent && amount > 0 ? [new Edit(operation, Kind.Refund, amount, receipt, moment)] : [];
}
