import { changesBlock, Kind, Operation, replacesBlock } from "../../algorithms/operation.js";
import type { Receipt } from "../../algorithms/receipt.js";

/** When something was asked for. */
export interface Moment {
  /** By the store's clock, as estimated with `offsetMs`. */
  readonly at: number;
  readonly offsetMs: number;
  /** Its place in the order of all that this process was asked for. */
  readonly serial: number;
}

/** Its time, and the next place in the order. */
export const justAfter = ({ at, offsetMs, serial }: Moment): Moment => ({
  at,
  offsetMs,
  serial: serial + 2 ** -10,
});

/** An edit in the journal. */
export class Edit extends Operation implements Moment {
  override readonly at: number;
  readonly offsetMs: number;
  readonly serial: number;
  /** Set if it has been sent before, and it is not known whether the store has it. */
  inDoubt?: boolean;

  constructor(
    on: Pick<Operation, "counter" | "rate" | "key" | "onSpent">,
    kind: Kind,
    amount: number,
    receipt: Receipt | undefined,
    moment: Moment,
  ) {
    super(kind, on.counter, on.rate, on.key, amount, receipt, on.onSpent);
    this.at = moment.at;
    this.offsetMs = moment.offsetMs;
    this.serial = moment.serial;
  }
}

export interface Item {
  readonly edit: Edit;
  /** `sent` went as it was asked for, and `writing` is being written back. One that is `done` still outdates earlier ones. */
  readonly state: "owed" | "sent" | "writing" | "done";
}

/** The edits of one key that the store may lack, in the order in which they were asked for. */
export interface Journal {
  readonly items: readonly Item[];
  /** The calls under way that it has been told of. */
  readonly calls: number;
  /** The calls that have timed out, and may or may not have run. */
  readonly doubts: number;
}

export type JournalEvent =
  /** Asked for without the store. */
  | { readonly type: "owed"; readonly edits: readonly Edit[] }
  /** They are of no more use, and `owed` takes their place. */
  | { readonly type: "lapsed"; readonly edits: readonly Edit[]; readonly owed: readonly Edit[] }
  /** A call has gone out. `answered` or `timed-out` follows, with the same edits. */
  | { readonly type: "sent" | "writing"; readonly edits: readonly Edit[] }
  /** `ranAt` is the store's time when the call ran, or the latest that this can have been. It is not set if it did not. */
  | { readonly type: "answered"; readonly edits: readonly Edit[]; readonly ranAt?: number }
  /** `noted` says whether the journal was told of the call. `resolved` follows. */
  | { readonly type: "timed-out"; readonly noted: boolean }
  /** What became of a call in doubt is known, or never will be. `owed` is what puts the store right. */
  | {
      readonly type: "resolved";
      readonly edits: readonly Edit[];
      readonly ranAt: number | undefined;
      readonly owed: readonly Edit[];
    };

const EMPTY: Journal = { items: [], calls: 0, doubts: 0 };

/** Whether the two can be one item. A burst on one key then leaves a few items, and not one for each check. */
const addsUp = ({ edit, state }: Item, other: Edit): boolean =>
  state === "owed" &&
  edit.kind === other.kind &&
  edit.at === other.at &&
  (edit.receipt
    ? edit.receipt.generation === 0 && other.receipt?.generation === 0 && edit.receipt.at === other.receipt.at
    : edit.kind === Kind.Spend && !other.receipt);

function inserted(items: readonly Item[], edits: readonly Edit[], state: Item["state"]): Item[] {
  const all = [...items];
  for (const edit of edits) {
    const place = all.findLastIndex((item) => item.edit.serial <= edit.serial);
    if (state === "owed" && place >= 0 && addsUp(all[place], edit)) {
      const cost = all[place].edit.amount + edit.amount;
      all[place] = {
        edit: new Edit(edit, edit.kind, cost, edit.receipt && { ...edit.receipt, cost }, edit),
        state,
      };
    } else all.splice(place + 1, 0, { edit, state });
  }
  return all;
}

function without(items: readonly Item[], edits: readonly Edit[]): Item[] {
  const unwanted = new Set(edits);
  return items.filter(({ edit }) => !unwanted.has(edit));
}

function marked(items: readonly Item[], edits: readonly Edit[], state: Item["state"]): Item[] {
  const wanted = new Set(edits);
  return items.map((item) => (wanted.has(item.edit) ? { edit: item.edit, state } : item));
}

/**
 * The store may have run these edits after later ones, and so have undone those. The later blocks and pauses are
 * then owed once more, and a later reset as the unblock that it holds.
 */
function withRepeats(items: readonly Item[], ended: readonly Edit[], inDoubt: boolean): readonly Item[] {
  const first = ended.find(({ kind }) => changesBlock(kind));
  if (!first) return items;
  const later = items.filter(
    ({ edit, state }) =>
      changesBlock(edit.kind) && edit.serial > first.serial && state !== "owed" && !ended.includes(edit),
  );
  if (!inDoubt && !later.some(({ state }) => state === "done")) return items;
  const repeats = later.map(
    ({ edit }) =>
      new Edit(
        edit,
        edit.kind === Kind.Pause ? Kind.Pause : Kind.Block,
        edit.amount,
        undefined,
        justAfter(edit),
      ),
  );
  const isRepeated = (item: Item): boolean =>
    later.includes(item) && item.state === "done" && item.edit.kind !== Kind.Reset;
  return inserted(
    items.filter((item) => !isRepeated(item)),
    repeats,
    "owed",
  );
}

/**
 * The store takes a block or a reset for one that comes late by its time. This instance's own calls must not make it so.
 * A call in doubt may have run much later, so a reset stays where it is, and `undoingOf` follows it.
 */
function askedAfter(
  items: readonly Item[],
  ran: readonly Edit[],
  inDoubt: boolean,
  ranAt = -Infinity,
): Item[] {
  // A block is compared with other blocks alone. To move it past a charge would undo what other instances have asked for.
  const moves = (kind: Kind): boolean =>
    (kind === Kind.Reset && !inDoubt) || (kind === Kind.Block && ran.some((edit) => changesBlock(edit.kind)));
  return items.map((item) => {
    const { edit, state } = item;
    if (state !== "owed" || !moves(edit.kind) || edit.at >= ranAt) return item;
    const amount = edit.amount > 0 ? Math.max(0, edit.at + edit.amount - ranAt) : 0;
    return { edit: new Edit(edit, edit.kind, amount, edit.receipt, { ...edit, at: ranAt }), state };
  });
}

/** Drops what is owed before a reset, and blocks and pauses that are owed before a block. Then drops what is done with. */
function tidied(items: readonly Item[], doubts: number): Item[] {
  const lastReset = items.findLastIndex(({ edit }) => edit.kind === Kind.Reset);
  const lastBlock = items.findLastIndex(({ edit }) => replacesBlock(edit.kind));
  const kept = items.filter(({ edit: { kind }, state }, index) => {
    if (state === "done") return changesBlock(kind);
    return state !== "owed" || index >= (kind === Kind.Block || kind === Kind.Pause ? lastBlock : lastReset);
  });
  const firstOpen = kept.findIndex(({ state }) => state !== "done");
  return doubts > 0 ? kept : kept.slice(firstOpen < 0 ? kept.length : firstOpen);
}

/** The journal after an event, or `undefined` if nothing is left in it. */
export function nextJournal(journal: Journal | undefined, event: JournalEvent): Journal | undefined {
  let { items, calls, doubts } = journal ?? EMPTY;
  switch (event.type) {
    case "owed":
      items = inserted(items, event.edits, "owed");
      break;
    case "lapsed":
      items = inserted(without(items, event.edits), event.owed, "owed");
      break;
    case "sent":
      items = inserted(items, event.edits, "sent");
      calls++;
      break;
    case "writing":
      items = marked(items, event.edits, "writing");
      calls++;
      break;
    case "answered":
      items = marked(withRepeats(items, event.edits, false), event.edits, "done");
      items = askedAfter(items, event.edits, false, event.ranAt);
      calls--;
      break;
    case "timed-out":
      calls -= Number(event.noted);
      doubts++;
      break;
    case "resolved":
      items =
        event.ranAt !== undefined
          ? marked(withRepeats(items, event.edits, true), event.edits, "done")
          : without(items, event.edits);
      items = inserted(askedAfter(items, event.edits, true, event.ranAt), event.owed, "owed");
      doubts--;
  }
  items = tidied(items, doubts);
  return items.length + calls + doubts > 0 ? { items, calls, doubts } : undefined;
}
