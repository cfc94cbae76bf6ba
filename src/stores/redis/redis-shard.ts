import { type Call, type KeyName, type Shard, type StoredRecord, WITHDRAWN } from "../contract/driver.js";
import type { Listed, Selection } from "../contract/listing.js";
import { Batch } from "./batch.js";
import { failureOf } from "./failure.js";
import { HASH_TAGS } from "./hash-tags.js";
import { scan } from "./listing.js";
import { MARKER_MS } from "./markers.js";
import { type Request, ScriptCaller } from "./script-caller.js";
import type { ScriptClient } from "./script-client.js";

/** Further batches wait here, so that a burst's timeout runs from when Redis gets each. */
const MAX_IN_FLIGHT = 32;
const LOAD_DECAY = 0.9;

const isWithdrawn = (call: Call): boolean => call.withdrawn;

/** Batches the work for one Redis server, or for one hash tag of several. */
export class RedisShard implements Shard {
  readonly #caller: ScriptCaller;
  #filling: Batch | undefined;
  #queue: Batch[] = [];
  #inFlight: Batch[] = [];
  #flushScheduled = false;
  /** About the most calls that have lately been under way at once. */
  #recentLoad = 0;
  #deadlineMs = 0;
  readonly #longLogs = new Set<string>();
  /** The requests with a marker whose outcome is not known yet. In a `Map` they outlived collections, which cost a quarter of the rate. */
  #open: Request[] = [];

  constructor(
    private readonly connection: ScriptClient,
    private readonly keyPrefix: string,
    private readonly hashSlot: number,
    private readonly isOnlyShard: boolean,
  ) {
    this.#caller = new ScriptCaller(connection, keyPrefix);
    // If this fails, so will the first check, which reports it.
    this.#caller.warmUp().catch(() => {});
  }

  get server(): string {
    return this.connection.serverOf(this.hashSlot);
  }

  submit(call: Call, deadlineMs: number): void {
    this.#deadlineMs = deadlineMs;
    this.#filling ??= new Batch(this.keyPrefix, this.#longLogs);
    this.#filling.add(call);
    if (this.#filling.full || this.#shouldGoNow(this.#filling)) this.#flush();
    else this.#flushAfterThisTurn();
  }

  /** A client may never end the calls that it has, so a health check must not wait for them. */
  recover(reconnect: boolean): void {
    this.#inFlight = [];
    for (const batch of this.#queue.splice(0)) this.#send(batch);
    this.connection.recover(this.hashSlot, reconnect);
  }

  getRecord({ counter, key }: KeyName): Promise<StoredRecord> {
    return this.#caller.getRecord(`${this.keyPrefix}${counter.id}:${key}`);
  }

  putRecord({ counter, key }: KeyName, read: StoredRecord, value: Buffer, ttlMs: number): Promise<boolean> {
    return this.#caller.putRecord(`${this.keyPrefix}${counter.id}:${key}`, read, value, ttlMs);
  }

  list(selection: Selection): AsyncIterable<Listed[]> {
    return scan(this.connection, this.keyPrefix, this.hashSlot, selection);
  }

  evictions(): Promise<number | undefined> {
    return this.#caller.evictions();
  }

  /** A lone check goes at once. So does half the load, so that Node and Redis each have a batch to work on. */
  #shouldGoNow({ calls }: Batch): boolean {
    if (this.#recentLoad <= 1) return this.#inFlight.length === 0;
    return this.isOnlyShard && this.#inFlight.length < 2 && 2 * calls.length >= Math.floor(this.#recentLoad);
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
    if (batch === undefined || (this.#inFlight.length >= MAX_IN_FLIGHT && !batch.full)) return;
    this.#filling = undefined;
    const load = this.#inFlight.reduce((sum, { calls }) => sum + calls.length, batch.calls.length);
    this.#recentLoad = Math.max(load, this.#recentLoad * LOAD_DECAY);
    if (this.#inFlight.length < MAX_IN_FLIGHT) this.#send(batch);
    else this.#queue.push(batch);
  }

  #send(batch: Batch, mayMark = true): void {
    const { calls } = batch;
    if (calls.some(isWithdrawn)) {
      this.#sendAnew(calls.filter((call) => !call.withdrawn));
      for (const call of calls.filter(isWithdrawn)) call.reject(WITHDRAWN);
      return;
    }
    this.#inFlight.push(batch);
    const request = this.#caller.knowsTime
      ? this.#caller.prepare(batch, this.#deadlineMs, mayMark)
      : undefined;
    const sentAt = request?.sentAt ?? performance.now();
    for (const call of calls) {
      call.sentAt = sentAt;
      call.mayHaveRun = request !== undefined;
    }
    if (request?.marker) this.#open.push(request);
    const sending: Promise<Buffer | undefined> = request
      ? this.#caller.send(request)
      : this.#caller.warmUp().then(() => undefined);
    sending.then(
      (reply) => this.#onReply(batch, request, reply),
      (error) => this.#onError(batch, request, error),
    );
  }

  #sendAnew(calls: Call[], mayMark = true): void {
    const batch = new Batch(this.keyPrefix, this.#longLogs);
    for (const call of calls) batch.add(call);
    if (calls.length > 0) this.#send(batch, mayMark);
  }

  /** With no reply the batch has not run: a clock moved, this process stalled, or the time was not known yet. */
  #onReply(batch: Batch, request: Request | undefined, reply: Buffer | undefined): void {
    if (this.#isEnded(request)) return;
    this.#close(request);
    if (reply === undefined) {
      for (const call of batch.calls) call.mayHaveRun = false;
      this.#retire(batch, () => this.#send(batch));
      return;
    }
    this.#retire(batch);
    batch.answerCalls(reply);
  }

  /** A request that is asked about may be answered twice. */
  #isEnded(request: Request | undefined): boolean {
    return request?.marker !== undefined && !this.#open.includes(request);
  }

  #close(request: Request | undefined): void {
    if (this.#open[0] === request) this.#open.shift();
    else this.#open = this.#open.filter((other) => other !== request);
  }

  /** `first` runs before the next batch is sent. */
  #retire(batch: Batch, first?: () => void): void {
    if (this.#inFlight[0] === batch) this.#inFlight.shift();
    else this.#inFlight = this.#inFlight.filter((other) => other !== batch);
    first?.();
    while (this.#queue.length > 0 && this.#inFlight.length < MAX_IN_FLIGHT)
      this.#send(this.#queue.shift() as Batch);
    if (this.#filling) this.#flushAfterThisTurn();
  }

  #onError(batch: Batch, request: Request | undefined, error: Error): void {
    if (this.#isEnded(request)) return;
    const { calls } = batch;
    const failure = failureOf(error);
    // While a hash slot moves, Redis takes only calls whose keys are all on one node. Nothing has run, so each
    // call goes again by itself, and without a marker, which would be a second key.
    const moving = failure.scope === "shard";
    const inquiring = request?.marker !== undefined && !moving && calls.some((call) => call.wantsOutcome);
    if (inquiring) request.again = true;
    else this.#close(request);
    if (moving) for (const call of calls) call.mayHaveRun = false;
    if (moving && (calls.length > 1 || (request?.marker && !this.connection.resends))) {
      this.#retire(batch, () => calls.map((call) => this.#sendAnew([call], false)));
      return;
    }
    for (const call of calls) call.reject({ ...failure, inquiring });
    this.#retire(batch);
  }

  /** Sends each batch that is in doubt again. Its marker has its reply if it ran. If not, it is stopped for good. */
  inquire(): void {
    for (const request of [...this.#open]) {
      const { batch } = request;
      const ageMs = performance.now() - request.sentAt;
      // Until its deadline it may still be on its way, also on a connection that has ended.
      const mayRun = ageMs <= request.deadlineMs && !(request.again && request.readsMarker);
      if (!batch.calls.some(isWithdrawn) || mayRun) continue;
      request.again = true;
      if (ageMs < MARKER_MS && batch.calls.some((call) => call.wantsOutcome))
        this.#caller.send(request).then(
          (reply) => this.#onReply(batch, request, reply),
          () => {},
        );
      else {
        this.#close(request);
        this.#retire(batch);
        for (const call of batch.calls) call.reject(WITHDRAWN);
      }
    }
  }

  get drops(): number {
    return this.connection.drops();
  }
}

export function taggedShards(connection: ScriptClient, prefix: string): RedisShard[] {
  return HASH_TAGS.map(
    ([tag, hashSlot]) => new RedisShard(connection, `${prefix}:{${tag}}`, hashSlot, false),
  );
}
