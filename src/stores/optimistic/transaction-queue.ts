import QuickLRU from "quick-lru";
import type { KeyedCall } from "./attempt.js";
import type { Backend } from "./backend.js";
import type { Pacing } from "./pacing.js";
import { dropWithdrawn, type Transaction, takeWaiting } from "./transaction.js";

const MAX_SUSPECTS = 10_000;

/** Gathers one server's calls into transactions, and starts so many of those at a time. */
export class TransactionQueue {
  readonly #byKey = new Map<string, Transaction>();
  /** In the order in which they came. */
  readonly #waiting = new Set<Transaction>();
  readonly #running = new Set<Transaction>();
  #filling: Transaction | undefined;
  /** Keys of transactions that were late. Each goes alone until it gets through, so a stuck one holds up no other. */
  readonly #suspects = new QuickLRU<string, true>({ maxSize: MAX_SUSPECTS });

  /** `run` must call `detach` when the transaction has no calls left. */
  constructor(
    private readonly sizes: Pick<Backend, "keysPerTransaction" | "maxTransactions">,
    private readonly pacing: Pacing,
    private readonly run: (transaction: Transaction) => void,
  ) {}

  add(keyed: KeyedCall): void {
    const { keys } = keyed;
    let transaction: Transaction | undefined;
    for (const key of keys) transaction ??= this.#byKey.get(key);
    // It may be waiting for a reply that was lost.
    if (transaction?.calls[0]?.call.withdrawn && this.#running.has(transaction)) {
      this.detach(transaction);
      // Its read would not show what this call is about to write.
      for (const earlier of transaction.writing ? [] : takeWaiting(transaction)) this.add(earlier);
      this.add(keyed);
      return;
    }
    const alone = !transaction && keys.some(this.#goesAlone);
    transaction ??= (alone ? undefined : this.#filling) ?? this.#begin();
    transaction.calls.push(keyed);
    if (transaction.lost || this.pacing.hasAny) this.pacing.noteBusy(transaction, [keyed]);
    for (const key of keys) {
      transaction.keys.add(key);
      this.#byKey.set(key, transaction);
    }
    if (transaction !== this.#filling || !(alone || this.#isFull(transaction))) return;
    this.#filling = undefined;
    this.#startNext();
  }

  /** No further call joins it or waits for it. It goes on by itself, if it can. */
  detach(transaction: Transaction): void {
    this.suspect(transaction.calls);
    this.releaseKeys(transaction, []);
    this.#running.delete(transaction);
    this.#startNext();
  }

  detachAll(): void {
    for (const transaction of [...this.#running]) this.detach(transaction);
  }

  suspect(calls: KeyedCall[]): void {
    if (this.sizes.keysPerTransaction === 1) return;
    for (const { keys } of calls) for (const key of keys) this.#suspects.set(key, true);
  }

  /** Call it when the transaction's first calls, on these keys, have gone through and left it. */
  noteThrough(transaction: Transaction, keys: readonly string[]): void {
    if (this.#suspects.size > 0) for (const key of keys) this.#suspects.delete(key);
    if (transaction.keys.size > 1) this.releaseKeys(transaction);
  }

  /** Lets go of the keys that none of these calls needs. */
  releaseKeys(transaction: Transaction, calls = transaction.calls): void {
    const needed = calls.length > 0 ? new Set(calls.flatMap(({ keys }) => keys)) : undefined;
    for (const key of transaction.keys) {
      if (needed?.has(key)) continue;
      transaction.keys.delete(key);
      if (this.#byKey.get(key) === transaction) this.#byKey.delete(key);
    }
  }

  readonly #goesAlone = (key: string): boolean =>
    (this.#suspects.size > 0 && this.#suspects.has(key)) || this.pacing.isPaused(key);

  /** With room for two more, half is enough: Node and the server then work at once, which on Postgres gains a tenth. */
  #isFull({ keys }: Transaction): boolean {
    const { keysPerTransaction, maxTransactions } = this.sizes;
    return keys.size * (this.#running.size + 2 <= maxTransactions ? 2 : 1) >= keysPerTransaction;
  }

  #begin(): Transaction {
    this.#filling = { calls: [], keys: new Set(), readMs: 0, maxKeys: this.sizes.keysPerTransaction };
    this.#waiting.add(this.#filling);
    // An immediate runs once the poll phase is over, so requests from separate sockets share a transaction.
    if (this.sizes.keysPerTransaction > 1) setImmediate(() => this.#startNext());
    return this.#filling;
  }

  #startNext(): void {
    for (const transaction of this.#waiting) {
      if (this.#running.size >= this.sizes.maxTransactions) return;
      if (transaction === this.#filling) this.#filling = undefined;
      this.#waiting.delete(transaction);
      if (dropWithdrawn(transaction).length === 0) this.releaseKeys(transaction);
      else {
        this.#running.add(transaction);
        this.run(transaction);
      }
    }
  }
}
