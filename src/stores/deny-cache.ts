import { judge } from "../algorithms/judge.js";
import type { StatePage } from "../algorithms/state.js";
import { decodeState } from "../algorithms/state-format.js";
import type { Verdict } from "../decision.js";
import { type Step, Verb } from "./store.js";

const LIFETIME_MS = 1000;
const MAX_ENTRIES = 20_000;

interface Snapshot {
  readonly bytes: Buffer;
  /** Decoded on first use: most denied clients do not come back within the second. */
  state: StatePage | undefined;
  /** The store's clock is ahead of `performance.now()` by this much, plus at most `doubtMs`. */
  readonly offsetMs: number;
  readonly doubtMs: number;
}

/**
 * Copies of the states behind recent denials. Other processes can only add to what a copy has spent,
 * so what the copy denies the store would deny too, and the algorithm gives true figures for any cost.
 * It is emptied each second, which is how a reset made elsewhere gets seen.
 */
export class DenyCache {
  readonly #snapshots = new Map<string, Snapshot>();
  #emptyAt = 0;
  #timer: ReturnType<typeof setTimeout> | undefined;

  /** The verdicts, if the steps are charges, all their states are known, and they are surely denied. */
  deny(steps: readonly Step[], keys: readonly string[]): Verdict[] | undefined {
    if (this.#snapshots.size === 0) return undefined;
    let verdicts: Verdict[] | undefined;
    let denied = false;
    let localNow = 0;
    for (let index = 0; index < steps.length; index++) {
      const { verb, counter, amount } = steps[index];
      const snapshot = this.#snapshots.get(keys[index]);
      if (snapshot === undefined || verb !== Verb.Charge) return undefined;
      localNow ||= performance.now();
      snapshot.state ??= decodeState(snapshot.bytes);
      const verdict = judge(
        snapshot.state,
        0,
        counter,
        Math.floor(localNow + snapshot.offsetMs),
        amount,
        false,
      );
      denied ||= verdict.retryAfterMs > snapshot.doubtMs;
      verdicts ??= [];
      verdicts.push(verdict);
    }
    // A flood of denials answered from here can keep the timer from running.
    if (localNow >= this.#emptyAt) return void this.clear();
    return denied ? verdicts : undefined;
  }

  /** Keeps a stored state, which was read at `storeNow` by a call sent at `sentAt`. */
  remember(key: string, bytes: Buffer, storeNow: number, sentAt: number): void {
    const receivedAt = performance.now();
    if (this.#timer === undefined) {
      this.#emptyAt = receivedAt + LIFETIME_MS;
      this.#timer = setTimeout(() => this.clear(), LIFETIME_MS);
      this.#timer.unref?.();
    }
    if (this.#snapshots.size >= MAX_ENTRIES) return;
    // The extra 2 ms cover the rounding of the store's clock and of the caller's timer.
    const doubtMs = receivedAt - sentAt + 2;
    this.#snapshots.set(key, { bytes, state: undefined, offsetMs: storeNow - receivedAt, doubtMs });
  }

  forget(keys: readonly string[]): void {
    if (this.#snapshots.size > 0) for (const key of keys) this.#snapshots.delete(key);
  }

  clear(): void {
    this.#snapshots.clear();
    clearTimeout(this.#timer);
    this.#timer = undefined;
  }
}
