import {
  changesBlock,
  isCharge,
  isEdit,
  issuesReceipt,
  Kind,
  type Operation,
  tellSpent,
} from "../../algorithms/operation.js";
import { isLocal } from "../../algorithms/receipt.js";
import { isAllowed, type LimitDecision } from "../../decision.js";
import type { OnOutcome } from "../connection/shard-call.js";
import type { KeyRecord, SharedLocalState, SharedOperation } from "../key-record.js";
import type { KeyRecords } from "../key-records.js";
import { correctionsOf, localReceiptOf, undoingOf } from "./corrections.js";
import { Edit, type Item, type Journal, type JournalEvent, type Moment, nextJournal } from "./journal.js";
import { addSpending, issueLocalReceipt, refundSpending, takeSpending } from "./owed-spending.js";

/** The most edits that are written back in one call. */
const MAX_EDITS = 256;

let serial = 0;
export const momentOf = (offsetMs: number): Moment => ({
  at: Math.floor(performance.now() + offsetMs),
  offsetMs,
  serial: ++serial,
});

const isOwed = ({ state }: Item): boolean => state === "owed";
const isWriting = ({ state }: Item): boolean => state === "writing";

/** A grant counts until its window ends, or for a period. A calendar's usage shows it for a period more. */
function hasLapsed({ kind, rate, amount, at, offsetMs }: Edit): boolean {
  const now = performance.now() + offsetMs;
  const shownMs = rate.periods ? rate.perMs : 0;
  if (kind === Kind.Grant)
    return (rate.algorithm.creditEndsAt?.(rate, at) ?? at + rate.perMs) + shownMs <= now;
  return changesBlock(kind) && amount > 0 && at + amount <= now;
}

/** Whether the store may lack the key's last pause, block, unblock or reset. */
export const owesBlockChange = ({ journal }: KeyRecord): boolean =>
  journal?.items.some(({ edit, state }) => state !== "done" && changesBlock(edit.kind)) === true;

const resetOwedSince = ({ journal }: KeyRecord, { serial }: Moment): Edit | undefined =>
  journal?.items.findLast(
    (item) => isOwed(item) && item.edit.kind === Kind.Reset && item.edit.serial > serial,
  )?.edit;

/** Whether the operation must be decided here, as it could overtake something that the store has to get first. */
export function mustWait(
  { kind, receipt }: Operation,
  { journal, local }: KeyRecord,
  canWriteBack: boolean,
): boolean {
  const behind = journal?.items.filter((item) => isOwed(item) || isWriting(item)) ?? [];
  if (journal?.doubts || behind.some(({ edit }) => changesBlock(edit.kind))) return true;
  const isBehind = behind.length > 0 || local?.owes === true;
  if (isBehind && !canWriteBack) return true;
  if (!isEdit(kind))
    return (
      behind.some(isWriting) &&
      (local?.owes === true || behind.some((item) => isOwed(item) && item.edit.kind === Kind.Spend))
    );
  const needsOrder =
    kind === Kind.Reset || kind === Kind.Grant || (receipt !== undefined && isLocal(receipt));
  return needsOrder && isBehind;
}

/** A block that was sent as it was asked for takes its time from the store. One that is owed must wait to learn that time. */
function holdsBackWriting({ doubts, items }: Journal): boolean {
  if (doubts > 0 || items.some(isWriting)) return true;
  return (
    items.some(({ state }) => state === "sent") &&
    items.some((item) => isOwed(item) && changesBlock(item.edit.kind))
  );
}

/** Keeps what is owed to the store in the keys' records: spending in their local states, and edits in their journals. */
export class Ledger {
  /** `onOwed` is called when something may have become ready to be written back. */
  constructor(
    private readonly records: KeyRecords,
    private readonly onOwed: () => void,
  ) {}

  note(record: KeyRecord, event: JournalEvent): void {
    // A record that was dropped under the ceiling has been reported as lost.
    if (record.position < 0) return;
    record.journal = nextJournal(record.journal, event);
    this.records.recount(record);
    if ((event.type === "answered" || event.type === "resolved") && record.owes) this.onOwed();
  }

  /** Notes operations that were never sent, given their local decisions. A reservation's decision gets its receipt. */
  owe(
    operations: readonly SharedOperation[],
    records: readonly KeyRecord[],
    decisions: LimitDecision[],
    decidedAt: number,
  ): void {
    const allowed = decisions.every(isAllowed);
    for (let index = 0; index < operations.length; index++) {
      const [operation, record] = [operations[index], records[index]];
      const { kind, amount } = operation;
      const local = record.local as SharedLocalState;
      if (!isEdit(kind) && !(allowed && isCharge(kind))) continue;
      const [now, owed] = [local.storeTime(decidedAt), local.owes];
      local.follow(operation);
      if (isEdit(kind)) this.#oweEdit(operation, record, local, now);
      else addSpending(operation, local, now);
      if (issuesReceipt(kind) && amount > 0)
        decisions[index].issuing(issueLocalReceipt(operation, local, now));
      if (!owed || kind !== Kind.Charge) this.records.recount(record);
    }
  }

  /**
   * Notes a call that got no answer and may have run. `sent` has each operation's edits as its journal was told of them.
   * `decisions` are those that its caller got instead. The function that it returns puts the store right.
   */
  oweInDoubt(
    operations: readonly Operation[],
    records: readonly KeyRecord[],
    sent: readonly (readonly Edit[])[] | undefined,
    moment: Moment,
    decisions?: LimitDecision[],
  ): OnOutcome {
    const allowedHere = decisions?.every(isAllowed) === true;
    for (const [index, operation] of operations.entries()) {
      const issues = operation.kind === Kind.Renew || (operation.kind === Kind.Reserve && allowedHere);
      if (decisions && issues) decisions[index].issuing(localReceiptOf(operation, moment));
    }
    // A write-back has many operations on one key.
    const indexesOf = (index: number): number[] => (records.length === 1 ? [...operations.keys()] : [index]);
    for (const record of records) this.note(record, { type: "timed-out", noted: sent !== undefined });
    return (outcome) => {
      // A charge that is given back counts too: others may have kept the key above the threshold that it crossed.
      if (typeof outcome === "object") tellSpent(operations, outcome.decisions);
      const ranAt =
        outcome === "not-applied"
          ? undefined
          : typeof outcome === "object"
            ? outcome.storeNow
            : momentOf(moment.offsetMs).at;
      for (const [index, record] of records.entries()) {
        const edits = sent?.[index] ?? [];
        const askedAt = operations[index] instanceof Edit ? moment : (edits[0] ?? moment);
        const reset = resetOwedSince(record, askedAt);
        const owed = indexesOf(index).flatMap((one) =>
          reset && typeof outcome === "object" && outcome.storeNow > reset.at
            ? undoingOf(operations[one], one, reset, outcome)
            : correctionsOf(operations, one, askedAt, allowedHere, outcome),
        );
        this.note(record, { type: "resolved", edits, ranAt, owed });
      }
    };
  }

  /** For a call whose caller was refused. Its refunds need no place in the order, so nothing waits for its outcome. */
  undoIfRun(operations: readonly Operation[], records: readonly KeyRecord[], moment: Moment): OnOutcome {
    return (outcome) => {
      if (typeof outcome !== "object") return;
      tellSpent(operations, outcome.decisions);
      for (const [index, record] of records.entries())
        this.note(this.records.current(record), {
          type: "owed",
          edits: correctionsOf(operations, index, moment, false, outcome),
        });
      this.onOwed();
    };
  }

  /** The edits to write back for the key now, in one call. They are noted as being written. */
  take(record: KeyRecord): Edit[] {
    if (record.journal && holdsBackWriting(record.journal)) return [];
    this.#fileSpending(record);
    const owed = (): Edit[] => (record.journal?.items ?? []).filter(isOwed).map(({ edit }) => edit);
    const lapsed = owed().filter(hasLapsed);
    // A block that has run out still lifts the one that it replaced.
    const liftings = lapsed.flatMap((edit) =>
      edit.kind === Kind.Block ? new Edit(edit, Kind.Block, 0, undefined, edit) : [],
    );
    if (lapsed.length > 0) this.note(record, { type: "lapsed", edits: lapsed, owed: liftings });
    const edits = owed().slice(0, MAX_EDITS);
    if (edits.length > 0) this.note(record, { type: "writing", edits });
    return edits;
  }

  #fileSpending(record: KeyRecord): void {
    if (record.local?.owes)
      this.note(record, { type: "owed", edits: takeSpending(record.local, record.key, ++serial) });
  }

  /** Spending goes to the local state, and so does the refund of a charge that is still there. */
  #oweEdit(operation: SharedOperation, record: KeyRecord, local: SharedLocalState, now: number): void {
    const { kind, amount, receipt } = operation;
    const spends = kind === Kind.Spend || kind === Kind.Renew;
    const toJournal = (what: Kind, units: number): void =>
      this.note(record, {
        type: "owed",
        edits: [new Edit(operation, what, units, receipt, momentOf(local.offsetMs))],
      });
    if (receipt && kind !== Kind.Reset) {
      // For a debt, that is a refund of nothing, which ends the charge's time as pending.
      const refunded = kind === Kind.Spend ? 0 : amount;
      if (!refundSpending(operation, local, now, refunded) && (refunded > 0 || receipt.pending))
        toJournal(Kind.Refund, refunded);
    } else if (!spends) {
      // A grant gives back only what was spent before it.
      if (kind === Kind.Grant) this.#fileSpending(record);
      toJournal(kind, amount);
    }
    if (spends) addSpending(operation, local, now);
  }
}
