import { isEdit, isPeek } from "../algorithms/operation.js";
import type { LimitDecision } from "../decision.js";
import type { Failure, Shard } from "../stores/contract/driver.js";
import type { Connection } from "./connection/connection.js";
import type { OnOutcome } from "./connection/shard-call.js";
import { decideHere, decideTheRest, unavailable } from "./fallback/fallback.js";
import { openShare } from "./fallback/share.js";
import type { KeyRecord, SharedOperation } from "./key-record.js";
import type { KeyRecords } from "./key-records.js";
import type { StoreCall } from "./store-call.js";
import { type Ledger, momentOf } from "./write-back/ledger.js";
import type { WriteBack } from "./write-back/write-back.js";

type Operations = readonly SharedOperation[];

/** Answers the calls that the store cannot, and notes what is then owed to it. */
export class WithoutStore {
  constructor(
    private readonly keys: KeyRecords,
    private readonly connection: Connection,
    private readonly ledger: Ledger,
    private readonly writeBack: WriteBack,
  ) {}

  /** For operations that the store has not run. */
  decideAndOwe(shard: Shard, operations: Operations, records: KeyRecord[]): LimitDecision[] {
    const now = performance.now();
    const decisions = this.#decide(shard, operations, records, false, undefined, now);
    this.ledger.owe(operations, records, decisions, now);
    if (this.connection.takesCalls(shard)) void this.writeBack.drain();
    return decisions;
  }

  /** For operations that go to the store too. */
  decideOnShares(shard: Shard, operations: Operations, records: KeyRecord[]): LimitDecision[] {
    return this.#decide(shard, operations, records, true);
  }

  /** For a call that has failed or is late. A function that it returns must hear what became of the call. */
  answer(call: StoreCall, { scope, busyIndex }: Failure, mayHaveRun: boolean): OnOutcome | undefined {
    const { operations, onShares, noted, finish } = call;
    const records = call.records.map((record) => this.keys.current(record));
    const shard = this.connection.shardOf(operations[0]);
    if (scope === "busy" && !isEdit(operations[0].kind))
      return this.#refuseAsBusy(call, records, shard, busyIndex);
    if (!noted && scope !== "key" && (!mayHaveRun || operations.every(({ kind }) => isPeek(kind))))
      return void call.resolve(finish(this.decideAndOwe(shard, operations, records)));
    const decisions = this.#decide(shard, operations, records, false, onShares);
    const moment = momentOf(this.connection.clockOffsetMs(shard));
    const onOutcome = this.ledger.oweInDoubt(operations, records, noted, moment, decisions);
    call.resolve(finish(decisions));
    return onOutcome;
  }

  /** No share decides while the store answers. A charge that goes through after all is given back. */
  #refuseAsBusy(
    { operations, noted, finish, resolve }: StoreCall,
    records: KeyRecord[],
    shard: Shard,
    busyIndex?: number,
  ): OnOutcome {
    if (noted) for (const record of records) this.ledger.note(record, { type: "answered", edits: [] });
    const busy = operations[busyIndex ?? 0];
    busy.counter.listener?.onBusy(busy);
    resolve(finish(operations.map(({ rate }) => unavailable(rate))));
    return this.ledger.undoIfRun(operations, records, momentOf(this.connection.clockOffsetMs(shard)));
  }

  /** `onShares` are the decisions of an earlier call with `sharesOnly`. */
  #decide(
    shard: Shard,
    operations: Operations,
    records: KeyRecord[],
    sharesOnly: boolean,
    onShares?: LimitDecision[],
    now = performance.now(),
  ): LimitDecision[] {
    for (let index = 0; index < records.length; index++) {
      const record = records[index];
      // A reset made meanwhile must not be undone by the deny cache.
      if (isEdit(operations[index].kind)) record.cached = undefined;
      if (record.local) continue;
      record.local = openShare(operations[index], record, this.connection.clockOffsetMs(shard));
      this.keys.recount(record);
    }
    const when = { now, troubleMs: now - (this.connection.breaker.troubleSince(shard) ?? now) };
    return onShares
      ? decideTheRest(operations, records, onShares, when)
      : decideHere(operations, records, when, sharesOnly);
  }
}
