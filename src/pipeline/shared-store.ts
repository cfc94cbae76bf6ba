import type { Rate } from "../algorithms/algorithm.js";
import type { MaybeAsync } from "../maybe-async.js";
import { Attachments } from "../stores/contract/attachments.js";
import type { Driver } from "../stores/contract/driver.js";
import type { Selection, StoredUsage } from "../stores/contract/listing.js";
import {
  type CounterOptions,
  closedError,
  type Finish,
  type Store,
  type StoreUser,
} from "../stores/contract/store.js";
import { Connection } from "./connection/connection.js";
import type { Emptied } from "./connection/continuity.js";
import { Evictions } from "./fleet/evictions.js";
import { Fleet } from "./fleet/fleet.js";
import type { SharedCounter, SharedOperation } from "./key-record.js";
import { KeyRecords } from "./key-records.js";
import { Pipeline } from "./pipeline.js";
import { UsageReader } from "./usage-reader.js";
import { Losses } from "./write-back/losses.js";
import { restore } from "./write-back/restoration.js";

/** After its own write-back an instance keeps to its share for this long, since others may not have written back yet. */
const RECOVERY_MS = { alone: 250, inFleet: 1500 };
const FLUSH_INTERVAL_MS = 1000;
/** By then other instances have put the blocks back, and some may have been lifted since. */
const RESTORE_BLOCKS_MS = 60_000;
const REPORT_INTERVAL_MS = 60_000;

/** Makes a store of a driver. It connects for its first limiter. After its last, it sends what is owed and disconnects. */
export class SharedStore implements Store<SharedCounter> {
  readonly shared = true;
  readonly address: string | undefined;
  readonly #users = new Attachments(() => this.#disconnect());
  readonly #keys = new KeyRecords(
    () => this.#pipeline?.connection.breaker.calm === false,
    (record) => {
      this.#reportFull();
      this.#losses.add(record);
    },
  );
  /** By the limiter's name, with which each counter's id starts. */
  readonly #fleets = new Map<string, Fleet>();
  readonly #evictions: Evictions;
  readonly #losses = new Losses();
  #pipeline: Pipeline | undefined;
  /** Set while the last write-back is under way. A new limiter calls it off, and keeps the connection. */
  #ending: { done: Promise<void>; callOff(): void } | undefined;
  #flushedAt = -Infinity;
  #reportedFullAt = -Infinity;
  #closed = false;

  constructor(private readonly driver: Driver) {
    this.address = driver.address;
    this.#evictions = new Evictions(driver.label, (event) => this.#users.report(event));
  }

  get down(): boolean {
    return this.#pipeline?.connection.breaker.down === true;
  }

  get owed(): boolean {
    return this.#pipeline?.connection.busy || this.#pipeline?.prefetch.holding || this.#owesWriteBack;
  }

  get evictions(): number {
    return this.#evictions.total;
  }

  get #owesWriteBack(): boolean {
    return this.#keys.owing.size > 0 || [...this.#fleets.values()].some(({ hasChanges }) => hasChanges);
  }

  open(
    id: string,
    rate: Rate,
    { onStoreError, instances, prefetch = false, listener }: CounterOptions,
  ): SharedCounter {
    this.driver.assertFits?.(rate);
    const fleet = this.fleetOf(id.split(":")[0]);
    const records = this.#keys.indexOf(id);
    records.counter = { id, rate, records, onStoreError, instances, prefetch, listener, fleet };
    return records.counter;
  }

  fleetOf(name: string): Fleet {
    const fleet =
      this.#fleets.get(name) ??
      new Fleet(name, {
        driver: this.driver,
        keys: this.#keys,
        connection: () => this.#pipeline?.connection,
        onHeartbeat: (connection) => this.#evictions.ask(connection),
      });
    this.#fleets.set(name, fleet);
    return fleet;
  }

  apply<T>(operations: readonly SharedOperation[], finish?: Finish<T>): MaybeAsync<T> {
    if (!this.#pipeline || this.#ending) throw closedError("store");
    operations[0].counter.fleet.noteTraffic();
    return this.#pipeline.apply(operations, finish);
  }

  async usage(counter: SharedCounter, key: string): Promise<StoredUsage> {
    const record = counter.records.get(key);
    if (record?.budgets) this.#pipeline?.prefetch.release(record.budgets);
    if (record?.budgets || record?.owes) await this.#flushForUsage();
    return this.#usageReader.read({ counter, key });
  }

  async *listUsage(selection: Selection): AsyncGenerator<StoredUsage[]> {
    this.#pipeline?.prefetch.giveAllBack();
    await this.#flushForUsage();
    yield* this.#usageReader.list(selection);
  }

  /** A budget that was on its way goes back when it comes, which the second round waits for. */
  async #flushForUsage(): Promise<void> {
    await this.flush();
    await this.flush();
  }

  get #usageReader(): UsageReader {
    if (!this.#pipeline || this.#ending) throw closedError("store");
    return new UsageReader(this.driver.label, this.#pipeline.connection);
  }

  attach(user: StoreUser): () => Promise<void> {
    if (this.#closed) throw closedError("store");
    // The connection needs this user's `connectTimeout`.
    const detach = this.#users.add(user);
    try {
      this.#pipeline ??= this.#connect();
    } catch (error) {
      void detach();
      throw error;
    }
    this.#ending?.callOff();
    this.#ending = undefined;
    return detach;
  }

  /** In an outage it tries once a second, so that it does not hold up every response. */
  async flush(): Promise<void> {
    const pipeline = this.#pipeline;
    if (!pipeline || this.#ending) return;
    if (!pipeline.connection.breaker.calm) {
      if (performance.now() - this.#flushedAt < FLUSH_INTERVAL_MS) return;
      this.#flushedAt = performance.now();
    }
    await this.#sendOwed(pipeline, () => pipeline.connection.presentCalls());
  }

  async close(): Promise<void> {
    this.#closed = true;
    await this.#disconnect();
  }

  #connect(): Pipeline {
    const catchUp = async (): Promise<void> => {
      const fleets = [...this.#fleets.values()];
      await pipeline.writeBack.drain();
      for (const fleet of fleets) if (fleet.hasChanges) fleet.publishSoon();
      const inMs = fleets.some(({ size }) => size > 1) ? RECOVERY_MS.inFleet : RECOVERY_MS.alone;
      await new Promise((resolve) => setTimeout(resolve, inMs).unref?.());
    };
    const connection = new Connection(this.driver, this.#users, catchUp, (emptied) =>
      this.#onEmptied(pipeline, emptied),
    );
    const pipeline: Pipeline = new Pipeline(this.driver, this.#keys, connection);
    return pipeline;
  }

  /** A store that evicts keys may have dropped only the one that shows a loss. To put the others back would double them. */
  #onEmptied(pipeline: Pipeline, emptied: Emptied): void {
    const { server, flushed, ageMs } = emptied;
    if (this.#evictions.total > 0 && !flushed) return;
    const withBlocks = !flushed && ageMs < RESTORE_BLOCKS_MS;
    restore(this.#keys, pipeline, emptied, flushed ? "nothing" : withBlocks ? "all" : "spending");
    if (flushed) return;
    void pipeline.writeBack.drain();
    for (const { replicas } of withBlocks ? this.#fleets.values() : [])
      for (const replica of replicas) replica.restore?.();
    const message = `${this.driver.label} at ${server} has come back empty. Instances put back the blocks, spending and credit that they last saw.`;
    this.#users.report({ type: "store-emptied", message, server });
  }

  #disconnect(): Promise<void> {
    const pipeline = this.#pipeline;
    if (pipeline && !this.#ending) {
      let callOff = (): void => {};
      const done = new Promise<void>((resolve, reject) => {
        callOff = resolve;
        this.#finish(pipeline, () => this.#ending?.done === done).then(resolve, reject);
      });
      this.#ending = { done, callOff };
    }
    return this.#ending?.done ?? Promise.resolve();
  }

  async #finish(pipeline: Pipeline, stillEnding: () => boolean): Promise<void> {
    const { connection, prefetch } = pipeline;
    prefetch.giveAllBack();
    await this.#sendOwed(pipeline, () => connection.idle());
    if (!stillEnding()) return;
    this.#ending = this.#pipeline = undefined;
    for (const fleet of this.#fleets.values()) fleet.leave(connection);
    connection.doubts.abandon();
    for (const record of this.#keys.owing) this.#losses.add(record);
    this.#losses.report();
    this.#keys.clear();
    await connection.close();
  }

  /** Waits for the work under way, and tries once more to write back what is owed. */
  async #sendOwed(
    { connection, writeBack, longCalls }: Pipeline,
    awaitCalls: () => Promise<void>,
  ): Promise<void> {
    await Promise.allSettled(longCalls);
    await awaitCalls();
    if (!this.#owesWriteBack) return;
    await connection.checkNow();
    await awaitCalls();
    await writeBack.drain();
    await Promise.all([...this.#fleets.values()].map((fleet) => fleet.publish()));
  }

  #reportFull(): void {
    if (performance.now() - this.#reportedFullAt < REPORT_INTERVAL_MS) return;
    this.#reportedFullAt = performance.now();
    const message =
      "more is owed to the store than an instance keeps, so some of it goes to write-back-lost.";
    this.#users.report({ type: "write-back-full", message });
  }
}
