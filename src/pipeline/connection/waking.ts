import type { Operation } from "../../algorithms/operation.js";
import type { Shard } from "../../stores/contract/driver.js";
import { FreezeWatch } from "./freeze-watch.js";
import { isAlive } from "./is-alive.js";
import type { ShardCall } from "./shard-call.js";
import { DEADLINE_TIMEOUTS, type Timeouts } from "./timeouts.js";
import type { Watchdog } from "./watchdog.js";

/** Sends calls to their shards, but after a freeze of this process not before the connections have been tried. */
export class Waking {
  readonly #freezes = new FreezeWatch();
  /** The calls that wait until the connections have been tried. */
  #held: ShardCall[] | undefined;
  #wokeAt = 0;

  constructor(
    private readonly shards: readonly Shard[],
    private readonly probe: Operation,
    private readonly timeouts: Timeouts,
    private readonly watchdog: Watchdog<ShardCall>,
  ) {}

  send(call: ShardCall): void {
    const { watchdog } = this;
    // A call that joins a batch cannot be the first after a freeze. So most calls need not read the clock.
    if (watchdog.empty || (watchdog.newest.sentAt > 0 && this.#freezes.mayHaveThawed)) this.wakeIfThawed();
    watchdog.watch(call);
    if (this.#held) this.#held.push(call);
    else this.#submit(call);
  }

  /** If such a call fails, it has met a socket that died in the freeze. */
  isFromBeforeFreeze({ sentAt }: ShardCall): boolean {
    return sentAt > 0 && sentAt < this.#wokeAt;
  }

  /** A freeze is no outage. Each connection gets half a timeout to show that it lives, and is replaced if it does not. */
  wakeIfThawed(): void {
    if (!this.#freezes.hasThawed() || this.#held) return;
    const held: ShardCall[] = [];
    this.#held = held;
    this.#wokeAt = Infinity;
    const waitMs = this.timeouts.usualMs / 2;
    this.timeouts.noteThaw();
    const deadlineMs = DEADLINE_TIMEOUTS * this.timeouts.usualMs;
    const tryShard = (shard: Shard): Promise<boolean> =>
      isAlive(shard, this.probe, () => this.watchdog.calls(), waitMs, deadlineMs);
    void Promise.all(this.shards.map(tryShard)).then((alive) => {
      if (this.#held !== held) return;
      for (const [index, shard] of this.shards.entries()) if (!alive[index]) shard.recover(true);
      this.#held = undefined;
      this.#wokeAt = performance.now();
      for (const call of held) this.#submit(call);
    });
  }

  /** Resolves when no call is under way. Nothing is sent after that. */
  async stop(): Promise<void> {
    this.#freezes.stop();
    await this.watchdog.idle();
    this.#held = undefined;
  }

  #submit(call: ShardCall): void {
    call.shard.submit(call, DEADLINE_TIMEOUTS * this.timeouts.answerMs(call.shard));
  }
}
