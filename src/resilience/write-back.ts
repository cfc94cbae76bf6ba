import { isCharge, isEdit, Kind, type Operation, tellSpent, withKind } from "../algorithms/operation.js";
import type { LimitDecision } from "../decision.js";
import { inBackground, ON_WORKERS } from "../platform.js";
import type { Shard } from "../stores/driver.js";
import { after } from "../timers.js";
import type { Connection } from "./connection.js";
import type { Journal, JournalCounter } from "./journal.js";
import { Caller, type Fate } from "./shard-call.js";

/** Operations are sent in chunks, one at a time, so that checks never queue behind many of them. */
const CHUNK = { least: 64, most: 2048 };
/** A chunk grows while it takes no longer than twice the quickest one, plus this. */
const SPARE_MS = 5;
/** Workers ends a request 30 s after its response. A drain that was cut off there would hold up all later ones. */
const MAX_DRAIN_MS = ON_WORKERS ? 8000 : Infinity;

const allAllowed = (decisions: LimitDecision[]): boolean => decisions.every(({ allowed }) => allowed);

/** Brings the store up to date with what was decided or asked for without it. */
export class WriteBack<C extends JournalCounter> {
  #draining: Promise<void> | undefined;

  /** `observe` gets the store's answer to each operation that is written back. */
  constructor(
    private readonly journal: Journal<C>,
    private readonly connection: Connection,
    private readonly observe: (operations: Operation<C>[], decisions: LimitDecision[]) => void,
  ) {}

  /** Records operations that were never sent, given their local decisions. */
  owe(operations: readonly Operation<C>[], decisions: LimitDecision[]): void {
    const allowed = decisions.length === 1 ? decisions[0].allowed : allAllowed(decisions);
    for (const operation of operations)
      if (isEdit(operation.kind) || (allowed && isCharge(operation.kind))) this.journal.add(operation);
  }

  /** Records operations whose call got no answer. The function that it returns puts that right by the call's fate. */
  oweInDoubt(operations: readonly Operation<C>[], allowedHere: boolean): ((fate: Fate) => void) | undefined {
    const charging = isCharge(operations[0].kind);
    if (!charging && !operations.some(({ kind }) => isEdit(kind))) return undefined;
    const owed = charging ? (allowedHere ? operations : []) : operations.filter(({ kind }) => isEdit(kind));
    const corrections = owed.map((operation) => this.journal.addInDoubt(operation));
    return (fate) => {
      const ran = typeof fate === "object" && (!charging || allAllowed(fate.decisions));
      // One unwritable key refuses a whole list. The others are written back one by one.
      const hopeless = fate === "unwritable" && (!charging || operations.length === 1);
      for (const correct of corrections) correct(fate === "unknown" ? undefined : ran || hopeless);
      if (ran && (allowedHere || !charging)) tellSpent(operations, fate.decisions);
      // The store has charged a request that was denied here.
      if (ran && charging && !allowedHere)
        for (const operation of operations) this.journal.add(refundOf(operation, fate.storeNow));
      void this.drain();
    };
  }

  /** Ends what `Journal.noteSent` began. */
  noteEnded(operations: readonly Operation<C>[], answered: boolean): void {
    for (const operation of operations) this.journal.noteEnded(operation, answered);
    if (answered && !this.journal.empty) void this.drain();
  }

  /** Sends what is owed for one key. Calls that follow on its shard find it in the store. */
  flush(key: Operation<C>): Promise<void>[] {
    const shard = this.connection.shardOf(key);
    return this.#takesCalls(shard) ? this.journal.take(key).map((owed) => this.#send(shard, [owed])) : [];
  }

  /** Resolves when nothing is left that could be sent, or on Workers when the rest is left to a later request. */
  drain(): Promise<void> {
    this.#draining ??= inBackground(this.#drain());
    return this.#draining;
  }

  #takesCalls(shard: Shard): boolean {
    return this.connection.breaker.stateOf(shard) !== "open";
  }

  #send(shard: Shard, operations: Operation<C>[]): Promise<void> {
    return new Promise((resolve) => {
      const answered: Caller["answered"] = (decisions) => {
        this.noteEnded(operations, true);
        this.observe(operations, decisions);
        tellSpent(operations, decisions);
        resolve();
      };
      const unanswered: Caller["unanswered"] = () => {
        const onFate = this.oweInDoubt(operations, true);
        this.noteEnded(operations, false);
        resolve();
        return onFate;
      };
      this.connection.send(shard, operations, new Caller(answered, unanswered));
    });
  }

  async #drain(): Promise<void> {
    // The caller may be telling a batch of fates. One pass then serves them all.
    await undefined;
    let size = CHUNK.least;
    let quickestMs = Infinity;
    const until = performance.now() + MAX_DRAIN_MS;
    for (let keys = this.journal.keys(); this.connection.shards.some((shard) => this.#takesCalls(shard)); ) {
      const startedAt = performance.now();
      if (startedAt > until) {
        after(0, () => this.drain());
        break;
      }
      let chunk = this.#sendChunk(keys, size);
      // More may have come to be owed during the pass.
      if (chunk.length === 0) {
        keys = this.journal.keys();
        chunk = this.#sendChunk(keys, size);
      }
      if (chunk.length === 0) break;
      await Promise.all(chunk);
      const tookMs = performance.now() - startedAt;
      quickestMs = Math.min(quickestMs, tookMs);
      const next = tookMs <= 2 * quickestMs + SPARE_MS ? 2 * size : size / 2;
      size = Math.max(CHUNK.least, Math.min(CHUNK.most, next));
    }
    this.#draining = undefined;
  }

  #sendChunk(keys: Iterator<Operation<C>>, size: number): Promise<void>[] {
    const chunk: Promise<void>[] = [];
    while (chunk.length < size) {
      const { done, value } = keys.next();
      if (done) break;
      for (const sent of this.flush(value)) chunk.push(sent);
    }
    return chunk;
  }
}

/** A plain charge has no receipt, so it gets one of generation 0, which fits any state. */
function refundOf<C extends JournalCounter>(charge: Operation<C>, storeNow: number): Operation<C> {
  const { amount, receipt = { generation: 0, at: storeNow, cost: amount, pending: false } } = charge;
  return withKind(charge, Kind.Refund, amount, receipt);
}
