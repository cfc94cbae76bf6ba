import { createHash } from "node:crypto";
import { log } from "../../algorithms/log.js";
import { ENTRY } from "../../algorithms/state-format.js";
import type { Verdict } from "../../decision.js";
import type { EventListener } from "../../events.js";
import { Attachments } from "../attachments.js";
import { DenyCache } from "../deny-cache.js";
import { type Counter, closedError, type Step, type Store } from "../store.js";
import { Batch, type RedisCounter } from "./batch.js";
import type { Connection } from "./connection.js";
import { SCRIPT } from "./script.lua.js";
import { LONG_VALUE_BYTES } from "./state.lua.js";

const SCRIPT_HASH = createHash("sha1").update(SCRIPT).digest("hex");

export class RedisStore implements Store<RedisCounter> {
  readonly shared = true;
  readonly #denyCache = new DenyCache();
  readonly #attachments = new Attachments(() => this.#disconnect());
  #connection: Connection | undefined;
  #filling: Batch | undefined;
  #flushScheduled = false;
  #inFlight = 0;
  /** Whether the last check came alone, in which case the next is sent without waiting for the turn to end. */
  #quiet = true;
  #onIdle: (() => void)[] = [];
  #closed = false;

  constructor(
    private readonly connect: () => Connection,
    private readonly prefix: string,
    readonly address?: string,
  ) {}

  open(counter: Counter): RedisCounter {
    const entries = counter.algorithm === log ? Math.min(counter.limit, counter.perMs / counter.sliceMs) : 0;
    return {
      ...counter,
      keyPrefix: `${this.prefix}:${counter.id}:`,
      rateText: [
        counter.algorithm.code,
        +counter.queues,
        counter.limit,
        counter.perMs,
        counter.capacity,
        counter.sliceMs,
      ].join(),
      long: entries * ENTRY.bytes >= LONG_VALUE_BYTES,
      snapshots: this.#denyCache.snapshotsOf(counter.id),
    };
  }

  apply(steps: readonly Step<RedisCounter>[]): Verdict[] | Promise<Verdict[]> {
    if (this.#closed) throw closedError("store");
    return (
      this.#denyCache.deny(steps) ??
      new Promise((resolve, reject) => {
        this.#filling ??= new Batch();
        this.#filling.add({ steps, resolve, reject });
        if (this.#filling.full || (this.#quiet && this.#inFlight === 0)) this.#flush();
        else this.#flushAfterThisTurn();
      })
    );
  }

  attach(listener: EventListener): () => Promise<void> {
    if (this.#closed) throw closedError("store");
    this.#connection ??= this.connect();
    return this.#attachments.add(listener);
  }

  async close(): Promise<void> {
    this.#closed = true;
    await this.#disconnect();
  }

  /** An immediate runs once the poll phase is over, so requests from separate sockets share a batch. */
  #flushAfterThisTurn(): void {
    if (this.#flushScheduled) return;
    this.#flushScheduled = true;
    setImmediate(() => {
      this.#flushScheduled = false;
      this.#flush();
    });
  }

  #flush(): void {
    const batch = this.#filling;
    const connection = this.#connection as Connection;
    if (batch === undefined) return;
    this.#filling = undefined;
    this.#quiet = batch.lone && this.#inFlight === 0;
    void this.#send(connection, batch);
  }

  async #send(connection: Connection, batch: Batch): Promise<void> {
    try {
      this.#inFlight++;
      const input = batch.encode();
      const sentAt = performance.now();
      let reply: Buffer;
      try {
        const pending = connection.run("evalsha", SCRIPT_HASH, batch.keys, input);
        connection.setBusy(true);
        reply = await pending;
      } catch (error) {
        if (!(error as Error).message.startsWith("NOSCRIPT")) throw error;
        reply = await connection.run("eval", SCRIPT, batch.keys, input);
      }
      batch.settle(reply, this.#denyCache, sentAt);
    } catch (error) {
      batch.fail(error);
    }
    if (--this.#inFlight > 0) return;
    connection.setBusy(false);
    for (const resolve of this.#onIdle.splice(0)) resolve();
  }

  async #disconnect(): Promise<void> {
    this.#flush();
    const connection = this.#connection;
    this.#connection = undefined;
    if (this.#inFlight > 0) await new Promise<void>((resolve) => this.#onIdle.push(resolve));
    this.#denyCache.clear();
    connection?.close();
  }
}
