import { Kind, Operation } from "../../algorithms/operation.js";
import { toRate } from "../../algorithms/rate.js";
import type { LimitDecision } from "../../decision.js";
import type { Driver, Failure, Shard } from "../../stores/contract/driver.js";

// Each server has one key that is renewed now and then. Its generation changes only if the key has been lost. After a
// failure or a broken connection, that means a store that has come back empty. On a live connection it means a flush,
// and the instance that sees it blocks the key, so that those which were away take it for one too.

const KEPT_MS = 86_400_000;
const RATE = toRate({ name: "", algorithm: "sliding-counter", limit: 1, perMs: KEPT_MS, burst: undefined });
const RENEW_AFTER_MS = 30_000;
/** A generation is the time when the key was made, times this, plus a random part. */
const GENERATIONS_A_MS = 1000;

export interface Emptied {
  readonly server: string;
  readonly flushed: boolean;
  /** How long ago the first instance noticed it. */
  readonly ageMs: number;
  /** The server's clock less `performance.now()` before the loss. The clock may have been set since, or be another machine's. */
  readonly earlierOffsetMs: number;
}

export type OnEmptied = (emptied: Emptied) => void;

/** What it needs of the connection. */
interface Link {
  readonly shards: readonly Shard[];
  takesCalls(shard: Shard): boolean;
  clockOffsetMs(shard: Shard): number;
  request(shard: Shard, operations: readonly Operation[]): Promise<LimitDecision[] | Failure>;
}

/** What is known of one server's data. */
interface Life {
  /** The first shard of the server, which has the key. */
  readonly shard: Shard;
  generation: number | undefined;
  /** By the store's clock. */
  renewedAt: number;
  /** The server's clock less `performance.now()`, as of when it became suspect. */
  offsetMs: number;
  drops: number | undefined;
  checking: Promise<void> | undefined;
}

/** Notices when a server has lost its data. */
export class Continuity {
  readonly #lives = new Map<Shard, Life>();
  /** Those that may have lost their data, with how often there has been cause to think so. */
  readonly #suspects = new Map<Life, number>();

  constructor(
    private readonly connection: Link,
    private readonly driver: Pick<Driver, "durable">,
    private readonly onEmptied: OnEmptied,
  ) {}

  /** Call it with each heartbeat, and with `atOnce` at a sign of lost data. */
  watch(atOnce = false): void {
    if (this.driver.durable) return;
    const byServer = new Map<string, Life>();
    for (const shard of this.connection.shards) {
      const [{ server }, known] = [shard, this.#lives.get(shard)];
      const fresh = {
        shard,
        generation: undefined,
        renewedAt: 0,
        offsetMs: 0,
        drops: shard.drops,
        checking: undefined,
      };
      const life = byServer.get(server) ?? (known?.shard === shard ? known : fresh);
      byServer.set(server, life);
      this.#lives.set(shard, life);
    }
    for (const life of byServer.values())
      if (atOnce || Math.abs(this.#storeNow(life) - life.renewedAt) > RENEW_AFTER_MS) void this.#check(life);
  }

  suspect(shard: Shard): void {
    const life = this.#lives.get(shard);
    if (life?.generation === undefined) return;
    if (!this.#suspects.has(life)) life.offsetMs = this.connection.clockOffsetMs(shard);
    this.#suspects.set(life, (this.#suspects.get(life) ?? 0) + 1);
  }

  noteDrops(shard: Shard): void {
    const life = this.#lives.get(shard);
    if (!life || life.drops === life.shard.drops) return;
    life.drops = life.shard.drops;
    this.suspect(shard);
  }

  /** Whether what the shard says may come from a store that has lost its data. */
  isSuspect(shard: Shard): boolean {
    return this.#suspects.size > 0 && this.#suspects.has(this.#lives.get(shard) as Life);
  }

  /** If the shard is suspect, it resolves once `onEmptied` has been told of any loss, or the store has not answered. */
  verify(shard: Shard): Promise<void> | undefined {
    return this.isSuspect(shard) ? this.#check(this.#lives.get(shard) as Life) : undefined;
  }

  #storeNow({ shard }: Life): number {
    return performance.now() + this.connection.clockOffsetMs(shard);
  }

  #check(life: Life): Promise<void> | undefined {
    if (!this.connection.takesCalls(life.shard)) return undefined;
    life.checking ??= this.#renew(life).finally(() => (life.checking = undefined));
    return life.checking;
  }

  async #renew(life: Life): Promise<void> {
    const { shard, generation, renewedAt } = life;
    this.noteDrops(shard);
    const suspicions = this.#suspects.get(life);
    const proposed = Math.floor((Math.floor(this.#storeNow(life)) + Math.random()) * GENERATIONS_A_MS);
    const receipt = { generation: proposed, at: 0, cost: 1, pending: false };
    const answer = await this.connection.request(shard, [onMarker(Kind.Renew, 1, receipt)]);
    if (!Array.isArray(answer)) return;
    const wasLive = !this.#suspects.has(life);
    if (this.#suspects.get(life) === suspicions) this.#suspects.delete(life);
    life.generation = answer[0].receipt?.generation;
    life.renewedAt = this.#storeNow(life);
    // A key that nobody has renewed for so long has expired.
    if (!generation || generation === life.generation || life.renewedAt - renewedAt > KEPT_MS) return;
    // An instance that has been idle, and cannot see its connection break, does not know that it lived.
    const isSure = shard.drops !== undefined || life.renewedAt - renewedAt < 2 * RENEW_AFTER_MS;
    if (wasLive && isSure) void this.connection.request(shard, [onMarker(Kind.Pause, KEPT_MS)]);
    const ageMs = life.renewedAt - (life.generation ?? 0) / GENERATIONS_A_MS;
    const flushed = wasLive || answer[0].reason === "blocked";
    this.onEmptied({ server: shard.server, flushed, ageMs, earlierOffsetMs: life.offsetMs });
  }
}

const onMarker = (kind: Kind, amount: number, receipt?: Operation["receipt"]): Operation =>
  new Operation(kind, { id: "$life" }, RATE, "store", amount, receipt);
