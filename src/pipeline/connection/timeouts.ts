import type { Attachments } from "../../stores/contract/attachments.js";
import type { Shard } from "../../stores/contract/driver.js";

const LEAST_MS = 250;
const MOST_MS = 2000;
const ROUND_TRIPS = 4;
const SAMPLES = 5;
/** A call may take this many default timeouts in all: queued behind calls that are being answered, or retried. */
export const TOTAL_TIMEOUTS = 8;
/** A late call may still run until the breaker opens. Then the calls behind it find its charge in the store. */
export const DEADLINE_TIMEOUTS = 2;
const MAX_CONNECT_MS = 30_000;

/** How long to wait for a store: what the user has set, or what suits the link. */
export class Timeouts {
  /** The latest round trips. None overlaps another, so one stall gives one sample. */
  readonly #samples: number[] = [];
  #sampledAt = -Infinity;
  #defaultMs: number | undefined;
  readonly #connectedServers = new Set<string>();
  /** Spares most calls the naming of their server, which took a fifth of their time. */
  readonly #connectedShards = new Set<Shard>();
  /** Until then, a server that has not answered yet may still be connecting. */
  #connectingUntil = Infinity;

  constructor(
    private readonly users: Pick<Attachments, "timeoutMs" | "connectTimeoutMs">,
    private readonly leastMs = LEAST_MS,
  ) {}

  /** Call it when the server has answered what was sent at this time, also if that is late. */
  noteAnswer(shard: Shard, sentAt: number, now: number): void {
    if (this.#connectingUntil > 0) {
      if (!this.#connectedShards.has(shard)) this.#connectedServers.add(shard.server);
      this.#connectedShards.add(shard);
      this.#connectingUntil =
        now > this.#connectingUntil ? 0 : Math.min(this.#connectingUntil, now + this.users.connectTimeoutMs);
    }
    if (sentAt < this.#sampledAt || sentAt === 0) return;
    this.#sampledAt = now;
    if (this.#samples.push(now - sentAt) > SAMPLES) this.#samples.shift();
    // On a near store, which is the usual case, nothing needs sorting.
    if (this.#defaultMs !== this.leastMs || (now - sentAt) * ROUND_TRIPS > this.leastMs)
      this.#defaultMs = undefined;
  }

  /** Call it when a shard has failed: from then on, nothing waits for a first connection. */
  noteFailure(): void {
    if (this.#connectedServers.size > 0) this.#connectingUntil = 0;
  }

  /** Call it after a freeze: the connections may have to be made anew, and a round trip across it says nothing. */
  noteThaw(): void {
    this.#connectedServers.clear();
    this.#connectedShards.clear();
    this.#connectingUntil = performance.now() + 2 * this.users.connectTimeoutMs;
    this.#sampledAt = performance.now();
  }

  isConnecting(shard: Shard): boolean {
    return (
      this.#connectingUntil > 0 &&
      !this.#connectedShards.has(shard) &&
      !this.#connectedServers.has(shard.server) &&
      performance.now() < this.#connectingUntil
    );
  }

  /** How long an answer may take, on a connection that is open. */
  get usualMs(): number {
    this.#defaultMs ??= this.#followLink();
    return this.users.timeoutMs ?? this.#defaultMs;
  }

  /** How long the shard may leave one request unanswered before it seems to have failed. */
  answerMs(shard: Shard): number {
    return this.isConnecting(shard)
      ? Math.max(this.users.connectTimeoutMs, this.users.timeoutMs ?? 0)
      : this.usualMs;
  }

  /** How long a caller may wait in all. A timeout that the user has set is a hard ceiling. */
  totalMs(shard: Shard): number {
    const { timeoutMs, connectTimeoutMs } = this.users;
    return this.isConnecting(shard)
      ? Math.min(timeoutMs ?? Infinity, connectTimeoutMs)
      : (timeoutMs ?? TOTAL_TIMEOUTS * this.usualMs);
  }

  /**
   * How long to leave a silent connection. A first one is left to open for longer each time. One that has worked is
   * replaced sooner, since its server may have moved, but each replacement gets longer too, up to `connectTimeout`.
   */
  reconnectAfterMs(shard: Shard, reconnects: number): number {
    const { connectTimeoutMs } = this.users;
    if (this.isConnecting(shard)) return Math.min(MAX_CONNECT_MS, connectTimeoutMs * 2 ** (reconnects + 1));
    const firstMs = 4 * this.usualMs;
    return Math.max(firstMs, Math.min(connectTimeoutMs, firstMs * 2 ** reconnects));
  }

  #followLink(): number {
    const median = this.#samples.toSorted((a, b) => a - b)[(this.#samples.length - 1) >> 1] ?? 0;
    return Math.min(MOST_MS, Math.max(this.leastMs, Math.ceil(ROUND_TRIPS * median)));
  }
}
