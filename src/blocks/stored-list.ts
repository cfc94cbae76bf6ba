import type { KeyName, StoredRecord } from "../stores/contract/driver.js";
import { type FleetAccess, updateRecord } from "../stores/contract/fleet.js";
import {
  byName,
  encodeList,
  encodeLog,
  type Listed,
  type Log,
  nameOf,
  parseList,
  parseLog,
} from "./list-format.js";

// The fleet's block list is two records: the list as it once stood, and a short log of the changes since. Instances
// write to the log, and read it at each heartbeat, so their traffic follows the changes and not the list. Now and then
// one of them folds the log into the list. Only an instance that has missed some of the log reads the list.

/** If there are more, addresses and then those that last longest are kept, so that a storm of bans pushes out neither. */
export const MAX_BLOCKS = 2000;
const MAX_BYTES = 262_144;
/** A log of this size is folded once it has a change that is twice as old as `KEPT_MS`. Younger ones stay in it. */
const FOLD_AT_BYTES = 512;
const KEPT_MS = 4000;
const MAX_ATTEMPTS = 8;

export const weightiestFirst = (a: Listed, b: Listed): number =>
  Number(b.cause === "address") - Number(a.cause === "address") || b.until - a.until;
export const isLifting = ({ until }: Listed): boolean => until === 0;

function applyTo(blocks: Map<string, Listed>, change: Listed): void {
  if (change.until > 0) blocks.set(nameOf(change), change);
  else blocks.delete(nameOf(change));
}

/** Reads and writes the list in the store. One `exchange` must end before the next begins. */
export class StoredList {
  /** As of the last exchange, by `nameOf`. Some may have ended. */
  blocks = new Map<string, Listed>();
  /** The store's clock less `performance.now()`. It errs low, by `#doubtMs` at most. */
  offsetMs = 0;
  #doubtMs = 0;
  /** The latest `askedAt` that it has read or written. */
  newestAt = 0;
  #seen: Log | undefined;
  #folding = false;
  readonly #list: KeyName;
  readonly #log: KeyName;

  /** `onChange` hears of each change that another instance has made. */
  constructor(
    private readonly fleet: FleetAccess,
    private readonly onChange: (change: Listed) => void,
  ) {
    this.#list = { counter: { id: "$blocks" }, key: fleet.name };
    this.#log = { counter: { id: "$blocks-log" }, key: fleet.name };
  }

  /** Catches up, and then adds the changes that `ownChanges` gives. Resolves to whether it did both. */
  async exchange(ownChanges: () => Listed[]): Promise<boolean> {
    for (let attempts = 0; attempts < MAX_ATTEMPTS; attempts++) {
      const record = await this.#catchUp();
      if (!record) return false;
      const { storeNow } = record;
      const log = this.#seen as Log;
      const changes = this.#fitting(
        ownChanges().sort((a, b) => Number(isLifting(b)) - Number(isLifting(a)) || weightiestFirst(a, b)),
      );
      if (changes.length === 0) {
        // About two instances of the fleet try it at once.
        const isDue =
          (record.value?.length ?? 0) > FOLD_AT_BYTES && log.changes[0].loggedAt < storeNow - 2 * KEPT_MS;
        if (isDue && Math.random() * this.fleet.size < 2) void this.#fold(storeNow - KEPT_MS);
        return true;
      }
      const next: Log = {
        id: log.id || Math.floor(Math.random() * 2 ** 32) + 1,
        version: log.version + changes.length,
        keptUntil: [...this.blocks.values(), ...changes].reduce(
          (last, one) => Math.max(last, one.until),
          log.keptUntil,
        ),
        changes: [...log.changes, ...changes.map((one) => ({ ...one, loggedAt: Math.floor(storeNow) }))],
      };
      const value = encodeLog(next);
      if (value.length > this.#maxBytes && log.changes.length > 0) await this.#fold(Infinity);
      else {
        const written = await this.fleet.records.put(
          this.#log,
          record,
          value,
          ttlOf(next.keptUntil, storeNow),
        );
        if (written === undefined) return false;
        if (!written) continue;
        for (const change of changes) applyTo(this.blocks, change);
        this.#see(next);
        return true;
      }
    }
    return false;
  }

  /** Gives the known change that was surely asked for after one of this instance's own, which must then not be written. */
  laterChanges(): (own: Listed) => Listed | undefined {
    const logged = byName(this.#seen?.changes ?? []);
    const storeNow = performance.now() + this.offsetMs + this.#doubtMs;
    return (own) => {
      const latest = logged.get(nameOf(own)) ?? this.blocks.get(nameOf(own));
      const askedAt = latest?.askedAt ?? 0;
      // A time that has yet to come is from before a step of the store's clock.
      return askedAt > own.askedAt + this.offsetMs + this.#doubtMs && askedAt <= storeNow
        ? latest
        : undefined;
    };
  }

  #see(log: Log): void {
    this.#seen = log;
    for (const change of log.changes) this.newestAt = Math.max(this.newestAt, change.askedAt);
  }

  get #maxBytes(): number {
    return Math.min(MAX_BYTES, this.fleet.records.maxBytes);
  }

  /** The first of them that one record can hold, with room for a log's own fields. */
  #fitting(sorted: Listed[]): Listed[] {
    let bytes = 100;
    return sorted.slice(0, MAX_BLOCKS).filter((one) => {
      bytes += encodeList([one]).length + 13;
      return bytes <= this.#maxBytes;
    });
  }

  #weightiest(blocks: Map<string, Listed>, storeNow: number): Listed[] {
    return this.#fitting([...blocks.values()].filter(({ until }) => until > storeNow).sort(weightiestFirst));
  }

  /** Resolves to the log's record, or to `undefined` if the store does not answer. */
  async #catchUp(): Promise<StoredRecord | undefined> {
    const { records } = this.fleet;
    const [seen, sentAt] = [this.#seen, performance.now()];
    const [record, earlyList] = await Promise.all([
      records.get(this.#log),
      seen ? undefined : records.get(this.#list),
    ]);
    if (!record) return undefined;
    const log = parseLog(record);
    const folded = log.version - log.changes.length;
    const { changes } = log;
    this.offsetMs = record.storeNow - performance.now();
    this.#doubtMs = performance.now() - sentAt + 1;
    if (
      seen &&
      (seen.id === log.id || seen.id === 0) &&
      folded <= seen.version &&
      seen.version <= log.version
    ) {
      for (const change of changes.slice(seen.version - folded)) {
        applyTo(this.blocks, change);
        this.onChange(change);
      }
    } else {
      // A list that was read beside the log may be from before a fold.
      const list = (folded === 0 && earlyList) || (await records.get(this.#list));
      if (!list) return undefined;
      const blocks = parseList(list);
      for (const change of changes) applyTo(blocks, change);
      this.#replace(blocks);
    }
    this.#see(log);
    if (this.blocks.size > 2 * MAX_BLOCKS)
      this.blocks = byName(this.#weightiest(this.blocks, record.storeNow));
    return record;
  }

  #replace(blocks: Map<string, Listed>): void {
    const earlier = this.blocks;
    this.blocks = blocks;
    for (const [name, block] of blocks) if (earlier.get(name)?.until !== block.until) this.onChange(block);
    // Only a list that is far from full shows that a block was lifted, and not pushed out.
    const twice = [...blocks.values(), ...blocks.values()];
    if (this.#fitting(twice).length < twice.length) return;
    for (const [name, block] of earlier) if (!blocks.has(name)) this.onChange({ ...block, until: 0 });
  }

  /** The list is read first. If it is unchanged when it is put back, no later log has been folded into it. */
  async #fold(keptFrom: number): Promise<void> {
    if (this.#folding) return;
    this.#folding = true;
    const { records } = this.fleet;
    const list = await records.get(this.#list);
    const record = list && (await records.get(this.#log));
    if (list && record) {
      const [blocks, log] = [parseList(list), parseLog(record)];
      for (const change of log.changes) applyTo(blocks, change);
      const value = encodeList(this.#weightiest(blocks, record.storeNow));
      if (log.id && (await records.put(this.#list, list, value, ttlOf(log.keptUntil, record.storeNow))))
        await updateRecord(records, this.#log, (latest) => {
          const { changes, ...rest } = parseLog(latest);
          const newer = rest.version - log.version;
          const kept = changes.filter(
            ({ loggedAt }, index) => loggedAt >= keptFrom || index >= changes.length - newer,
          );
          if (rest.id !== log.id) return undefined;
          const value = encodeLog({
            ...rest,
            changes: kept.length > 0 ? changes.slice(changes.indexOf(kept[0])) : [],
          });
          return { value, ttlMs: ttlOf(rest.keptUntil, latest.storeNow) };
        });
    }
    this.#folding = false;
  }
}

const ttlOf = (until: number, storeNow: number): number => Math.max(2 * KEPT_MS, Math.ceil(until - storeNow));
