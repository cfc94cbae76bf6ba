import type { Rate } from "../../algorithms/algorithm.js";
import { expiresAt, fits } from "../../algorithms/evaluate.js";
import { isCharge, isEdit, Kind, type Operation } from "../../algorithms/operation.js";
import { runOperation } from "../../algorithms/run-operation.js";
import type { StatePage } from "../../algorithms/state.js";
import {
  decodeState,
  encodeState,
  isReadable,
  type WriteId,
  writeIdsOf,
} from "../../algorithms/state-format.js";
import { newBytes } from "../../bytes.js";
import { type LimitDecision, PendingDenial } from "../../decision.js";
import { type Call, MAX_SNAPSHOT_BYTES, type Snapshot, unreadable } from "../contract/driver.js";
import type { StoredItem, StoreWrite } from "./contract.js";
import { KEEP_MS, leftMs, MAX_WRITE_IDS, type WriteIds } from "./write-ids.js";

/**
 * The server's time, which may be known only as a range. Expiry goes by the earliest time and charges are
 * stamped no earlier than they happen, so doubt can only lengthen a wait.
 */
export interface TimeRange {
  earliest(perMs: number): number;
  readonly latest: number;
  /** What to add to a wait, so that `earliest` has surely come that far when it is over. */
  marginMs(waitMs: number): number;
}

export const exactly = (now: number): TimeRange => ({ earliest: () => now, latest: now, marginMs: () => 0 });

/** A call, and the stored key of each of its operations. */
export interface KeyedCall {
  readonly call: Call;
  readonly keys: string[];
}

export type Items = readonly (StoredItem<unknown> | undefined)[];

/** One stored key, as the calls so far have left it. */
interface Draft {
  readonly item: StoredItem<unknown> | undefined;
  /** `undefined` until a call needs it, and while it holds an unknown format. */
  state: StatePage | undefined;
  /** The latest operation on it, and the earliest time for that. */
  operation: Operation | undefined;
  now: number;
  /** The ids of the writes before this one. */
  ids: readonly WriteId[];
  changed: boolean;
  edited: boolean;
  denied: boolean;
  value: Buffer;
  snapshot: Snapshot | undefined;
}

const NOTHING = newBytes(0);
const NO_IDS: readonly WriteId[] = [];

/** What a shard needs to leave ids in the values that it writes. */
export interface Marking {
  readonly ids: WriteIds;
  readonly maxValueBytes: number;
  readonly labelFor: ((operation: Operation, storedKey: string) => string | undefined) | undefined;
}

/** Where a write has left its id. */
export interface Mark {
  readonly id: WriteId;
  readonly key: string;
  readonly rate: Rate;
  /** The key's item as it was read. */
  readonly before: StoredItem<unknown> | undefined;
  /** When the id may be dropped while the write still has an effect, or `Infinity`. */
  readonly doubtfulFrom: number;
}

/** What some calls make of the values that were read. It counts only if its writes go through. */
export class Attempt {
  mark: Mark | undefined = undefined;
  readonly #drafts = new Map<string, Draft>();
  /** A call has no decisions if one of its keys is unreadable. */
  readonly #results: { keyed: KeyedCall; decisions: LimitDecision[] | undefined }[] = [];

  constructor(
    keys: readonly string[],
    items: Items,
    private readonly time: TimeRange,
  ) {
    for (const [index, key] of keys.entries()) {
      const item = items[index];
      const value = item?.value ?? NOTHING;
      this.#drafts.set(key, {
        item,
        state: undefined,
        operation: undefined,
        now: 0,
        ids: NO_IDS,
        changed: false,
        edited: false,
        denied: false,
        value,
        snapshot: undefined,
      });
    }
  }

  /** Runs the call, all or nothing. Returns false, having done nothing, if one of its keys was not read. */
  add(keyed: KeyedCall): boolean {
    const drafts = keyed.keys.map((key) => this.#drafts.get(key));
    if (!drafts.every((draft) => draft !== undefined)) return false;
    const { operations } = keyed.call;
    for (const [index, draft] of drafts.entries())
      if (!draft.state && (!draft.item || isReadable(draft.value, operations[index].rate))) {
        draft.state = decodeState(draft.value);
        draft.ids = writeIdsOf(draft.value);
      }
    const readable = operations.every(({ kind }, index) => kind === Kind.Reset || drafts[index].state);
    const commit =
      operations.length === 1 ||
      (readable && operations.every((one, index) => this.#fits(one, drafts[index])));
    const decisions = readable
      ? operations.map((one, index) => this.#run(one, drafts[index], commit))
      : undefined;
    this.#results.push({ keyed, decisions });
    return true;
  }

  /** How many calls it has run. */
  get callCount(): number {
    return this.#results.length;
  }

  /** Whether a write would show that every key was as it was taken to be. */
  get writesAll(): boolean {
    for (const { changed } of this.#drafts.values()) if (!changed) return false;
    return true;
  }

  /** With `marking`, the value that lives longest gets the write's id, and `mark` says which. */
  writes(marking?: Marking): StoreWrite<unknown>[] {
    const writes: StoreWrite<unknown>[] = [];
    let marked: { write: StoreWrite<unknown>; draft: Draft; effectMs: number } | undefined;
    for (const [key, draft] of this.#drafts) {
      const { state, operation, now, item } = draft;
      if (!draft.changed || !state || !operation) continue;
      const ttlMs = Math.max(1, expiresAt(state, 0, operation.rate) - now);
      const write = { key, version: item?.version, value: NOTHING, ttlMs };
      // What an edit has taken away would have counted for up to a period.
      const effectMs = Math.max(ttlMs, draft.edited ? operation.rate.perMs : 0);
      writes.push(write);
      if (!marking) draft.value = write.value = encodeState(state, now + ttlMs);
      else if (marked && effectMs <= marked.effectMs) this.#encode(write, draft, marking);
      else {
        if (marked) this.#encode(marked.write, marked.draft, marking);
        marked = { write, draft, effectMs };
      }
    }
    if (!marking || !marked) return writes;
    const { write, draft, effectMs } = marked;
    const keptMs = Math.min(effectMs, this.#isLoneUnit() ? KEEP_MS.loneUnit : KEEP_MS.most);
    const id = marking.ids.next(write.key, draft.ids, draft.now + keptMs);
    const doubtfulFrom = keptMs < effectMs ? draft.now + keptMs : Infinity;
    this.mark = {
      id,
      key: write.key,
      rate: (draft.operation as Operation).rate,
      before: draft.item,
      doubtfulFrom,
    };
    this.#encode(write, draft, marking, id);
    return writes;
  }

  #isLoneUnit(): boolean {
    const [{ kind, amount }] = this.#results[0].keyed.call.operations;
    return this.#results.length === 1 && kind === Kind.Charge && amount === 1;
  }

  /** The key is kept for as long as any of its ids. If there is no room for all, those go that would go first. */
  #encode(
    write: StoreWrite<unknown>,
    draft: Draft,
    { ids, maxValueBytes, labelFor }: Marking,
    own?: WriteId,
  ): void {
    const { now } = draft;
    const kept = draft.ids.length > 0 ? ids.toKeep(write.key, draft.ids, now) : [];
    if (own) kept.unshift(own);
    for (const id of kept) write.ttlMs = Math.max(write.ttlMs, leftMs(id, now));
    const label = labelFor?.(draft.operation as Operation, write.key);
    const encode = (most: number): Buffer =>
      encodeState(draft.state as StatePage, now + write.ttlMs, kept.slice(0, most), label);
    const value = encode(MAX_WRITE_IDS);
    const excess = Math.ceil((value.length - maxValueBytes) / 8);
    draft.value = write.value =
      excess > 0 ? encode(Math.max(0, Math.min(kept.length, MAX_WRITE_IDS) - excess)) : value;
  }

  /** Ends the calls. `sentAt` is when the read was sent. */
  conclude(sentAt: number): void {
    const marginMs = this.time.marginMs(0);
    for (const draft of this.#drafts.values()) {
      if (draft.denied && draft.value.length < MAX_SNAPSHOT_BYTES)
        draft.snapshot = { bytes: draft.value, storeNow: draft.now - marginMs, sentAt: sentAt - marginMs };
    }
    for (const { keyed, decisions } of this.#results) {
      const { call, keys } = keyed;
      if (!decisions) {
        call.reject(unreadable(call.operations[0].counter));
        continue;
      }
      call.resolve(
        decisions,
        this.time.latest,
        keys.map((key) => this.#drafts.get(key)?.snapshot),
      );
    }
  }

  #fits({ kind, rate, amount }: Operation, { state }: Draft): boolean {
    return !isCharge(kind) || fits(state as StatePage, 0, rate, this.time.earliest(rate.perMs), amount);
  }

  #run(operation: Operation, draft: Draft, commit: boolean): LimitDecision {
    const { time } = this;
    const { kind, rate, amount } = operation;
    const { algorithm } = rate;
    const now = time.earliest(rate.perMs);
    draft.state ??= decodeState(NOTHING);
    const stamp =
      kind === Kind.Block || kind === Kind.Pause
        ? time.latest
        : (algorithm.stampWithin?.(algorithm.restoredAt(draft.state, 0, rate), now, time.latest) ?? now);
    const decision = runOperation(draft.state, 0, operation, now, commit, stamp);
    const charged = isCharge(kind) && commit && decision.allowed;
    draft.operation = operation;
    draft.now = now;
    draft.changed ||= isEdit(kind)
      ? draft.item !== undefined || expiresAt(draft.state, 0, rate) > now
      : charged && amount > 0;
    draft.edited ||= isEdit(kind);
    draft.denied ||= kind === Kind.CachedPeek || (isCharge(kind) && !charged);
    if (decision.resetMs > 0) decision.resetMs += time.marginMs(decision.resetMs);
    if (!decision.allowed && !(decision instanceof PendingDenial))
      decision.retryAfterMs += time.marginMs(decision.retryAfterMs);
    return decision;
  }
}
