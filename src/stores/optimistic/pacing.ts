import QuickLRU from "quick-lru";
import { NOT_BUSY } from "../contract/driver.js";
import type { Transaction } from "./transaction.js";

const MAX_KEYS = 10_000;
/** The longest pause, in round trips. With it 30 instances leave each other enough room. */
const MAX_ROUND_TRIPS = 60;
const GROWTH = 1.5;
const DECAY = 0.8;

/**
 * Makes an instance that has just written a contested key wait before it does so again, while its calls collect for
 * one write. Those that lost then meet few rivals. The pause grows with each conflict, and shrinks without.
 */
export class Pacing {
  readonly #keys = new QuickLRU<string, { pauseMs: number; writtenAt: number }>({ maxSize: MAX_KEYS });

  get hasAny(): boolean {
    return this.#keys.size > 0;
  }

  /** Tells the calls which of their keys keeps them waiting. */
  noteBusy({ calls: all, lost }: Transaction, calls = all): void {
    for (const { call, keys } of calls) {
      const index = keys.findIndex((key) => lost?.changes.has(key) || (this.hasAny && this.#keys.has(key)));
      // Conflicts that no change explains come from a store that is out of order.
      if (index >= 0) call.busyIndex = index;
      else if (lost) call.busyIndex = lost.changes.size === 0 && lost.conflicts > 1 ? NOT_BUSY : 0;
    }
  }

  /** Whether the key's pause is still running. A key that comes back later can share a write again. */
  isPaused(key: string): boolean {
    return this.#keys.size > 0 && this.waitMs([key], () => Infinity) > 0;
  }

  /** How much longer to leave these keys to others. The pause is never longer than `mostMs`. */
  waitMs(keys: readonly string[], mostMs: () => number): number {
    if (this.#keys.size === 0) return 0;
    const waits = keys.map((key) => {
      const pace = this.#keys.peek(key);
      return pace ? pace.writtenAt + Math.min(pace.pauseMs, mostMs()) - performance.now() : 0;
    });
    return Math.max(0, ...waits);
  }

  /** `changes` has how often each key was found changed since the last write. One change may be chance. */
  noteWritten(keys: readonly string[], changes: ReadonlyMap<string, number>, roundTripMs: number): void {
    if (this.#keys.size + changes.size === 0) return;
    for (const key of keys) {
      const [before, conflicts] = [this.#keys.peek(key)?.pauseMs ?? 0, changes.get(key) ?? 0];
      const grown = conflicts > 1 ? GROWTH * before + 2 * conflicts * roundTripMs : before;
      const pauseMs = Math.min(MAX_ROUND_TRIPS * roundTripMs, conflicts === 0 ? DECAY * before : grown);
      // The random part keeps instances from coming back in step.
      const writtenAt = performance.now() - (Math.random() * pauseMs) / 4;
      if (pauseMs >= roundTripMs && pauseMs > 0) this.#keys.set(key, { pauseMs, writtenAt });
      else this.#keys.delete(key);
    }
  }
}
