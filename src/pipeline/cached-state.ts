import { evaluate } from "../algorithms/evaluate.js";
import type { Operation } from "../algorithms/operation.js";
import type { StatePage } from "../algorithms/state.js";
import { decodeState } from "../algorithms/state-format.js";
import type { LimitDecision } from "../decision.js";
import type { Snapshot } from "../stores/contract/driver.js";

/** From when the state was asked for. This is how a reset or a refund made elsewhere gets seen. */
const LIFETIME_MS = 1000;

/** A copy of the state behind a denial. The algorithm runs on it, so a cached denial has true figures for any cost. */
export class CachedState {
  readonly expiresAt: number;
  /** The store's clock may be this much further than `evaluate` takes it to be. */
  readonly doubtMs: number;
  /** Decoded on first use: most denied clients do not come back within the second. */
  #state: StatePage | undefined;

  constructor(
    readonly snapshot: Snapshot,
    private readonly receivedAt: number,
  ) {
    this.expiresAt = snapshot.sentAt + LIFETIME_MS;
    // The extra 2 ms cover the rounding of the store's clock and of the caller's timer.
    this.doubtMs = receivedAt - snapshot.sentAt + 2;
  }

  evaluate({ rate, amount }: Operation, now: number): LimitDecision {
    this.#state ??= decodeState(this.snapshot.bytes);
    return evaluate(
      this.#state,
      0,
      rate,
      Math.floor(this.snapshot.storeNow + now - this.receivedAt),
      amount,
      false,
    );
  }
}
