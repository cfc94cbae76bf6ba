import type { TimeRange } from "../optimistic/attempt.js";

const SYNC_INTERVAL_MS = 4000;
/** It stops reading the server's clock once it has not been asked for this long. */
const IDLE_MS = 1200;
const POLL_MS = 4;
/** A reading that has taken this long may have been lost, so later callers ask for their own. */
const SHARED_MS = 1000;
/** How far the two clocks may drift apart in a millisecond. Memcached's ticks come about 0.1% late. */
const DRIFT = 0.002;
/** Covers what the earliest time can lose between two syncs. */
const SLACK_MS = 30;

/**
 * Follows a server's clock from this process, as a range that holds the true time. A clock that tells only
 * whole seconds is pinned down to a few milliseconds by watching for the moment that it ticks.
 */
export class StoreClock {
  /** Bounds on the server's clock less `performance.now()`, as of `#sampledAt`. */
  #low = -Infinity;
  #high = Infinity;
  #sampledAt = 0;
  /** The last time that the clock skipped a tick, and where it stood before. */
  #skip = { at: -Infinity, low: 0 };
  #sampling: Promise<void> | undefined;
  #samplingSince = 0;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #askedAt = performance.now();
  #idle = false;
  #stopped = false;

  constructor(
    private readonly read: () => Promise<number>,
    private readonly resolutionMs: number,
  ) {}

  /** Whether the range is fresh enough to decide by. If not, wait for `sample`. */
  get known(): boolean {
    return (
      !this.#idle && this.#low > -Infinity && performance.now() - this.#sampledAt < 15 * SYNC_INTERVAL_MS
    );
  }

  now(): TimeRange {
    const localNow = performance.now();
    this.#askedAt = localNow;
    const driftMs = (localNow - this.#sampledAt) * DRIFT;
    const low = this.#low - driftMs;
    const skip = this.#skip;
    return {
      // Memcached now and then skips a second to catch up. While a charge from before the skip can still
      // count under this period, the skipped second is taken not to have passed.
      earliest: (perMs) =>
        Math.floor(
          localNow + (localNow - skip.at < perMs + 2 * SYNC_INTERVAL_MS ? Math.min(low, skip.low) : low),
        ),
      latest: Math.ceil(localNow + this.#high + driftMs),
      marginMs: (waitMs) => SLACK_MS + Math.min(this.resolutionMs, Math.ceil(waitMs * DRIFT)),
    };
  }

  /** Reads the server's clock, and keeps doing so in the background for as long as it is in use. */
  sample(): Promise<void> {
    if (performance.now() - this.#samplingSince > SHARED_MS) this.abandon();
    this.#sampling ??= this.#sample();
    return this.#sampling;
  }

  /** Gives up on a reading that may never come. */
  abandon(): void {
    this.#sampling = undefined;
  }

  stop(): void {
    this.#stopped = true;
    clearTimeout(this.#timer);
  }

  async #sample(): Promise<void> {
    const sentAt = performance.now();
    this.#samplingSince = sentAt;
    let nextInMs = SYNC_INTERVAL_MS;
    try {
      const time = await this.read();
      const now = performance.now();
      this.#narrow(time - now, time + this.resolutionMs - sentAt, now);
      this.#idle = false;
      nextInMs = this.#nextSampleIn(now, now - sentAt);
    } finally {
      this.#sampling = undefined;
      clearTimeout(this.#timer);
      if (!this.#stopped) this.#timer = setTimeout(() => this.#sampleUnlessIdle(), nextInMs).unref();
    }
  }

  #sampleUnlessIdle(): void {
    this.#idle = performance.now() - this.#askedAt > IDLE_MS;
    // Checks report a server that fails.
    if (!this.#idle) this.sample().catch(() => {});
  }

  #narrow(low: number, high: number, now: number): void {
    const drift = (now - this.#sampledAt) * DRIFT;
    const [knownLow, knownHigh] = [this.#low - drift, this.#high + drift];
    const agrees = low <= knownHigh && high >= knownLow;
    if (low > knownHigh && low < knownHigh + 2 * this.resolutionMs) this.#skip = { at: now, low: knownLow };
    // A tick that is merely late must not set the time back by a whole second.
    const late = high < knownLow && high > knownLow - this.resolutionMs / 2;
    this.#low = agrees ? Math.max(low, knownLow) : late ? Math.max(low, high - 4 * POLL_MS) : low;
    this.#high = agrees ? Math.min(high, knownHigh) : high;
    this.#sampledAt = now;
  }

  /** A reading tells something new only while the range straddles a tick. */
  #nextSampleIn(now: number, roundTripMs: number): number {
    const { resolutionMs } = this;
    const widthMs = this.#high - this.#low;
    const sinceTickMs = (now + this.#high) % resolutionMs;
    if (widthMs <= 2 * (POLL_MS + roundTripMs) + 1)
      return SYNC_INTERVAL_MS - sinceTickMs - SYNC_INTERVAL_MS * DRIFT;
    return sinceTickMs < widthMs ? POLL_MS : resolutionMs - sinceTickMs;
  }
}
