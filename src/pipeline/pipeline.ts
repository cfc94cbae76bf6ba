import { isConcurrency } from "../algorithms/algorithm.js";
import { changesBlock, isCharge, isEdit, Kind, tellSpent, withKind } from "../algorithms/operation.js";
import { receiptByTime } from "../algorithms/receipt.js";
import { isAllowed, type LimitDecision, tighter } from "../decision.js";
import { andThen, type MaybeAsync } from "../maybe-async.js";
import type { Driver, Failure, Shard } from "../stores/contract/driver.js";
import type { Finish } from "../stores/contract/store.js";
import { CachedState } from "./cached-state.js";
import type { Connection } from "./connection/connection.js";
import type { OnOutcome, Snapshots } from "./connection/shard-call.js";
import { cachedDenials } from "./deny-cache.js";
import { changeBlockHere } from "./fallback/fallback.js";
import { shrinkShare } from "./fallback/share.js";
import type { KeyRecord, SharedOperation } from "./key-record.js";
import type { KeyRecords } from "./key-records.js";
import { LastKnown } from "./last-known.js";
import { applyAcrossGroups, groupsOf } from "./multi-shard.js";
import { Prefetch } from "./prefetch/prefetch.js";
import { type CallOwner, StoreCall } from "./store-call.js";
import { WithoutStore } from "./without-store.js";
import { Edit, type Moment } from "./write-back/journal.js";
import { Ledger, momentOf, mustWait, owesBlockChange } from "./write-back/ledger.js";
import { onStoreClock, WriteBack } from "./write-back/write-back.js";

type Operations = readonly SharedOperation[];

const asIs: Finish<LimitDecision[]> = (decisions) => decisions;
const isOverLimit = ({ reason, degraded }: LimitDecision): boolean => reason === "limit" && !degraded;

/** Just after an outage a caller sees the tighter of the two figures. The receipt is the store's. */
const withinShare = (decision: LimitDecision, onShare: LimitDecision): LimitDecision =>
  decision.allowed ? tighter(decision, onShare).issuing(decision.receipt) : decision;

/** A reset that comes late needs to know what was spent before it, unless a log shows that. */
function withKnown(reset: SharedOperation, { known }: KeyRecord): SharedOperation {
  const cost = known && !reset.rate.algorithm.maxEntries ? known.spentAt(performance.now()) : 0;
  return cost > 0 ? withKind(reset, Kind.Reset, 0, receiptByTime(0, cost)) : reset;
}

/** The steps between a limiter and one connection to its store, in their order. */
export class Pipeline implements CallOwner {
  readonly writeBack: WriteBack;
  readonly prefetch: Prefetch;
  /** Lists that take several calls and are under way. Each needs the connection until its last call. */
  readonly longCalls = new Set<Promise<unknown>>();
  readonly ledger: Ledger;
  readonly #withoutStore: WithoutStore;

  constructor(
    private readonly driver: Driver,
    private readonly keys: KeyRecords,
    readonly connection: Connection,
  ) {
    this.ledger = new Ledger(keys, () => void this.writeBack.drain());
    this.writeBack = new WriteBack(keys.owing, this.ledger, connection, (edit, record, decision) =>
      this.#learn(edit as SharedOperation & Edit, keys.current(record), decision, true),
    );
    this.#withoutStore = new WithoutStore(keys, connection, this.ledger, this.writeBack);
    this.prefetch = new Prefetch({
      fetch: (charge, record, answered) => this.#fetchBudget(charge, record, answered),
      giveBack: (refund, answered) =>
        void this.#applyGroup([refund], [keys.in(refund.counter.records, refund.key)], answered, 0),
      recount: (record) => keys.recount(record),
    });
  }

  apply<T>(given: Operations, finish = asIs as Finish<T>): MaybeAsync<T> {
    const records = this.keys.of(given);
    const { kind, counter } = given[0];
    const operations =
      kind === Kind.Reset ? given.map((one, index) => withKnown(one, records[index])) : given;
    if (changesBlock(kind))
      for (const [index, one] of operations.entries()) changeBlockHere(one, records[index]);

    // 1. Budgets answer for busy keys that are far from their limits.
    const onBudgets = counter.prefetch && this.prefetch.answer(operations, records);
    if (onBudgets) return finish(onBudgets);
    const { waitedMs } = counter.fleet;
    if (!this.prefetch.beforeStore(operations, records))
      return this.#applyInGroups(operations, records, finish, waitedMs);

    // What this instance holds must not deny its own checks. After a denial it goes back, and they are sent once more.
    const startedAt = performance.now() - waitedMs;
    return this.#asLongCall(
      andThen(this.#applyInGroups(operations, records, asIs, waitedMs), (decisions) => {
        if (!decisions.some(isOverLimit)) return finish(decisions);
        for (const { budgets } of records) if (budgets) this.prefetch.release(budgets);
        for (const record of records) record.cached = undefined;
        return this.#applyInGroups(
          operations,
          this.keys.of(operations),
          finish,
          performance.now() - startedAt,
        );
      }),
    );
  }

  #asLongCall<T>(work: MaybeAsync<T>): MaybeAsync<T> {
    if (!(work instanceof Promise)) return work;
    this.longCalls.add(work);
    return work.finally(() => this.longCalls.delete(work));
  }

  #applyInGroups<T>(
    operations: Operations,
    records: KeyRecord[],
    finish: Finish<T>,
    waitedMs: number,
  ): MaybeAsync<T> {
    const groups =
      operations.length > 1 && this.driver.groupOf ? groupsOf(this.driver, operations) : undefined;
    if (groups === undefined || groups.length === 1)
      return this.#applyGroup(operations, records, finish, waitedMs);
    // The groups share one timeout. Once it has run out, the rest are decided here.
    const startedAt = performance.now() - waitedMs;
    const work = applyAcrossGroups(
      operations,
      groups,
      (group) => this.#applyGroup(group, this.keys.of(group), asIs, performance.now() - startedAt),
      (group) => cachedDenials(group, this.keys.of(group)) !== undefined,
    );
    return this.#asLongCall(work.then(finish));
  }

  /** For operations that the store can apply atomically. */
  #applyGroup<T>(
    operations: Operations,
    records: KeyRecord[],
    finish: Finish<T>,
    waitedMs: number,
    verified = false,
  ): MaybeAsync<T> {
    const { connection } = this;
    const { kind } = operations[0];

    // 2. The deny cache answers what the store would surely deny.
    const denials = cachedDenials(operations, records);
    if (denials) return finish(denials);

    // 3. Nothing waits for a store whose circuit breaker is open, for a call in doubt, or for an edit's write-back.
    const shard = connection.shardOf(operations[0]);
    const state = connection.breaker.stateOf(shard);
    const owing = this.keys.owing.size > 0;
    if (
      state === "open" ||
      (owing &&
        operations.some((one, index) => mustWait(one, records[index], connection.knowsTime(shard)))) ||
      (waitedMs > 0 && connection.hasWaitedOut(shard, waitedMs))
    )
      return finish(this.#withoutStore.decideAndOwe(shard, operations, records));

    // 4. A store that may have come back empty gets its keys back before it decides on any.
    if (!connection.busy) connection.continuity.noteDrops(shard);
    const verifying = !verified && connection.continuity.verify(shard);
    if (verifying) return this.#applyAfter(verifying, operations, finish, waitedMs);

    // 5. What is owed for these keys goes to the store ahead of them.
    if (owing) for (const record of records) this.writeBack.flush(record);

    // 6. Just after an outage, a charge must also fit this instance's share.
    const onShares =
      state === "recovering" ? this.#withoutStore.decideOnShares(shard, operations, records) : undefined;
    if (onShares && isCharge(kind) && !onShares.every(isAllowed)) return finish(onShares);

    // 7. The store decides. If it fails or is late, the fallback does, and that is written back.
    return new Promise((resolve) => {
      const call = new StoreCall(this, operations, records, finish, resolve as StoreCall["resolve"]);
      call.onShares = onShares;
      if (onShares || changesBlock(kind)) this.#noteSent(shard, call);
      const sent = isEdit(kind)
        ? operations.map((one) => onStoreClock(one, connection.clockOffsetMs(shard)))
        : operations;
      connection.send(shard, sent, call, waitedMs);
    });
  }

  #applyAfter<T>(
    verifying: Promise<void>,
    operations: Operations,
    finish: Finish<T>,
    waitedMs: number,
  ): MaybeAsync<T> {
    const startedAt = performance.now() - waitedMs;
    const apply = (): MaybeAsync<T> =>
      this.#applyGroup(operations, this.keys.of(operations), finish, performance.now() - startedAt, true);
    return this.#asLongCall(verifying.then(apply));
  }

  #momentOn(shard: Shard): Moment {
    return momentOf(this.connection.clockOffsetMs(shard));
  }

  /** The journal keeps a key's blocks in order. It also keeps the key's share, which a call that times out needs. */
  #noteSent(shard: Shard, call: StoreCall): void {
    const moment = this.#momentOn(shard);
    call.noted = call.operations.map((operation, index) => {
      const { kind, amount, receipt } = operation;
      const edits = changesBlock(kind) ? [new Edit(operation, kind, amount, receipt, moment)] : [];
      this.ledger.note(call.records[index], { type: "sent", edits });
      return edits;
    });
  }

  onAnswer(call: StoreCall, decisions: LimitDecision[], snapshots: Snapshots): void {
    const { operations, records, onShares, noted } = call;
    const charged = decisions.length === 1 ? decisions[0].allowed : decisions.every(isAllowed);
    tellSpent(operations, decisions);
    for (let index = 0; index < operations.length; index++) {
      if (noted)
        this.ledger.note(records[index], {
          type: "answered",
          edits: noted[index],
          ranAt: this.connection.lastReply.storeNow,
        });
      const record = this.keys.current(records[index]);
      this.#learn(operations[index], record, decisions[index], charged, snapshots?.[index]);
      if (record.budgets) this.prefetch.afterStore(operations[index], record.budgets, decisions[index]);
    }
    const seen =
      onShares && !isEdit(operations[0].kind)
        ? decisions.map((one, index) => withinShare(one, onShares[index]))
        : decisions;
    call.resolve(call.finish(seen));
  }

  onNoAnswer(call: StoreCall, failure: Failure, mayHaveRun: boolean): OnOutcome | undefined {
    if (failure.scope !== "grouping") return this.#withoutStore.answer(call, failure, mayHaveRun);
    const records = call.records.map((record) => this.keys.current(record));
    for (const [index, edits] of call.noted?.entries() ?? [])
      this.ledger.note(records[index], { type: "answered", edits });
    return void call.resolve(this.#applyInGroups(call.operations, records, call.finish, 0));
  }

  /** Notes the answer that the store has just given. `charged` says that the operation's list was allowed. */
  #learn(
    operation: SharedOperation,
    record: KeyRecord,
    decision: LimitDecision,
    charged: boolean,
    snapshot?: NonNullable<Snapshots>[number],
  ): void {
    const { shard, at: now } = this.connection.lastReply;
    const { cached, known, local, journal } = record;
    // An answer from before the key's last block or reset would bring back what that has changed.
    // One from a store that may be empty would replace what is to be put back.
    if ((journal && owesBlockChange(record)) || this.connection.continuity.isSuspect(shard as Shard)) {
      record.cached = undefined;
      return;
    }
    // A slot is often freed elsewhere within the second.
    if (cached?.snapshot !== snapshot)
      record.cached = snapshot && !isConcurrency(operation.rate) ? new CachedState(snapshot, now) : undefined;
    if (known && known.blockedUntil > now && decision.reason !== "blocked" && !changesBlock(operation.kind))
      operation.counter.fleet.noteUnblocked(operation);
    record.known ??= new LastKnown();
    record.known.note(operation, decision, charged, now);
    // Once the store has all that was decided here, the next outage takes a new share of what is left then.
    if (local && !record.owes && this.connection.breaker.stateOf(shard as Shard) === "closed")
      record.dropLocal();
    else if (local) shrinkShare(operation, local, decision);
    if (!known || local || record.lastWrite || cached !== record.cached) this.keys.recount(record);
  }

  /** A budget is never decided locally. One that comes too late is given back, as a denied request's charge would be. */
  #fetchBudget(
    charge: SharedOperation,
    record: KeyRecord,
    answered: (decision?: LimitDecision) => void,
  ): void {
    const { connection } = this;
    const shard = connection.shardOf(charge);
    if (connection.breaker.stateOf(shard) !== "closed" || record.owes) {
      answered();
      return;
    }
    connection.send(shard, Array.of(charge), {
      tracksOutcome: true,
      answered: ([decision]) => {
        this.#learn(charge, record, decision, decision.allowed);
        answered(decision);
      },
      unanswered: () => {
        answered();
        return this.ledger.oweInDoubt([charge], [record], undefined, this.#momentOn(shard));
      },
    });
  }
}
