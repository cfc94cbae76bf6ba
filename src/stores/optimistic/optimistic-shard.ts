import QuickLRU from "quick-lru";
import {
  type Call,
  type KeyName,
  NOT_BUSY,
  type Shard,
  type StoredRecord,
  WITHDRAWN,
} from "../contract/driver.js";
import type { Listed, Selection } from "../contract/listing.js";
import { Attempt, type Items, type KeyedCall, type Mark, type Marking, type TimeRange } from "./attempt.js";
import type { Backend } from "./backend.js";
import { Guesses, type KeyMemory } from "./guesses.js";
import { inquire } from "./inquiry.js";
import { Pacing } from "./pacing.js";
import type { StoredKeys } from "./stored-keys.js";
import {
  changedKeys,
  dropWithdrawn,
  msToClearEdge,
  noteConflict,
  type SentWrite,
  type Transaction,
  takeWaiting,
} from "./transaction.js";
import { WriteIds } from "./write-ids.js";

/** By then a transaction is down to its first call, and the rest wait for that. */
const SUSPECT_CONFLICTS = 10;
const MAX_SUSPECTS = 10_000;

const NO_CHANGES: ReadonlyMap<string, number> = new Map();

const sleep = (ms: number): Promise<void> => new Promise((resolve) => setTimeout(resolve, ms));

/** Optimistic concurrency on one server: read, run the algorithms here, write if unchanged, or start again. */
export class OptimisticShard implements Shard {
  readonly server: string;
  readonly #byKey = new Map<string, Transaction>();
  /** In the order in which they came. */
  readonly #waiting = new Set<Transaction>();
  readonly #running = new Set<Transaction>();
  #filling: Transaction | undefined;
  /** The writes whose outcome is not known yet. */
  readonly #open = new Set<SentWrite>();
  readonly #marking: Marking;
  readonly #pacing = new Pacing();
  #recoveries = 0;
  readonly #guesses = new Guesses(() => this.#recoveries + (this.drops ?? 0));
  /** Keys of transactions that were late. Each goes alone until it gets through, so a stuck one holds up no other. */
  readonly #suspects = new QuickLRU<string, true>({ maxSize: MAX_SUSPECTS });

  constructor(
    private readonly backend: Backend,
    private readonly keys: StoredKeys,
    maxValueBytes: number,
  ) {
    this.#marking = { ids: new WriteIds(), maxValueBytes, labelFor: backend.list && keys.labelFor };
    this.server = backend.server;
  }

  submit(call: Call): void {
    const keys = call.operations.map(this.keys.of);
    let transaction: Transaction | undefined;
    for (const key of keys) transaction ??= this.#byKey.get(key);
    // It may be waiting for a reply that was lost.
    if (transaction?.calls[0]?.call.withdrawn && this.#running.has(transaction)) {
      this.#detach(transaction);
      // That read would not show what this call is about to write.
      for (const { call } of transaction.writing ? [] : takeWaiting(transaction)) this.submit(call);
      this.submit(call);
      return;
    }
    const alone = !transaction && keys.some(this.#goesAlone);
    transaction ??= (alone ? undefined : this.#filling) ?? this.#begin();
    transaction.calls.push({ call, keys });
    if (transaction.lost || this.#pacing.hasAny) this.#noteBusy(transaction, [{ call, keys }]);
    for (const key of keys) {
      transaction.keys.add(key);
      this.#byKey.set(key, transaction);
    }
    if (transaction !== this.#filling || !(alone || this.#isFull(transaction))) return;
    this.#filling = undefined;
    this.#startNext();
  }

  readonly #goesAlone = (key: string): boolean =>
    (this.#suspects.size > 0 && this.#suspects.has(key)) || this.#pacing.isPaused(key);

  inquire(): void {
    for (const write of this.#open) if (write.calls.some((call) => call.withdrawn)) void this.#inquire(write);
  }

  get drops(): number | undefined {
    return this.backend.drops?.();
  }

  diagnose(): string | undefined {
    return this.backend.diagnose?.();
  }

  recover(reconnect: boolean): void {
    this.#recoveries++;
    for (const transaction of [...this.#running]) this.#detach(transaction);
    this.backend.recover?.();
    if (reconnect) this.backend.reconnect?.();
  }

  async getRecord(name: KeyName): Promise<StoredRecord> {
    const { items, time } = await this.backend.read([this.keys.of(name)]);
    return { value: items[0]?.value, version: items[0]?.version, storeNow: time.latest };
  }

  async putRecord(
    name: KeyName,
    { version, storeNow }: StoredRecord,
    value: Buffer,
    ttlMs: number,
  ): Promise<boolean> {
    return Boolean(await this.backend.write([{ key: this.keys.of(name), version, value, ttlMs }], storeNow));
  }

  list(selection: Selection): AsyncIterable<Listed[]> | undefined {
    return this.backend.list && this.keys.list(this.backend.list, selection);
  }

  async evictions(): Promise<number | undefined> {
    return this.backend.evictions?.();
  }

  /** With room for two more, half is enough: Node and the server then work at once, which on Postgres gains a tenth. */
  #isFull({ keys }: Transaction): boolean {
    const { keysPerTransaction, maxTransactions } = this.backend;
    return keys.size * (this.#running.size + 2 <= maxTransactions ? 2 : 1) >= keysPerTransaction;
  }

  #begin(): Transaction {
    this.#filling = { calls: [], keys: new Set(), readMs: 0, maxKeys: this.backend.keysPerTransaction };
    this.#waiting.add(this.#filling);
    // An immediate runs once the poll phase is over, so requests from separate sockets share a transaction.
    if (this.backend.keysPerTransaction > 1) setImmediate(() => this.#startNext());
    return this.#filling;
  }

  #startNext(): void {
    for (const transaction of this.#waiting) {
      if (this.#running.size >= this.backend.maxTransactions) return;
      if (transaction === this.#filling) this.#filling = undefined;
      this.#waiting.delete(transaction);
      if (dropWithdrawn(transaction).length === 0) this.#releaseKeys(transaction);
      else {
        this.#running.add(transaction);
        void this.#run(transaction);
      }
    }
  }

  /** No further call joins it or waits for it. It goes on by itself, if it can. */
  #detach(transaction: Transaction): void {
    this.#suspect(transaction.calls);
    this.#releaseKeys(transaction, []);
    this.#running.delete(transaction);
    this.#startNext();
  }

  #suspect(calls: KeyedCall[]): void {
    if (this.backend.keysPerTransaction === 1) return;
    for (const { keys } of calls) for (const key of keys) this.#suspects.set(key, true);
  }

  async #run(transaction: Transaction): Promise<void> {
    try {
      for (let conflicts = 0; dropWithdrawn(transaction).length > 0; ) {
        const waitMs = this.#waitMs(transaction, conflicts);
        if (waitMs > 0) {
          this.#noteBusy(transaction);
          await sleep(waitMs);
          if (dropWithdrawn(transaction).length === 0) break;
        }
        conflicts = (await this.#attempt(transaction, !transaction.lost)) ? 0 : conflicts + 1;
        if (conflicts === SUSPECT_CONFLICTS) this.#suspect(transaction.calls);
      }
    } catch (error) {
      // A write that failed may have gone through, so it is not tried again.
      const { writing } = transaction;
      const cause = String((error as Error | undefined)?.message ?? error);
      const inquiring = writing?.calls.some((call) => call.wantsOutcome);
      if (writing && !inquiring) this.#close(writing);
      this.#releaseKeys(transaction, []);
      for (const { call } of transaction.calls.splice(0))
        call.reject({ cause, scope: "server", inquiring: inquiring && call.mayHaveRun });
    }
    this.#detach(transaction);
  }

  /** With no wait of about a round trip, an instance would stay in step with the one that it loses to. */
  #waitMs({ calls, keys, readMs }: Transaction, conflicts: number): number {
    if (conflicts > 0) return conflicts > 1 ? Math.random() * Math.max(1, readMs) : 0;
    const [{ call, keys: first }] = calls;
    const isBacklog = keys.size > this.backend.keysPerTransaction;
    return isBacklog ? 0 : this.#pacing.waitMs(first, () => call.patienceMs ?? 0);
  }

  /** Says whether the first calls went through. Each step restarts their timeout: contention is no failure. */
  async #attempt(transaction: Transaction, mayGuess: boolean, mayWait = true): Promise<boolean> {
    const { calls } = transaction;
    const sentAt = performance.now();
    const wanted = new Map<string, KeyMemory>();
    for (let index = 0; index < calls.length && (index === 0 || wanted.size < transaction.maxKeys); index++) {
      const { call, keys } = calls[index];
      call.sentAt = sentAt;
      for (const [place, key] of keys.entries()) wanted.set(key, call.records?.[place] ?? wanted.get(key));
    }
    const keys = [...wanted.keys()].sort();
    const memories = keys.map((key) => wanted.get(key));
    const guess = mayGuess ? this.#guess(memories) : undefined;
    const { items, time } = await (guess ?? this.backend.read(keys));
    if (!guess) transaction.readMs = performance.now() - sentAt;
    dropWithdrawn(transaction);
    const edgeMs = mayWait && calls.length > 0 ? msToClearEdge(calls[0].call, time) : 0;
    if (edgeMs > 0) {
      for (const { call } of calls) call.sentAt = 0;
      await sleep(edgeMs);
      return dropWithdrawn(transaction).length === 0 || this.#attempt(transaction, false, false);
    }
    const changed = changedKeys(transaction, keys, items);

    const attempt = new Attempt(keys, items, time);
    let taken = 0;
    while (taken < calls.length && attempt.add(calls[taken])) taken++;
    if (!guess && mayGuess) this.#guesses.noteRead(memories, items, attempt.writesAll);
    // A denial or a peek writes nothing, so nothing would show that the guess was wrong.
    if (guess && !attempt.writesAll) return this.#readAfterAll(transaction);
    const writes = attempt.writes(this.#marking);
    if (writes.length > 0) {
      const write = { attempt, transaction, calls: calls.slice(0, taken).map(({ call }) => call), sentAt };
      const writtenAt = performance.now();
      for (const call of write.calls) {
        call.sentAt = writtenAt;
        call.mayHaveRun = true;
      }
      this.#open.add(write);
      transaction.writing = write;
      const written = await this.backend.write(writes, time.latest, guess !== undefined);
      transaction.writing = undefined;
      // An inquiry has ended its calls.
      if (!this.#close(write)) return true;
      if (!written && guess) return this.#readAfterAll(transaction);
      if (!written) {
        noteConflict(transaction, keys, items, changed, this.backend.keysPerTransaction);
        this.#noteBusy(transaction);
        return false;
      }
      if (guess) this.#guesses.noteGuess(true);
      this.#guesses.noteWritten(wanted, writes, written);
    }
    calls.splice(0, taken);
    this.#pacing.noteWritten(keys, transaction.lost?.changes ?? NO_CHANGES, transaction.readMs);
    transaction.lost = undefined;
    transaction.maxKeys = this.backend.keysPerTransaction;
    if (this.#suspects.size > 0) for (const key of keys) this.#suspects.delete(key);
    if (transaction.keys.size > 1) this.#releaseKeys(transaction);
    attempt.conclude(sentAt);
    return true;
  }

  #guess(memories: KeyMemory[]): { items: Items; time: TimeRange } | undefined {
    const time = this.#guesses.arePaying ? this.backend.estimateTime(memories.length) : undefined;
    const items = time && this.#guesses.make(memories);
    return items && { items, time };
  }

  /** A wrong guess is no sign of contention. */
  async #readAfterAll(transaction: Transaction): Promise<boolean> {
    this.#guesses.noteGuess(false);
    for (const { call } of transaction.calls) call.mayHaveRun = false;
    return dropWithdrawn(transaction).length === 0 || this.#attempt(transaction, false);
  }

  #noteBusy({ calls: all, lost }: Transaction, calls = all): void {
    for (const { call, keys } of calls) {
      const index = keys.findIndex((key) => lost?.changes.has(key) || this.#pacing.has(key));
      // Conflicts that no change explains come from a store that is out of order.
      if (index >= 0) call.busyIndex = index;
      else if (lost) call.busyIndex = lost.changes.size === 0 && lost.conflicts > 1 ? NOT_BUSY : 0;
    }
  }

  /** Says whether the write was still open. */
  #close(write: SentWrite): boolean {
    const wasOpen = this.#open.delete(write);
    if (wasOpen) this.#marking.ids.close((write.attempt.mark as Mark).id);
    return wasOpen;
  }

  /** If the server fails to tell, the write stays open, and is asked about again. */
  async #inquire(write: SentWrite): Promise<void> {
    const { attempt, transaction, calls, sentAt } = write;
    const outcome = calls.some((call) => call.wantsOutcome)
      ? await inquire(this.backend, attempt.mark as Mark, this.#marking.maxValueBytes).catch(() => undefined)
      : "unknown";
    if (!outcome || !this.#close(write)) return;
    // The calls behind it need not wait for an answer that may never come.
    const behind = transaction.calls.splice(0).filter(({ call }) => !calls.includes(call));
    this.#detach(transaction);
    if (outcome === "applied") attempt.conclude(sentAt);
    else
      for (const call of calls) {
        call.mayHaveRun = outcome === "unknown";
        call.reject(WITHDRAWN);
      }
    for (const { call } of behind) this.submit(call);
  }

  /** Lets go of the keys that none of these calls needs. */
  #releaseKeys(transaction: Transaction, calls = transaction.calls): void {
    const needed = calls.length > 0 ? new Set(calls.flatMap(({ keys }) => keys)) : undefined;
    for (const key of transaction.keys) {
      if (needed?.has(key)) continue;
      transaction.keys.delete(key);
      if (this.#byKey.get(key) === transaction) this.#byKey.delete(key);
    }
  }
}
