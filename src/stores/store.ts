import type { Rate, Ticket } from "../algorithms/algorithm.js";
import type { Verdict } from "../decision.js";
import type { EventListener } from "../events.js";

export type { Ticket };

/** A limit, and the name under which its keys are counted. */
export interface Counter extends Rate {
  /** Counters with one id share their counts, whatever their sizes. Printable ASCII, with no braces. */
  readonly id: string;
}

export const enum Verb {
  /** Spends `amount`, if every charge in the list fits. */
  Charge,
  /** A charge that fills in the step's ticket, so that it can be refunded. */
  Reserve,
  /** Says whether `amount` would fit. */
  Peek,
  /** A peek for a request that is already denied. The deny cache may answer it. */
  Glance,
  /** Gives `amount` back to the charge of the step's ticket, as far as that charge still counts. */
  Refund,
  /** Spends `amount`, which is above 0, whether or not it fits. */
  Owe,
  /** Refunds and owes in one, and brings the ticket up to date: the charge then counts from now. */
  Renew,
  /** Denies the key for `amount` milliseconds. 0 lifts its block. */
  Block,
  /** Forgets the key. */
  Reset,
}

export const isCharge = (verb: Verb): boolean => verb <= Verb.Reserve;
/** Whether the verb changes a key without asking if `amount` fits. Its verdict is that of a cost of 0. */
export const isEdit = (verb: Verb): boolean => verb >= Verb.Refund;

export const isLeased = (counter: Counter): boolean => counter.maxHoldMs > 0;

export function newTicket(cost: number): Ticket {
  return { generation: Math.floor(Math.random() * 2 ** 52) + 1, at: 0, cost };
}

/** One thing to do to one key of one counter. */
export interface Step<C extends Counter = Counter> {
  readonly verb: Verb;
  readonly counter: C;
  readonly key: string;
  readonly amount: number;
  readonly ticket?: Ticket;
}

/** Steps that are made here have one shape. Spreading one into another gives V8 a new shape each time. */
export function stepOf<C extends Counter>(
  verb: Verb,
  counter: C,
  key: string,
  amount: number,
  ticket?: Ticket,
): Step<C> {
  return { verb, counter, key, amount, ticket };
}

/** The step's key and ticket under another verb, and perhaps another amount. */
export function withVerb(step: Step, verb: Verb, amount = step.amount): Step {
  return stepOf(verb, step.counter, step.key, amount, step.ticket);
}

/** Turns a plain charge into one that can be refunded. */
export function asReservation(step: Step): Step {
  const { verb, counter, key, amount } = step;
  return verb === Verb.Charge ? stepOf(Verb.Reserve, counter, key, amount, newTicket(amount)) : step;
}

/** A verdict for each step, or `undefined` if a shared store failed. It may then have applied them, once. */
export type Answer = Verdict[] | undefined;

/** A limiter or a policy, as its store knows it. */
export interface StoreUser {
  readonly listeners: readonly EventListener[];
  readonly timeoutMs: number;
}

/** The most steps in one list. */
export const MAX_STEPS = 2000;

/** Where counts are kept. Make one with `memoryStore` or `redisStore`. */
export interface Store<C extends Counter = Counter> {
  /** Whether other processes can see the counts. */
  readonly shared: boolean;
  /** Equal for two stores that were made with the same settings. It holds no secret. */
  readonly address?: string;
  /** Whether a breaker is open, so that some checks do not reach it. */
  readonly down?: boolean;
  /** Prepares a counter for use in this store's steps. Does no I/O. */
  open(counter: Counter): C;
  /**
   * The one primitive: runs the steps atomically at the store's time and gives a verdict for each.
   * Either every charge is made or none. No two steps name the same key of the same counter.
   */
  apply(steps: readonly Step<C>[]): Answer | Promise<Answer>;
  /** If the store has this, a list for `apply` may hold only steps for which it gives one value. */
  groupOf?(step: Step<C>): unknown;
  /** Whether `apply` would deny these charges without asking anyone. */
  knowsDenied?(steps: readonly Step<C>[]): boolean;
  /**
   * Registers a limiter, and returns the function that takes it off. When the last one goes, the store
   * lets go of its timers and connections; the next one brings them back.
   */
  attach(user: StoreUser): () => Promise<void>;
  /** Ends the store for good, once the work under way is done. A client passed in stays open. */
  close(): Promise<void>;
}

export function closedError(what: "store" | "limiter"): Error {
  return new Error(`headgate: the ${what} is closed. Make a new one, or close it after its last use.`);
}
