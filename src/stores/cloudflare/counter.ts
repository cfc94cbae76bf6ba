import { DurableObject } from "cloudflare:workers";
import { bytesOf } from "../../bytes.js";
import { PendingDenial } from "../../decision.js";
import type { Call } from "../contract/driver.js";
import type { ListRange } from "../contract/listing.js";
import { Attempt, exactly } from "../optimistic/attempt.js";
import type { StoredItem, StoreWrite } from "../optimistic/contract.js";
import { newVersion } from "../optimistic/version.js";
import {
  type CounterStub,
  fromSent,
  MARKER_MS,
  type Reply,
  type SentCall,
  type SentOperation,
} from "./wire.js";

/** What Headgate uses of a Durable Object's storage. */
interface Storage {
  readonly sql: { exec(query: string, ...values: unknown[]): { toArray(): Record<string, unknown>[] } };
  transactionSync(work: () => void): void;
  getAlarm(): Promise<number | null>;
  setAlarm(time: number): Promise<void>;
}

/** Each index that a write touches is billed as one more row. So there is none on the expiry, and no row id. */
const TABLE = `CREATE TABLE IF NOT EXISTS counts (
  key TEXT PRIMARY KEY, value BLOB NOT NULL, version INTEGER NOT NULL, expires_at INTEGER NOT NULL) WITHOUT ROWID`;
const SELECT = "SELECT value, version FROM counts WHERE key = ? AND expires_at >= ?";
const LIST = "SELECT key, value FROM counts WHERE key > ? AND key < ? ORDER BY key LIMIT ?";
const UPSERT = `INSERT INTO counts VALUES (?, ?, ?, ?)
  ON CONFLICT (key) DO UPDATE SET value = excluded.value, version = excluded.version, expires_at = excluded.expires_at`;

/** Each alarm is billed as a row and a request. A sweep reads every row, so a large table is swept less often. */
const SWEEP_GAP_MS = { least: 600_000, perRow: 10 };
/** Workers refuses an alarm that is centuries away, as the end of a debt may be. */
const MAX_SLEEP_MS = 30 * 86_400_000;

function callOf(sent: SentOperation[], answer: (reply: Reply) => void): Call {
  const operations = sent.map(fromSent);
  return {
    ...{ operations, sentAt: 0, mayHaveRun: true, withdrawn: false, wantsOutcome: false },
    resolve(decisions, stamp, snapshots) {
      const results = decisions.map((decision, index) => ({
        status: { ...decision },
        pending: decision instanceof PendingDenial,
        receipt: decision.receipt,
        snapshot: snapshots?.[index]?.bytes,
      }));
      answer({ stamp, results });
    },
    reject: (failure) => answer({ failure }),
  };
}

/**
 * The Durable Object that keeps the counts. Export it from your Worker, and declare it as a SQLite-backed class.
 *
 * @example
 * export { HeadgateCounter } from "headgate/cloudflare";
 */
export class HeadgateCounter
  extends (DurableObject as new (state: unknown, env: unknown) => object)
  implements CounterStub
{
  readonly #storage: Storage;
  /** `undefined` until it has been read. */
  #alarmAt: number | undefined;
  #gapMs = SWEEP_GAP_MS.least;

  constructor(state: { storage: unknown }, env: unknown) {
    super(state, env);
    this.#storage = state.storage as Storage;
    this.#storage.sql.exec(TABLE);
  }

  /** Nothing is awaited between the read and the write, so the operations are atomic. */
  async run(calls: SentCall[], marker?: string): ReturnType<CounterStub["run"]> {
    const now = Date.now();
    const keys = [...new Set(calls.flatMap(({ operations }) => operations.map(({ key }) => key)))];
    const time = exactly(now);
    const attempt = new Attempt(
      keys,
      keys.map((key) => this.#read(key)),
      time,
    );
    const replies = calls.map((): Reply => ({ late: true }));
    for (const [index, { operations, deadline }] of calls.entries()) {
      if (now > deadline) continue;
      const call = callOf(operations, (reply) => (replies[index] = reply));
      attempt.add({ call, keys: operations.map(({ key }) => key) });
    }
    const writes = attempt.writes();
    attempt.conclude(0);
    if (marker) {
      const value = bytesOf(
        JSON.stringify(replies, (name, part) => (name === "snapshot" ? undefined : part)),
      );
      writes.push({ key: marker, version: undefined, value, ttlMs: MARKER_MS });
    }
    await this.#write(writes, now);
    return { now, replies };
  }

  async readRecord(key: string): ReturnType<CounterStub["readRecord"]> {
    const item = this.#read(key);
    return { now: Date.now(), value: item?.value, version: item?.version };
  }

  async swapRecord(
    key: string,
    version: number | undefined,
    value: Uint8Array,
    ttlMs: number,
  ): Promise<boolean> {
    if (this.#read(key)?.version !== version) return false;
    await this.#write([{ key, version, value: value as Buffer, ttlMs }], Date.now());
    return true;
  }

  async listRecords(...range: Parameters<ListRange>): ReturnType<ListRange> {
    const rows = this.#storage.sql.exec(LIST, ...range).toArray();
    return rows.map(({ key, value }) => ({
      key: key as string,
      value: new Uint8Array(value as ArrayBuffer) as Buffer,
    }));
  }

  async alarm(): Promise<void> {
    const { sql } = this.#storage;
    const now = Date.now();
    sql.exec("DELETE FROM counts WHERE expires_at <= ?", now);
    const [{ rows, first }] = sql
      .exec("SELECT count(*) AS rows, min(expires_at) AS first FROM counts")
      .toArray();
    this.#gapMs = Math.max(SWEEP_GAP_MS.least, SWEEP_GAP_MS.perRow * (rows as number));
    this.#alarmAt = Infinity;
    if (first !== null) await this.#sweepAfter(first as number, now);
  }

  #read(key: string): StoredItem<number> | undefined {
    const [row] = this.#storage.sql.exec(SELECT, key, Date.now()).toArray();
    return (
      row && { value: new Uint8Array(row.value as ArrayBuffer) as Buffer, version: row.version as number }
    );
  }

  async #write(writes: StoreWrite<unknown>[], now: number): Promise<void> {
    if (writes.length === 0) return;
    const storage = this.#storage;
    storage.transactionSync(() => {
      for (const { key, value, ttlMs } of writes)
        storage.sql.exec(UPSERT, key, value, newVersion(), Math.ceil(now + ttlMs));
    });
    this.#alarmAt ??= (await storage.getAlarm()) ?? Infinity;
    await this.#sweepAfter(now + writes.reduce((least, { ttlMs }) => Math.min(least, ttlMs), Infinity), now);
  }

  /** An object has one alarm, which is moved only to bring it well forward. */
  async #sweepAfter(expiry: number, now: number): Promise<void> {
    const at = Math.ceil(Math.max(Math.min(expiry, now + MAX_SLEEP_MS), now + this.#gapMs));
    if (at + this.#gapMs >= (this.#alarmAt as number)) return;
    this.#alarmAt = at;
    await this.#storage.setAlarm(at);
  }
}
