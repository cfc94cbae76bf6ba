import { createHash } from "node:crypto";
import type { Call, StoredRecord } from "../contract/driver.js";
import type { Batch } from "./batch.js";
import { type Marker, Markers } from "./markers.js";
import type { ScriptClient } from "./script-client.js";
import { CLOCK_SCRIPT, EVICTIONS_SCRIPT, RECORD_SCRIPT, type Script } from "./scripts.js";
import { CLOCK_BYTES } from "./wire.js";

/** A batch as it was sent. If it has a marker, sending it again is safe, and tells what became of it. */
export interface Request {
  readonly batch: Batch;
  readonly input: string | Buffer;
  readonly marker: Marker | undefined;
  readonly sentAt: number;
  readonly deadlineMs: number;
  /** Whether its first copy looks for the marker too, so that a second may overtake it. */
  readonly readsMarker: boolean;
  /** Whether it is to be sent again, to learn its outcome. */
  again: boolean;
}

/** To read a marker costs a command. A batch spares it if an inquiry can simply wait for the deadline. */
const SHORT_DEADLINE_MS = 1000;

const lacksScript = (error: unknown): boolean => (error as Error).message.startsWith("NOSCRIPT");
const wantsOutcome = (call: Call): boolean => call.wantsOutcome;

/**
 * Runs scripts on one shard. A batch runs at most once, and not long after its callers gave up: it carries a
 * deadline on Redis's clock, past which the script does nothing.
 */
export class ScriptCaller {
  /** Redis's clock less `performance.now()`. */
  #offsetMs: number | undefined;
  readonly #markers: Markers;
  /** The scripts that Redis should have. Any other goes as text, so that its first call is not overtaken. */
  readonly #sent = new Set<Script>();

  constructor(
    private readonly connection: ScriptClient,
    private readonly keyPrefix: string,
  ) {
    this.#markers = new Markers(keyPrefix);
  }

  get knowsTime(): boolean {
    return this.#offsetMs !== undefined;
  }

  /**
   * Learns the time, which every deadline needs. Its script is short, so a missing password is named here: Redis
   * hangs up on a long command from a client that has not logged in.
   */
  async warmUp(): Promise<void> {
    const sentAt = performance.now();
    this.#learnTime(await this.connection.run("eval", CLOCK_SCRIPT, [`${this.keyPrefix}$probe`], []), sentAt);
  }

  /** Call it once the time is known. A client that resends gets a marker whatever `mayMark` says. */
  prepare(batch: Batch, deadlineMs: number, mayMark = true): Request {
    const sentAt = performance.now();
    const marked = this.connection.resends || (mayMark && batch.calls.some(wantsOutcome));
    const input = batch.encode(Math.ceil(sentAt + (this.#offsetMs as number) + deadlineMs));
    return {
      batch,
      input,
      marker: marked ? this.#markers.take() : undefined,
      sentAt,
      deadlineMs,
      readsMarker: this.connection.resends || deadlineMs > SHORT_DEADLINE_MS,
      again: false,
    };
  }

  /** Resolves to the reply, or to `undefined` if the batch has not run and never will. */
  async send(request: Request): Promise<Buffer | undefined> {
    const { batch, input, marker, sentAt } = request;
    const keys = marker ? [...batch.keys, marker.key] : batch.keys;
    const args = !marker ? [input] : [input, marker.id];
    if (marker && (request.again || request.readsMarker)) args.push(request.again ? "stop" : "look");
    const drops = this.connection.drops();
    let reply: Buffer;
    try {
      reply = await this.#run(batch.script, keys, args);
    } catch (error) {
      reply = await this.#runAgain(error, batch.script, keys, args);
    }
    // If it has been asked about, or its client has resent it, another copy may yet come and must find its marker.
    if (marker && !request.again && drops === this.connection.drops()) this.#markers.release(marker);
    this.#learnTime(reply, sentAt);
    return reply.length > CLOCK_BYTES ? reply : undefined;
  }

  async getRecord(key: string): Promise<StoredRecord> {
    const reply = await this.#runOnRecord(key, []);
    const value = reply.length > CLOCK_BYTES ? reply.subarray(CLOCK_BYTES) : undefined;
    return { value, version: undefined, storeNow: reply.readDoubleLE(0) };
  }

  async putRecord(key: string, read: StoredRecord, value: Buffer, ttlMs: number): Promise<boolean> {
    const hash = createHash("sha1")
      .update(read.value ?? "")
      .digest("hex");
    return (await this.#runOnRecord(key, [hash, value, `${ttlMs}`])).length > 0;
  }

  #runOnRecord(key: string, args: (string | Buffer)[]): Promise<Buffer> {
    return this.#run(RECORD_SCRIPT, [key], args).catch((error) =>
      this.#runAgain(error, RECORD_SCRIPT, [key], args),
    );
  }

  async evictions(): Promise<number | undefined> {
    const count = await this.connection.run("eval", EVICTIONS_SCRIPT, [`${this.keyPrefix}$probe`], []);
    return count.length > 0 ? Number(String(count)) : undefined;
  }

  #run(script: Script, keys: string[], args: (string | Buffer)[]): Promise<Buffer> {
    if (this.#sent.has(script)) return this.connection.run("evalsha", script.hash, keys, args);
    this.#sent.add(script);
    return this.connection.run("eval", script.text, keys, args);
  }

  /** Redis forgets its scripts at a restart, and a replica that takes over may never have had them. */
  #runAgain(error: unknown, script: Script, keys: string[], args: (string | Buffer)[]): Promise<Buffer> {
    if (!lacksScript(error)) throw error;
    this.#sent.clear();
    return this.#run(script, keys, args);
  }

  /** Redis read its clock between the call and the reply. An estimate that fits that span is kept. */
  #learnTime(reply: Buffer, sentAt: number): void {
    const now = reply.readDoubleLE(0);
    this.#offsetMs = Math.min(
      now + 1 - sentAt,
      Math.max(now - performance.now(), this.#offsetMs ?? -Infinity),
    );
  }
}
