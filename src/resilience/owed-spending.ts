import type { Rate } from "../algorithms/algorithm.js";
import { type Counter, Kind, Operation } from "../algorithms/operation.js";
import { memoryStore } from "../stores/memory/memory-store.js";
import type { Table } from "../stores/memory/slab.js";

/** The spending that is owed under one counter id. */
export interface Spending<C extends Counter> {
  readonly table: Table;
  /** Stands for the operations on all keys but those in `special`. */
  readonly sample: Operation<C>;
  /** The latest operation on each key that has a rate or a listener of its own. */
  readonly special: Map<string, Operation<C>>;
}

export interface SpendingCounter extends Counter {
  /** All the counters with this id have one. */
  readonly debts: { spending: Spending<Counter> | undefined };
}

const MAX_KEYS = 250_000;
/** `special` is pruned once it has this many keys more than twice its table's. */
const SPARE_KEYS = 1000;

/** The journal's spending that no receipt refers to. The counter's own algorithm keeps it, so it expires as it should. */
export class OwedSpending<C extends SpendingCounter> {
  readonly #memory = memoryStore({ maxKeys: MAX_KEYS });
  readonly #byTable = new Map<Table, Spending<C>>();
  readonly #drainRateOf: (operation: Operation<C>) => Rate | undefined;

  /** `drainRateOf` gives this instance's share of a rate: a bucket's refill is shared with the other instances. */
  constructor(drainRateOf: (operation: Operation<C>) => Rate | undefined, onFull: () => void) {
    this.#drainRateOf = drainRateOf;
    this.#memory.attach({ listeners: [onFull], timeoutMs: undefined, connectTimeoutMs: 0 });
  }

  get empty(): boolean {
    return this.#memory.size === 0;
  }

  has({ counter: { debts }, key }: Operation<C>): boolean {
    return debts.spending !== undefined && this.#memory.has(debts.spending.table, key);
  }

  add(operation: Operation<C>, units: number): void {
    if (units <= 0) return;
    const { kind, counter, rate, key, onSpent } = operation;
    const { table, sample, special } = counter.debts.spending ?? this.#open(operation);
    const share = this.#drainRateOf(operation);
    // With onStoreError "allow" any number of checks pass. They use the limit up, and leave no debt.
    if (kind === Kind.Charge && !share) this.#memory.charge(table, rate, key, units);
    else this.#memory.spend(table, share ?? rate, key, units);
    if (rate !== sample.rate || onSpent || sample.onSpent) special.set(key, operation);
    else if (special.size > 0) special.delete(key);
    if (special.size <= 2 * table.keys.size + SPARE_KEYS) return;
    for (const other of special.keys()) if (!this.#memory.has(table, other)) special.delete(other);
  }

  /** Takes a grant off the key's spending, and returns what is left of the grant. */
  offset({ counter: { debts }, rate, key, amount }: Operation<C>): number {
    if (!debts.spending) return amount;
    const { table } = debts.spending;
    const units = Math.min(amount, this.#memory.spent(table, rate, key));
    this.#memory.run(new Operation(Kind.Grant, table, rate, key, units));
    return amount - units;
  }

  /** Removes the key's spending, and returns what still counts as a forced spend. */
  take({ counter: { debts }, key }: Operation<C>): Operation<C>[] {
    const spending = debts.spending as Spending<C> | undefined;
    if (!spending) return [];
    const { counter, rate, onSpent } = spending.special.get(key) ?? spending.sample;
    const units = this.#memory.spent(spending.table, rate, key);
    this.#memory.forget(spending.table, key);
    spending.special.delete(key);
    return units > 0 ? [new Operation(Kind.Spend, counter, rate, key, units, undefined, onSpent)] : [];
  }

  /** An operation for each key. */
  *keys(): Generator<Operation<C>> {
    for (const [table, key] of this.#memory.keys()) {
      const { counter, rate } = (this.#byTable.get(table) as Spending<C>).sample;
      yield new Operation(Kind.Spend, counter, rate, key, 0);
    }
  }

  clear(): void {
    this.#memory.clear();
    for (const { special } of this.#byTable.values()) special.clear();
  }

  #open(sample: Operation<C>): Spending<C> {
    const { counter, rate } = sample;
    const spending = { table: this.#memory.open(counter.id, rate), sample, special: new Map() };
    counter.debts.spending = spending;
    this.#byTable.set(spending.table, spending);
    return spending;
  }
}
