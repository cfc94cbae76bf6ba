import type { LimitStatus } from "../decision.js";
import type { Rate, Receipt } from "./algorithm.js";

/** The identity under which keys are counted. Stores add what they need to find those counts quickly. */
export interface Counter {
  /** Counters with one id share their counts, whatever their sizes. Printable ASCII, with no braces. */
  readonly id: string;
}

export const enum Kind {
  /** Spends `amount`, if every charge in the list fits. */
  Charge,
  /** A charge that fills in the operation's receipt, so that it can be refunded. */
  Reserve,
  /** Says whether `amount` would fit. */
  Peek,
  /** A peek for a request that is already denied. The deny cache may answer it. */
  CachedPeek,
  /** Gives `amount`, which may be 0, back to the receipt's charge, as far as that charge still counts. */
  Refund,
  /** Spends `amount`, whether or not it fits. */
  Spend,
  /** Refunds and spends in one, and brings the receipt up to date: the charge then counts from now. */
  Renew,
  /** Gives `amount` back, to no charge in particular. */
  Grant,
  /** Denies the key for `amount` milliseconds, unless it is blocked for longer. */
  Pause,
  /** Denies the key for `amount` milliseconds. 0 lifts its block. */
  Block,
  /** Forgets the key. */
  Reset,
}

export const isCharge = (kind: Kind): boolean => kind <= Kind.Reserve;
export const isPeek = (kind: Kind): boolean => kind === Kind.Peek || kind === Kind.CachedPeek;
/** Whether it changes a key without asking if `amount` fits. Its decision is that for a cost of 0. */
export const isEdit = (kind: Kind): boolean => kind >= Kind.Refund;

/** Hears that the store has added these units to a key, and where the key stood then. */
export type OnSpent = (units: number, status: LimitStatus) => void;

/**
 * One thing to do to one key of one counter.
 *
 * It is a class, and lists of it come from `map` or `Array.of`, because V8 tracks literals. If a burst of calls is in
 * flight at one garbage collection, it puts all later objects of their literals in its old space. That cost a third
 * of the checks a second with prefetch.
 */
export class Operation<C extends Counter = Counter> {
  // Fields that are only declared are set once and not twice, which saves a check in memory a tenth of its time.
  declare readonly kind: Kind;
  declare readonly counter: C;
  declare readonly rate: Rate;
  declare readonly key: string;
  declare readonly amount: number;
  declare readonly receipt: Receipt | undefined;
  declare readonly onSpent: OnSpent | undefined;

  constructor(
    kind: Kind,
    counter: C,
    rate: Rate,
    key: string,
    amount: number,
    receipt?: Receipt,
    onSpent?: OnSpent,
  ) {
    this.kind = kind;
    this.counter = counter;
    this.rate = rate;
    this.key = key;
    this.amount = amount;
    this.receipt = receipt;
    this.onSpent = onSpent;
  }
}

/** Another kind of operation on the same key. */
export function withKind<C extends Counter>(
  operation: Operation<C>,
  kind: Kind,
  amount = operation.amount,
  receipt = operation.receipt,
): Operation<C> {
  return new Operation(
    kind,
    operation.counter,
    operation.rate,
    operation.key,
    amount,
    receipt,
    operation.onSpent,
  );
}

/** Calls the operations' `onSpent`, given the store's answer. A degraded decision is not the store's. */
export function tellSpent(operations: readonly Operation[], decisions: readonly LimitStatus[]): void {
  for (let index = 0; index < operations.length; index++) {
    const { kind, amount, onSpent } = operations[index];
    if (!onSpent || decisions[index].degraded) continue;
    if (
      kind === Kind.Spend ||
      kind === Kind.Renew ||
      (isCharge(kind) && decisions.every(({ allowed }) => allowed))
    )
      onSpent(amount, decisions[index]);
  }
}

export function newReceipt(cost: number, pending = false): Receipt {
  return { generation: Math.floor(Math.random() * 2 ** 52) + 1, at: 0, cost, pending };
}
