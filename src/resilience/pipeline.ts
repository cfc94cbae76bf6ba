import type { Rate } from "../algorithms/algorithm.js";
import { isCharge, isEdit, Kind, type Operation, tellSpent } from "../algorithms/operation.js";
import { type LimitDecision, tighter } from "../decision.js";
import type { EventListener } from "../events.js";
import { Attachments } from "../stores/attachments.js";
import type { Driver, Shard } from "../stores/driver.js";
import { type CounterOptions, closedError, type Store, type StoreUser, type Then } from "../stores/store.js";
import type { Connection } from "./connection.js";
import { type CachedCounter, DenyCache } from "./deny-cache.js";
import { Evictions } from "./evictions.js";
import { drainRateOf, Fallback, type FallbackCounter } from "./fallback.js";
import { Fleet } from "./fleet.js";
import { type Debts, Journal } from "./journal.js";
import { applyAcrossGroups, groupsOf } from "./multi-shard.js";
import { type BudgetSource, type Demands, Prefetch } from "./prefetch.js";
import { type Session, Sessions } from "./sessions.js";
import { Caller, type Snapshots } from "./shard-call.js";

interface SharedCounter extends CachedCounter, FallbackCounter {
  readonly debts: Debts<this>;
  readonly demands: Demands<this>;
  readonly prefetch: boolean;
}

type Operations = readonly Operation<SharedCounter>[];

type SharedSession = Session<SharedCounter>;

const asIs: Then<LimitDecision[]> = (decisions) => decisions;
const isAllowed = ({ allowed }: LimitDecision): boolean => allowed;
const isOverLimit = ({ reason, degraded }: LimitDecision): boolean => reason === "limit" && !degraded;
const degrades = ({ counter }: Operation<SharedCounter>): boolean => counter.local.onStoreError === "degrade";

/** The caller never sees a decision of the store's that a share's replaces, so its `onSpent` is called here. */
function withinShares(
  operations: Operations,
  decisions: LimitDecision[],
  onShares: LimitDecision[],
): LimitDecision[] {
  return decisions.map((one, index) => {
    const kept = one.allowed ? tighter(one, onShares[index]) : one;
    if (kept !== one && decisions.every(isAllowed)) tellSpent([operations[index]], [one]);
    return kept;
  });
}

/** Makes a store of a driver: runs operations on it, decides locally if it fails, and writes back afterwards. */
export class ResilientStore implements Store<SharedCounter> {
  readonly shared = true;
  readonly address: string | undefined;
  readonly #users = new Attachments(() => this.#disconnect());
  readonly #report: EventListener = (event) => this.#users.report(event);
  readonly #denyCache = new DenyCache();
  readonly #journal = new Journal<SharedCounter>(drainRateOf, this.#report);
  readonly #fallback = new Fallback(
    () => !this.#journal.empty || this.#sessions.current?.connection.breaker.calm === false,
  );
  readonly #prefetch = new Prefetch<SharedCounter>({
    fetch: (charge, answered) => this.#fetchBudget(charge, answered),
    giveBack: (refund, answered) => this.#giveBack(refund, answered),
    fleetSizeOf: ({ local }) => local.instances ?? local.fleet.size,
  });
  /** By the limiter's name, with which each counter's id starts. */
  readonly #fleets = new Map<string, Fleet>();
  readonly #evictions: Evictions;
  readonly #multiCall = new Set<Promise<unknown>>();
  readonly #sessions: Sessions<SharedCounter>;
  #closed = false;

  constructor(private readonly driver: Driver) {
    this.address = driver.address;
    this.#evictions = new Evictions(driver.label, this.#report);
    this.#sessions = new Sessions({
      driver,
      users: this.#users,
      journal: this.#journal,
      fleets: this.#fleets,
      multiCall: this.#multiCall,
      observe: (connection, operations, decisions) =>
        this.#observe(connection, connection.shardOf(operations[0]), operations, decisions),
      forget: () => {
        for (const part of [this.#denyCache, this.#fallback, this.#journal]) part.clear();
      },
    });
  }

  get down(): boolean {
    return this.#sessions.current?.connection.breaker.down === true;
  }

  get owed(): boolean {
    return (
      this.#sessions.current?.connection.busy === true ||
      this.#sessions.owesWriteBack ||
      this.#prefetch.holding
    );
  }

  get evictions(): number {
    return this.#evictions.total;
  }

  open(id: string, rate: Rate, options: CounterOptions): SharedCounter {
    this.driver.assertFits?.(rate);
    const local = this.#fallback.open(id, rate, options, this.fleetOf(id.split(":")[0]));
    return {
      id,
      cached: this.#denyCache.open(id),
      local,
      debts: this.#journal.open(id),
      demands: this.#prefetch.open(id),
      prefetch: options.prefetch === true,
    };
  }

  fleetOf(name: string): Fleet {
    const fleet =
      this.#fleets.get(name) ??
      new Fleet(name, this.driver, {
        connection: () => this.#sessions.current?.connection,
        onHeartbeat: (connection) => this.#evictions.ask(connection),
        onLifted: (counterId, key) => this.#fallback.liftBlock(counterId, key),
      });
    this.#fleets.set(name, fleet);
    return fleet;
  }

  apply<T>(operations: Operations, then: Then<T | Promise<T>>): T | Promise<T> {
    const session = this.#sessions.current;
    if (session === undefined) throw closedError("store");
    const { fleet } = operations[0].counter.local;
    fleet.noteTraffic(session.connection);
    if (operations[0].kind >= Kind.Block)
      for (const operation of operations) fleet.blocks.noteEdit(operation);
    const onBudgets = operations[0].counter.prefetch && this.#prefetch.answer(operations);
    if (onBudgets) return then(onBudgets);
    if (this.#prefetch.active && this.#prefetch.beforeStore(operations))
      return this.#applyBesideBudgets(session, operations, then);
    return this.#applyInGroups(session, operations, then, 0);
  }

  /** What this instance holds must not deny its own checks. After a denial it goes back, and they are sent once more. */
  #applyBesideBudgets<T>(
    session: SharedSession,
    operations: Operations,
    then: Then<T | Promise<T>>,
  ): T | Promise<T> {
    const startedAt = performance.now();
    const onAnswer: Then<T | Promise<T>> = (decisions) => {
      if (!decisions.some(isOverLimit) || this.#sessions.current !== session) return then(decisions);
      this.#prefetch.release(operations);
      this.#denyCache.update(operations);
      return this.#applyInGroups(session, operations, then, performance.now() - startedAt);
    };
    return this.#applyInGroups(session, operations, onAnswer, 0);
  }

  /** A budget is never decided locally. One that comes too late is given back, as a denied request's charge would be. */
  #fetchBudget(
    charge: Operation<SharedCounter>,
    answered: Parameters<BudgetSource<SharedCounter>["fetch"]>[1],
  ): void {
    const { connection, writeBack } = this.#sessions.current as SharedSession;
    const shard = connection.shardOf(charge);
    if (
      connection.breaker.stateOf(shard) !== "closed" ||
      (!this.#journal.empty && this.#journal.owes(charge))
    ) {
      answered();
      return;
    }
    const operations = Array.of(charge);
    const onAnswer: Caller["answered"] = (decisions) => {
      this.#observe(connection, shard, operations, decisions);
      answered(decisions[0]);
    };
    const onFailure: Caller["unanswered"] = () => {
      answered();
      return writeBack.oweInDoubt(operations, false);
    };
    connection.send(shard, operations, new Caller(onAnswer, onFailure));
  }

  #giveBack(refund: Operation<SharedCounter>, answered: () => void): void {
    const session = this.#sessions.connected;
    if (session) void this.#applyGroup(session, Array.of(refund), answered, 0);
    else answered();
  }

  #applyInGroups<T>(
    session: SharedSession,
    operations: Operations,
    then: Then<T | Promise<T>>,
    waitedMs: number,
  ): T | Promise<T> {
    const groups =
      operations.length > 1 && this.driver.groupOf ? groupsOf(this.driver, operations) : undefined;
    if (groups === undefined || groups.length === 1)
      return this.#applyGroup(session, operations, then, waitedMs);
    // The groups share one timeout. Once it has run out, the rest are decided here.
    const startedAt = performance.now() - waitedMs;
    const applyGroup = (group: Operations) =>
      this.#applyGroup(session, group, asIs, performance.now() - startedAt);
    const work = applyAcrossGroups(
      operations,
      groups,
      applyGroup,
      (group) => this.#denyCache.answer(group) !== undefined,
    );
    this.#multiCall.add(work);
    return work.finally(() => this.#multiCall.delete(work)).then(then);
  }

  /** The pipeline, for operations that the store can apply atomically. */
  #applyGroup<T>(
    session: SharedSession,
    operations: Operations,
    then: Then<T | Promise<T>>,
    waitedMs: number,
  ): T | Promise<T> {
    const { connection, writeBack } = session;

    // 1. The deny cache answers what the store would surely deny.
    const denials = this.#denyCache.answer(operations);
    if (denials) return then(denials);

    // 2. Nothing waits for a store whose circuit breaker is open, for a call in doubt, or for an edit's write-back.
    const shard = connection.shardOf(operations[0]);
    const state = connection.breaker.stateOf(shard);
    const owing = !this.#journal.empty;
    const heldBack = owing && operations.some((one) => this.#journal.holdsBack(one));
    if (state === "open" || heldBack || (waitedMs > 0 && connection.hasWaitedOut(shard, waitedMs))) {
      const decisions = this.#decideLocally(operations);
      writeBack.owe(operations, decisions);
      if (state !== "open") void writeBack.drain();
      return then(decisions);
    }

    // 3. What is owed for these keys goes to the store ahead of them.
    if (owing) for (const operation of operations) writeBack.flush(operation);

    // 4. Just after an outage, a charge must also fit this instance's share. A block or a reset holds here at once.
    const here = state === "recovering" || operations[0].kind >= Kind.Block;
    const onShares = here ? this.#fallback.decide(operations, true) : undefined;
    if (onShares && isCharge(operations[0].kind) && !onShares.every(isAllowed)) return then(onShares);

    // 5. The store decides. If it fails or is late, the fallback does, and that is written back.
    return this.#askStore(session, shard, operations, onShares, then, waitedMs);
  }

  /** `onShares` are the fallback's decisions, if it has already counted the operations. */
  #askStore<T>(
    session: SharedSession,
    shard: Shard,
    operations: Operations,
    onShares: LimitDecision[] | undefined,
    then: Then<T | Promise<T>>,
    waitedMs: number,
  ): Promise<T> {
    const { connection, writeBack } = session;
    // The journal keeps a key's edits in order, and its share must last while a call may yet fall back on it.
    if (onShares) for (const operation of operations) this.#journal.noteSent(operation);

    return new Promise((resolve, reject) => {
      const conclude = (decisions: LimitDecision[]): void => {
        try {
          resolve(then(decisions));
        } catch (error) {
          reject(error);
        }
      };
      const answered: Caller["answered"] = (decisions, snapshots) => {
        if (onShares) writeBack.noteEnded(operations, true);
        this.#observe(connection, shard, operations, decisions, snapshots);
        if (this.#prefetch.active) this.#prefetch.afterStore(operations, decisions);
        conclude(
          onShares && !isEdit(operations[0].kind) ? withinShares(operations, decisions, onShares) : decisions,
        );
      };
      const unanswered: Caller["unanswered"] = ({ scope }) => {
        if (scope === "grouping") {
          if (onShares) writeBack.noteEnded(operations, false);
          return void resolve(this.#applyInGroups(session, operations, then, 0));
        }
        const decisions = this.#decideLocally(operations, onShares);
        const onFate = writeBack.oweInDoubt(operations, decisions.every(isAllowed));
        if (onShares) writeBack.noteEnded(operations, false);
        queueMicrotask(() => conclude(decisions));
        return onFate;
      };
      connection.send(shard, operations, new Caller(answered, unanswered), waitedMs);
    });
  }

  #decideLocally(operations: Operations, onShares?: LimitDecision[]): LimitDecision[] {
    this.#denyCache.forgetEdited(operations);
    const decided = onShares && (isEdit(operations[0].kind) || operations.every(degrades));
    return decided ? onShares : this.#fallback.decide(operations);
  }

  /** Learns from the answer that the store has just given. */
  #observe(
    connection: Connection,
    shard: Shard,
    operations: Operations,
    decisions: LimitDecision[],
    snapshots?: Snapshots,
  ): void {
    const owing = !this.#journal.empty && operations.some((one) => this.#journal.owes(one));
    // An answer from before the key's last edit would bring back what that has changed.
    if (owing && operations.some((one) => this.#journal.owesEdit(one)))
      return void this.#denyCache.update(operations);
    const now = connection.lastReply.at;
    const upToDate = !owing && connection.breaker.stateOf(shard) === "closed";
    this.#denyCache.update(operations, snapshots);
    this.#fallback.observe(operations, decisions, now, upToDate);
    const { blocks } = operations[0].counter.local.fleet;
    if (blocks.empty || !upToDate) return;
    for (let index = 0; index < operations.length; index++)
      if (decisions[index].reason !== "blocked") blocks.noteUnblocked(operations[index], now);
  }

  attach(user: StoreUser): () => Promise<void> {
    if (this.#closed) throw closedError("store");
    this.#sessions.open();
    return this.#users.add(user);
  }

  flush(): Promise<void> {
    return this.#sessions.flush();
  }

  async close(): Promise<void> {
    this.#closed = true;
    await this.#disconnect();
  }

  #disconnect(): Promise<void> {
    this.#prefetch.clear();
    return this.#sessions.end();
  }
}
