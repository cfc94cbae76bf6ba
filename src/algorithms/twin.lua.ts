/**
 * The Lua twin of an `Algorithm`, as statements to be written into the script's loop: in Redis, a
 * function or a table for each key would cost more than the arithmetic.
 *
 * The statements see the key's cells (`stamp`, `spent`, `first`, `second`), its rate (`limit`, `per`,
 * `slice`), `now` and `NEVER`.
 */
export interface Twin {
  readonly code: number;
  /** Sets `used`. Its locals stay in reach of the others. */
  readonly spent: string;
  /** Sets `time`, given `target`. */
  readonly drainedAt: string;
  /** Sets `time`. */
  readonly restoredAt: string;
  /** Records `cost`, given `used`. */
  readonly spend: string;
  /** Gives back `amount`, given `ticketAt` and `ticketCost`. `spent` has run before it, and runs again after. */
  readonly refund: string;
}

export const CLEAR_SPENDING = "stamp, spent, first, second = NEVER, 0, 0, 0";
