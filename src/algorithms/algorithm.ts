import type { StatePage } from "./state.js";

/** A limit as the arithmetic needs it. */
export interface Rate {
  readonly name: string;
  readonly algorithm: Algorithm;
  readonly limit: number;
  readonly perMs: number;
  /** The most that a rested key can spend at once. */
  readonly capacity: number;
  /** A log merges the charges of one slice of this length into one entry. */
  readonly sliceMs: number;
  /** Whether an allowed request waits for those before it to drain. */
  readonly queues: boolean;
  /** For how long a charge is renewed, if it is a slot that its holder gives back. Otherwise 0. */
  readonly maxHoldMs: number;
}

/** Identifies a charge, so that a refund goes back to it and to no other. */
export interface Ticket {
  /** Names the key's state, which a reset or an expiry ends. A state's comes from its first ticket. */
  generation: number;
  /** The time that the charge was stamped with. */
  at: number;
  readonly cost: number;
}

/**
 * Arithmetic on one row of a page: no I/O, no clock. All times are whole epoch milliseconds.
 * Each has a Lua twin with the same functions, in the file beside it.
 */
export interface Algorithm {
  /** Picks the twin in the Redis script. */
  readonly code: number;
  /** The whole units that count as spent at `now`. Call it first: it may drop what has expired. */
  spent(page: StatePage, row: number, rate: Rate, now: number): number;
  /** The first time at which no more than `target` units count as spent. More do now. */
  drainedAt(page: StatePage, row: number, rate: Rate, target: number): number;
  /** The time at which nothing counts as spent. */
  restoredAt(page: StatePage, row: number, rate: Rate): number;
  /** Records a cost above 0, and returns the new `restoredAt`. */
  spend(page: StatePage, row: number, rate: Rate, now: number, cost: number): number;
  /** Takes up to `amount` off the ticket's charge, unless that charge has expired or refilled. */
  refund(page: StatePage, row: number, rate: Rate, now: number, amount: number, ticket: Ticket): void;
}
