import type { Rate } from "../algorithms/algorithm.js";
import { isCharge, isEdit, Kind, type Operation } from "../algorithms/operation.js";
import { type LimitDecision, spentOf } from "../decision.js";

/** A key that had nothing spent is taken as such for this long. */
const FRESH_MS = 10_000;

function ownUnits({ kind, amount }: Operation, charged: boolean): number {
  if (kind === Kind.Refund) return -amount;
  return kind === Kind.Spend || (charged && isCharge(kind)) ? amount : 0;
}

/** What the store last said of a key, and how much of its spending went through this instance. */
export class LastKnown {
  /** The key's limit as it was then. `undefined` while the store has said nothing of its spending. */
  rate: Rate | undefined = undefined;
  /** By `performance.now()`, as are its other times. */
  seenAt = 0;
  /** When all that it had spent is back, or its credit over. */
  resetAt = 0;
  /** This also follows the fleet's block list, and what is asked for on this instance. */
  blockedUntil = 0;
  /** Below 0 for credit. */
  spent = 0;
  /** Estimates of what it has spent since this instance first saw it: through this instance, and through others. */
  own = 0;
  others = 0;

  /** Whether it says anything of the key's spending as it is now. */
  isCurrent(now: number): boolean {
    return this.rate !== undefined && now < this.resetAt + FRESH_MS;
  }

  /** What still counts of `spent`, erring high. */
  spentAt(now: number): number {
    return this.resetAt > now ? this.spent : 0;
  }

  /** `charged` says that the operation's list was allowed. */
  note(operation: Operation, decision: LimitDecision, charged: boolean, now: number): void {
    // A blocked key shows no credit, and its reset time does not say when its spending is back.
    if (decision.reason === "blocked") {
      this.#noteBlocked(operation, decision, now);
      return;
    }
    this.blockedUntil = 0;
    const { rate } = operation;
    const spent = spentOf(decision, rate);
    const lifeMs = this.resetAt - now;
    if (this.rate) {
      // Units stay until a window ends, or are taken to drain evenly, which is right for steady traffic.
      const kept = lifeMs <= 0 ? 0 : rate.algorithm.creditEndsAt ? 1 : lifeMs / (this.resetAt - this.seenAt);
      const units = ownUnits(operation, charged);
      this.own = Math.max(0, this.own * kept + units);
      this.others = Math.max(0, this.others * kept + spent - units - this.spent * kept);
    }
    this.rate = rate;
    this.spent = spent;
    this.seenAt = now;
    this.resetAt = now + decision.resetMs;
  }

  /** If the cost does not fit either, the wait may be the limit's. An end that is known already then stands. */
  #noteBlocked({ kind, rate, amount }: Operation, decision: LimitDecision, now: number): void {
    const until = now + Math.min(decision.retryAfterMs, decision.resetMs);
    const fits = isEdit(kind) || decision.used + amount <= rate.capacity;
    this.blockedUntil = fits || this.blockedUntil <= now ? until : Math.min(until, this.blockedUntil);
  }

  /** For a reset that is asked for here. */
  noteReset(rate: Rate, now: number): void {
    Object.assign(this, { rate, seenAt: now, resetAt: now, blockedUntil: 0, spent: 0, own: 0, others: 0 });
  }
}
