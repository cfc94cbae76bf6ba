/** A store whose time is in doubt may stamp a charge this far ahead. */
const MAX_LEAD_MS = 1100;
/** A first reply that took longer may have waited for the connection, and says too little of the time. */
const MAX_FIRST_REPLY_MS = 500;

/** Follows one shard's clock by the times in its replies. Other times are by `performance.now()`. */
export class ShardClock {
  /** Whether it is good enough to correct times that were estimated from the wall clock. */
  isKnown = false;
  #firstAnsweredAt = Infinity;
  #offsetMs = -Infinity;
  #latest = -Infinity;

  /** The shard's clock less `performance.now()`, erring high: it gives no time before one that the shard has given. */
  get offsetMs(): number {
    return Math.max(this.#offsetMs, this.#latest + 1 - performance.now());
  }

  /** The store read its clock between the call and the reply. */
  note(storeNow: number, sentAt: number, answeredAt: number): void {
    if (!this.isKnown) {
      this.isKnown = answeredAt - sentAt <= MAX_FIRST_REPLY_MS || sentAt >= this.#firstAnsweredAt;
      this.#firstAnsweredAt = Math.min(this.#firstAnsweredAt, answeredAt);
    }
    const [least, most] = [storeNow - answeredAt, storeNow + 1 - sentAt];
    this.#offsetMs = this.#offsetMs < least ? most : Math.min(this.#offsetMs, most);
    if (storeNow > this.#latest || storeNow < this.#latest - MAX_LEAD_MS) this.#latest = storeNow;
  }
}
