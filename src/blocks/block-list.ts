import { Kind, type Operation } from "../algorithms/operation.js";
import { ownCopy } from "../own-copy.js";
import type { KeyName } from "../stores/contract/driver.js";
import type { FleetAccess, Replica } from "../stores/contract/fleet.js";
import { type BlockCause, type Listed, nameOf } from "./list-format.js";
import { isLifting, MAX_BLOCKS, StoredList, weightiestFirst } from "./stored-list.js";

/** Its end is by `performance.now()`. */
export type ListedBlock = Omit<Listed, "askedAt">;

/** After the list has changed, a block on it may still be on its way to its key for this long. */
const SETTLED_MS = 2000;

/** A block that ends this near to the listed one is that one, as another instance has put it back. */
const SAME_MS = 100;

/** The same on a clock that is so far ahead. A lifting stays one. */
const shifted = (change: Listed, byMs: number): Listed => ({
  ...change,
  until: change.until && change.until + byMs,
  askedAt: change.askedAt + byMs,
});

const inWholeMs = (change: Listed): Listed => ({
  ...change,
  until: Math.ceil(change.until),
  askedAt: Math.floor(change.askedAt),
});

const byFleet = new WeakMap<FleetAccess, BlockList>();

/** Limiters with one name on one store have one list. */
export function blockListOf(fleet: FleetAccess): BlockList {
  const list = byFleet.get(fleet) ?? new BlockList(fleet);
  byFleet.set(fleet, list);
  fleet.replicas.add(list);
  return list;
}

/**
 * The blocks and bans of a fleet, so that they hold in an outage on instances that never saw their keys.
 * The keys' own states are the truth, and this is a copy. A block of an address is kept only here.
 */
export class BlockList implements Replica {
  /** Changes whenever a block of an address has. */
  addressVersion = 0;
  readonly #stored: StoredList;
  /** What this instance has not yet published, by `nameOf`. Its times are by `performance.now()`. */
  readonly #own = new Map<string, Listed>();
  /** When each of the stored blocks became known here. */
  readonly #heardAt = new WeakMap<Listed, number>();
  /** For each own change, the list's `newestAt` when it was asked for. It comes after that, whatever the clocks say. */
  readonly #follows = new WeakMap<Listed, number>();
  #syncing: Promise<boolean> | undefined;

  constructor(private readonly fleet: FleetAccess) {
    this.#stored = new StoredList(fleet, (change) => this.#hear(change));
  }

  get hasChanges(): boolean {
    return this.#own.size > 0;
  }

  /** The blocks that are running. */
  list(): ListedBlock[] {
    return [...this.#published(), ...this.#own.values()].filter(({ until }) => until > performance.now());
  }

  /** The stored blocks that this instance has not changed since, with their times by `performance.now()`. */
  #published(): Listed[] {
    const { blocks, offsetMs } = this.#stored;
    return [...blocks].flatMap(([name, block]) => (this.#own.has(name) ? [] : shifted(block, -offsetMs)));
  }

  /** Call it with each block, unblock and reset that is asked for here. */
  note({ kind, counter, key, amount }: Operation, cause: BlockCause): void {
    const askedAt = performance.now();
    const until = kind === Kind.Block && amount > 0 ? askedAt + amount : 0;
    const change = { id: counter.id, key: ownCopy(key), until, cause, askedAt };
    this.#follows.set(change, this.#stored.newestAt);
    this.#change(change);
  }

  /** Another instance may have lifted the block before it was listed. */
  noteUnblocked({ counter: { id }, key }: KeyName): void {
    const name = nameOf({ id, key });
    const block = this.#stored.blocks.get(name);
    if (block && performance.now() - (this.#heardAt.get(block) ?? 0) > SETTLED_MS && !this.#own.has(name))
      this.#change({ ...block, until: 0, askedAt: performance.now() });
  }

  restore(): void {
    for (const block of this.#published()) if (block.until > performance.now()) this.#change(block);
  }

  /** One that is under way may have read the list before this call, and may not have the latest changes. */
  async sync(): Promise<boolean> {
    if (this.#syncing && this.hasChanges) await this.#syncing;
    this.#syncing ??= this.#exchange().finally(() => (this.#syncing = undefined));
    return this.#syncing;
  }

  async #exchange(): Promise<boolean> {
    const stored = this.#stored;
    let taken: Listed[] = [];
    const answered = await stored.exchange(() => {
      this.#dropOutdated();
      // A block is listed once it is in the store, or else instances would take it for one that has been lifted.
      taken = [...this.#own.values()].filter(({ id, key }) => !this.fleet.owes({ counter: { id }, key }));
      return taken
        .map((own) => inWholeMs(shifted(own, stored.offsetMs)))
        .filter((change) => this.#isNews(change));
    });
    if (answered)
      for (const change of taken)
        if (this.#own.get(nameOf(change)) === change) this.#own.delete(nameOf(change));
    return answered;
  }

  /** An address's block may still be on its way from another instance, so its lifting is listed in any case. */
  #isNews(change: Listed): boolean {
    if (change.cause === "address" && isLifting(change)) return true;
    return Math.abs(change.until - (this.#stored.blocks.get(nameOf(change))?.until ?? 0)) > SAME_MS;
  }

  /** A change that is published late does not undo one that was asked for after it. */
  #dropOutdated(): void {
    if (this.#own.size === 0) return;
    const laterThan = this.#stored.laterChanges();
    for (const [name, own] of this.#own) {
      const later = laterThan(own);
      if (!later || later.askedAt <= (this.#follows.get(own) ?? 0)) continue;
      this.#own.delete(name);
      this.#hear(later);
    }
  }

  #hear(change: Listed): void {
    const { id, key, until, cause } = change;
    this.#heardAt.set(change, performance.now());
    if (cause === "address") this.addressVersion++;
    else if (!this.#own.has(nameOf(change)))
      this.fleet.noteBlock({ counter: { id }, key }, until && until - this.#stored.offsetMs);
  }

  #change(change: Listed): void {
    const { until, cause } = change;
    const name = nameOf(change);
    // A flood of resets must not push out the lifting of a known block.
    const isKnown = (): boolean => this.#own.has(name) || this.#stored.blocks.has(name);
    if (until === 0 && this.#own.size >= MAX_BLOCKS && cause !== "address" && !isKnown()) return;
    this.#own.set(name, change);
    if (cause === "address") this.addressVersion++;
    if (this.#own.size > 3 * MAX_BLOCKS) this.#trim();
    this.fleet.publishSoon();
  }

  /** Keeps the blocks that last longest, and the latest liftings. */
  #trim(): void {
    const all = [...this.#own.values()];
    const blocks = all.filter(({ until }) => until > 0).sort(weightiestFirst);
    const liftings = all.filter(isLifting).reverse();
    for (const change of [...blocks.slice(MAX_BLOCKS), ...liftings.slice(MAX_BLOCKS)])
      this.#own.delete(nameOf(change));
  }
}
