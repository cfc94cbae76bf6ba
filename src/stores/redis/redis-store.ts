import { createHash } from "node:crypto";
import { log } from "../../algorithms/log.js";
import type { Verdict } from "../../decision.js";
import type { EventListener } from "../../events.js";
import { Attachments } from "../attachments.js";
import { DenyCache } from "../deny-cache.js";
import { digest } from "../digest.js";
import { type Counter, closedError, type Step, type Store } from "../store.js";
import { Batch, type RedisCounter } from "./batch.js";
import type { Connection } from "./connection.js";
import { SCRIPT } from "./script.lua.js";
import { LONG_VALUE_BYTES } from "./state.lua.js";

const SCRIPT_HASH = createHash("sha1").update(SCRIPT).digest("hex");
const LOG_ENTRY_BYTES = 16;

/** UTF-8 would turn every lone surrogate into the same bytes. */
function redisKey({ counter, key }: Step<RedisCounter>): string {
  return counter.keyPrefix + (key.isWellFormed() ? key : digest(key));
}

export class RedisStore implements Store<RedisCounter> {
  readonly shared = true;
  readonly #denyCache = new DenyCache();
  readonly #attachments = new Attachments(() => this.#disconnect());
  #connection: Connection | undefined;
  #filling: Batch | undefined;
  #flushScheduled = false;
  readonly #inFlight = new Set<Promise<void>>();
  #closed = false;

  constructor(
    private readonly connect: () => Connection,
    private readonly prefix: string,
  ) {}

  open(counter: Counter): RedisCounter {
    const entries = counter.algorithm === log ? Math.min(counter.limit, counter.perMs / counter.sliceMs) : 0;
    const long = entries * LOG_ENTRY_BYTES >= LONG_VALUE_BYTES;
    return { ...counter, keyPrefix: `${this.prefix}:${counter.id}:`, long };
  }

  apply(steps: readonly Step<RedisCounter>[]): Verdict[] | Promise<Verdict[]> {
    if (this.#closed) throw closedError("store");
    const keys = steps.map(redisKey);
    return (
      this.#denyCache.deny(steps, keys) ??
      new Promise((resolve, reject) => {
        this.#filling ??= new Batch();
        this.#filling.add({ steps, keys, resolve, reject });
        if (this.#filling.full) this.#flush();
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
    if (this.#inFlight.size === 0) connection.setBusy(true);
    const done: Promise<void> = this.#send(connection, batch).then(() => {
      this.#inFlight.delete(done);
      if (this.#inFlight.size === 0) connection.setBusy(false);
    });
    this.#inFlight.add(done);
  }

  async #send(connection: Connection, batch: Batch): Promise<void> {
    try {
      const input = batch.encode();
      const sentAt = performance.now();
      const reply = await connection.run("evalsha", SCRIPT_HASH, batch.keys, input).catch((error: Error) => {
        if (!error.message.startsWith("NOSCRIPT")) throw error;
        return connection.run("eval", SCRIPT, batch.keys, input);
      });
      batch.settle(reply, this.#denyCache, sentAt);
    } catch (error) {
      batch.fail(error);
    }
  }

  async #disconnect(): Promise<void> {
    this.#flush();
    const connection = this.#connection;
    this.#connection = undefined;
    await Promise.all(this.#inFlight);
    this.#denyCache.clear();
    connection?.close();
  }
}
