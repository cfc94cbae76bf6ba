import { type Call, type KeyName, type Shard, type StoredRecord, WITHDRAWN } from "../contract/driver.js";
import type { Listed, Selection } from "../contract/listing.js";
import type { Attempt, Mark, Marking } from "./attempt.js";
import type { Backend } from "./backend.js";
import { Guesses } from "./guesses.js";
import { inquire } from "./inquiry.js";
import { OpenWrites } from "./open-writes.js";
import { Pacing } from "./pacing.js";
import type { StoredKeys } from "./stored-keys.js";
import {
  attemptOn,
  beginAttempt,
  changedKeys,
  dropWithdrawn,
  msToClearEdge,
  noteConflict,
  type Reading,
  type SentWrite,
  type Transaction,
  type Wanted,
} from "./transaction.js";
import { TransactionQueue } from "./transaction-queue.js";
import { WriteIds } from "./write-ids.js";

/** By then a transaction is down to its first call, and the rest wait for that. */
const SUSPECT_CONFLICTS = 10;

const NO_CHANGES: ReadonlyMap<string, number> = new Map();

const sleep = (ms: number): Promise<void> => new Promise((resolve) => setTimeout(resolve, ms));

/** Optimistic concurrency on one server: read, run the algorithms here, write if unchanged, or start again. */
export class OptimisticShard implements Shard {
  readonly server: string;
  readonly #queue: TransactionQueue;
  readonly #open = new OpenWrites();
  readonly #marking: Marking;
  readonly #pacing = new Pacing();
  #recoveries = 0;
  readonly #guesses = new Guesses(() => this.#recoveries + (this.drops ?? 0));

  constructor(
    private readonly backend: Backend,
    private readonly keys: StoredKeys,
    maxValueBytes: number,
  ) {
    this.#marking = { ids: new WriteIds(this.#open), maxValueBytes, labelFor: backend.list && keys.labelFor };
    this.server = backend.server;
    this.#queue = new TransactionQueue(backend, this.#pacing, (transaction) => void this.#run(transaction));
  }

  submit(call: Call): void {
    this.#queue.add({ call, keys: call.operations.map(this.keys.of) });
  }

  inquire(): void {
    for (const write of this.#open.all())
      if (write.calls.some((call) => call.withdrawn)) void this.#inquire(write);
  }

  get drops(): number | undefined {
    return this.backend.drops?.();
  }

  diagnose(): string | undefined {
    return this.backend.diagnose?.();
  }

  recover(reconnect: boolean): void {
    this.#recoveries++;
    this.#queue.detachAll();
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

  async #run(transaction: Transaction): Promise<void> {
    try {
      for (let conflicts = 0; dropWithdrawn(transaction).length > 0; ) {
        const waitMs = this.#waitMs(transaction, conflicts);
        if (waitMs > 0) {
          this.#pacing.noteBusy(transaction);
          await sleep(waitMs);
          if (dropWithdrawn(transaction).length === 0) break;
        }
        conflicts = (await this.#attempt(transaction)) ? 0 : conflicts + 1;
        if (conflicts === SUSPECT_CONFLICTS) this.#queue.suspect(transaction.calls);
      }
    } catch (error) {
      // A write that failed may have gone through, so it is not tried again.
      const { writing } = transaction;
      const cause = String((error as Error | undefined)?.message ?? error);
      const inquiring = writing?.calls.some((call) => call.wantsOutcome);
      if (writing && !inquiring) this.#open.close(writing);
      this.#queue.releaseKeys(transaction, []);
      for (const { call } of transaction.calls.splice(0))
        call.reject({ cause, scope: "server", inquiring: inquiring && call.mayHaveRun });
    }
    this.#queue.detach(transaction);
  }

  /** With no wait of about a round trip, an instance would stay in step with the one that it loses to. */
  #waitMs({ calls, keys, readMs }: Transaction, conflicts: number): number {
    if (conflicts > 0) return conflicts > 1 ? Math.random() * Math.max(1, readMs) : 0;
    const [{ call, keys: first }] = calls;
    const isBacklog = keys.size > this.backend.keysPerTransaction;
    return isBacklog ? 0 : this.#pacing.waitMs(first, () => call.patienceMs ?? 0);
  }

  /** Says whether the first calls went through. */
  async #attempt(transaction: Transaction): Promise<boolean> {
    let wanted = beginAttempt(transaction);
    const guess = transaction.lost ? undefined : this.#guess(transaction, wanted);
    if (guess) {
      if ((await this.#tryGuess(transaction, guess)) || dropWithdrawn(transaction).length === 0) return true;
      wanted = beginAttempt(transaction);
    }
    let reading = await this.#read(transaction, wanted);
    const edgeMs = msToClearEdge(transaction, reading.time);
    if (edgeMs > 0) {
      for (const { call } of transaction.calls) call.sentAt = 0;
      await sleep(edgeMs);
      if (dropWithdrawn(transaction).length === 0) return true;
      reading = await this.#read(transaction, beginAttempt(transaction));
    }
    const { keys, memories } = reading.wanted;
    const changed = changedKeys(transaction, keys, reading.items);
    const attempt = attemptOn(transaction, reading);
    if (!guess && !transaction.lost) this.#guesses.noteRead(memories, reading.items, attempt.writesAll);
    if (await this.#commit(transaction, attempt, reading)) return true;
    noteConflict(transaction, keys, reading.items, changed, this.backend.keysPerTransaction);
    this.#pacing.noteBusy(transaction);
    return false;
  }

  async #read(transaction: Transaction, wanted: Wanted): Promise<Reading> {
    const { items, time } = await this.backend.read(wanted.keys);
    transaction.readMs = performance.now() - wanted.sentAt;
    return { wanted, items, time, guessed: false };
  }

  #guess(transaction: Transaction, wanted: Wanted): Reading | undefined {
    const time = this.#guesses.arePaying ? this.backend.estimateTime(wanted.keys.length) : undefined;
    const items = time && msToClearEdge(transaction, time) === 0 && this.#guesses.make(wanted.memories);
    return items ? { wanted, items, time, guessed: true } : undefined;
  }

  /** A wrong guess is no sign of contention. */
  async #tryGuess(transaction: Transaction, guess: Reading): Promise<boolean> {
    // Further calls of this turn may share the write, as they would after a read.
    await undefined;
    const attempt = attemptOn(transaction, guess);
    // A denial or a peek writes nothing, so nothing would show that the guess was wrong.
    const right = attempt.writesAll && (await this.#commit(transaction, attempt, guess));
    this.#guesses.noteGuess(right);
    if (!right) for (const { call } of transaction.calls) call.mayHaveRun = false;
    return right;
  }

  /** Writes what the attempt has changed, and ends its calls. Resolves to false if a key had changed. */
  async #commit(
    transaction: Transaction,
    attempt: Attempt,
    { wanted, time, guessed }: Reading,
  ): Promise<boolean> {
    const { keys, memoryOf, sentAt } = wanted;
    const writes = attempt.writes(this.#marking);
    if (writes.length > 0) {
      const calls = transaction.calls.slice(0, attempt.callCount).map(({ call }) => call);
      const write = { attempt, mark: attempt.mark as Mark, transaction, calls, sentAt };
      const writtenAt = performance.now();
      for (const call of calls) {
        call.sentAt = writtenAt;
        call.mayHaveRun = true;
      }
      this.#open.add(write);
      transaction.writing = write;
      const written = await this.backend.write(writes, time.latest, guessed);
      transaction.writing = undefined;
      // An inquiry has ended its calls.
      if (!this.#open.close(write)) return true;
      if (!written) return false;
      this.#guesses.noteWritten(memoryOf, writes, written);
    }
    transaction.calls.splice(0, attempt.callCount);
    this.#pacing.noteWritten(keys, transaction.lost?.changes ?? NO_CHANGES, transaction.readMs);
    transaction.lost = undefined;
    transaction.maxKeys = this.backend.keysPerTransaction;
    this.#queue.noteThrough(transaction, keys);
    attempt.conclude(sentAt);
    return true;
  }

  /** If the server fails to tell, the write stays open, and is asked about again. */
  async #inquire(write: SentWrite): Promise<void> {
    const { attempt, mark, transaction, calls, sentAt } = write;
    const outcome = calls.some((call) => call.wantsOutcome)
      ? await inquire(this.backend, mark, this.#marking.maxValueBytes).catch(() => undefined)
      : "unknown";
    if (!outcome || !this.#open.close(write)) return;
    // The calls behind it need not wait for an answer that may never come.
    const behind = transaction.calls.splice(0).filter(({ call }) => !calls.includes(call));
    this.#queue.detach(transaction);
    if (outcome === "applied") attempt.conclude(sentAt);
    else
      for (const call of calls) {
        call.mayHaveRun = outcome === "unknown";
        call.reject(WITHDRAWN);
      }
    for (const keyed of behind) this.#queue.add(keyed);
  }
}
