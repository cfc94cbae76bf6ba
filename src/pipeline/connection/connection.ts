import type { Operation } from "../../algorithms/operation.js";
import type { LimitDecision } from "../../decision.js";
import type { Attachments } from "../../stores/contract/attachments.js";
import {
  type Driver,
  type Failure,
  type KeyName,
  NOT_BUSY,
  type Shard,
} from "../../stores/contract/driver.js";
import { after } from "../../timers.js";
import { CircuitBreaker } from "./circuit-breaker.js";
import { Continuity, type OnEmptied } from "./continuity.js";
import { Doubts } from "./doubts.js";
import { healthChecksOf, probeOf } from "./probes.js";
import { type Caller, ShardCall, type Snapshots } from "./shard-call.js";
import { ShardClock } from "./shard-clock.js";
import { Timeouts, TOTAL_TIMEOUTS } from "./timeouts.js";
import { Waking } from "./waking.js";
import { Watchdog } from "./watchdog.js";

/** The breaker opens when calls have been late for this part of a timeout, with none answered in time. */
const LATE_SHARE = 0.8;
/** After this many timeouts, a late call on a shard that answers others no longer holds up `idle`. */
const LOST_TIMEOUTS = 10;
/** After an outage a call in doubt gets this many. If the shard fails again, its breaker opens within them. */
const OUTCOME_TIMEOUTS = 3;
/** Polling for the end of a call spares every other call a listener. */
const POLL_MS = 1;

/** A store's shards for as long as limiters use it, behind timeouts and a circuit breaker. */
export class Connection {
  readonly shards: readonly Shard[];
  readonly breaker: CircuitBreaker;
  readonly continuity: Continuity;
  readonly doubts = new Doubts(this);
  readonly #end: () => void | Promise<void>;
  readonly #timeouts: Timeouts;
  readonly #watchdog: Watchdog<ShardCall>;
  /** For each shard whose latest calls were late: the watchdog's time when the first of them was. */
  readonly #lateSince = new Map<Shard, number>();
  readonly #clocks = new Map<Shard, ShardClock>();
  #reportedUnreadable = false;
  readonly #waking: Waking;
  /** The store's latest reply. `at` is by `performance.now()`. */
  readonly lastReply = { shard: undefined as Shard | undefined, sentAt: 0, storeNow: 0, at: 0 };

  /** `catchUp` is called when a shard takes calls again, and the shard is whole when that resolves. */
  constructor(
    private readonly driver: Driver,
    private readonly users: Attachments,
    catchUp: (shard: Shard) => Promise<void>,
    onEmptied: OnEmptied,
  ) {
    ({ shards: this.shards, close: this.#end } = driver.connect(users.connectTimeoutMs));
    this.#timeouts = new Timeouts(users, driver.leastTimeoutMs);
    this.#watchdog = new Watchdog(
      () => this.#timeouts.usualMs,
      (call) => this.#inspect(call),
    );
    this.#waking = new Waking(this.shards, probeOf(driver), this.#timeouts, this.#watchdog);
    this.continuity = new Continuity(this, driver, onEmptied);
    const health = {
      check: (shard: Shard) => this.#checkHealth(shard),
      reconnectAfterMs: (shard: Shard, reconnects: number) =>
        this.#timeouts.reconnectAfterMs(shard, reconnects),
      catchUp: async (shard: Shard) => {
        this.#awaitOutcomes(shard);
        await this.continuity.verify(shard);
        return catchUp(shard);
      },
    };
    this.breaker = new CircuitBreaker(driver.label, this.shards, health, (event) => users.report(event));
  }

  get timeoutMs(): number {
    return this.#timeouts.usualMs;
  }

  /** Whether a call is under way. */
  get busy(): boolean {
    return !this.#watchdog.empty;
  }

  shardOf(name: KeyName): Shard {
    return this.shards[this.driver.shardOf(name)];
  }

  takesCalls(shard: Shard): boolean {
    return this.breaker.stateOf(shard) !== "open";
  }

  /** The shard's clock less `performance.now()`, erring high. Until the shard has answered, it goes by the wall clock. */
  clockOffsetMs(shard: Shard): number {
    return this.#clocks.get(shard)?.offsetMs ?? Date.now() - performance.now();
  }

  /** Whether the shard has told its time. Until then, no time that was estimated here may be sent to it. */
  knowsTime(shard: Shard): boolean {
    return this.#clocks.get(shard)?.isKnown === true;
  }

  askTime(shard: Shard): Promise<unknown> {
    return this.request(shard, [probeOf(this.driver)]);
  }

  /** Whether a caller that has waited this long for earlier calls should wait no more. */
  hasWaitedOut(shard: Shard, waitedMs: number): boolean {
    return (
      this.#lateSince.has(shard) &&
      waitedMs >= Math.min(this.#timeouts.answerMs(shard), this.#timeouts.totalMs(shard))
    );
  }

  patienceMs(shard: Shard): number {
    return this.#timeouts.totalMs(shard) / TOTAL_TIMEOUTS;
  }

  /** `waitedMs` is how much of its timeout the caller has already used. */
  send(shard: Shard, operations: readonly Operation[], caller: Caller, waitedMs = 0): void {
    const call = new ShardCall(this, shard, operations, caller);
    call.totalMs = waitedMs;
    this.#waking.send(call);
  }

  /** For Headgate's own operations. Resolves to their decisions, or to why there are none. */
  request(shard: Shard, operations: readonly Operation[]): Promise<LimitDecision[] | Failure> {
    return new Promise((resolve) =>
      this.send(shard, operations, {
        tracksOutcome: false,
        answered: resolve,
        unanswered: (failure) => void resolve(failure),
      }),
    );
  }

  /** Resolves when no call is under way, which the timeout bounds. */
  idle(): Promise<void> {
    return this.#watchdog.idle();
  }

  /** Resolves when the calls that are under way now have ended. Under steady traffic `idle` never would. */
  async presentCalls(): Promise<void> {
    const calls = this.#watchdog.calls();
    while (calls.some((call) => call.watched))
      await new Promise<void>((resolve) => after(POLL_MS, resolve).hold());
  }

  /** Gives each shard that is down one more health check. The calls in doubt are then under way until their outcomes are known. */
  async checkNow(): Promise<void> {
    await Promise.all(this.shards.map((shard) => this.breaker.checkNow(shard)));
    for (const shard of this.shards) if (this.takesCalls(shard)) this.#awaitOutcomes(shard);
  }

  async close(): Promise<void> {
    this.breaker.stop();
    await this.#waking.stop();
    await this.#end();
  }

  onResolve(call: ShardCall, decisions: LimitDecision[], storeNow: number, snapshots: Snapshots): void {
    this.#noteAnswer(call, storeNow);
    if (call.withdrawn) call.conclude({ decisions, storeNow });
    else {
      call.unwatch();
      if (this.#lateSince.size > 0) this.#lateSince.delete(call.shard);
      call.caller.answered(decisions, snapshots);
    }
  }

  onReject(call: ShardCall, failure: Failure): void {
    const { shard } = call;
    if (failure.connected && call.sentAt > 0) this.#noteAnswer(call);
    if (failure.scope === "key") this.#reportUnreadable(failure);
    this.#waking.wakeIfThawed();
    // An error on a call from before an outage or a freeze says nothing of the shard as it is now.
    const current =
      call.watched &&
      !this.#waking.isFromBeforeFreeze(call) &&
      (!call.withdrawn || this.breaker.stateOf(shard) === "closed");
    if (current && (failure.scope === "shard" || failure.scope === "server")) this.#trip(shard, failure);
    call.withdraw(failure);
    if (!failure.inquiring) call.conclude();
  }

  /** Once for all the calls of one reply: reading the clock for each took a tenth of a hot key's time. */
  #noteAnswer({ shard, sentAt }: ShardCall, storeNow = Number.NaN): void {
    const last = this.lastReply;
    if (sentAt === last.sentAt && storeNow === last.storeNow && shard === last.shard) return;
    last.shard = shard;
    last.sentAt = sentAt;
    last.storeNow = storeNow;
    last.at = performance.now();
    this.#timeouts.noteAnswer(shard, sentAt, last.at);
    this.breaker.noteHeard(shard);
    this.continuity.noteDrops(shard);
    if (Number.isNaN(storeNow)) return;
    if (!this.#clocks.has(shard)) this.#clocks.set(shard, new ShardClock());
    this.#clocks.get(shard)?.note(storeNow, sentAt, last.at);
  }

  /** Withdraws a call that is late. Then it opens the breaker if others are late too, or at last gives the call up. */
  #inspect(call: ShardCall): void {
    const { shard } = call;
    if (call.unansweredMs > this.#timeouts.usualMs / 2) this.#waking.wakeIfThawed();
    const answerMs = this.#timeouts.answerMs(shard);
    const totalMs = this.#timeouts.totalMs(shard);
    if (!call.withdrawn && call.unansweredMs < answerMs && call.totalMs < totalMs) return;
    if (!call.withdrawn && this.#isBusy(call, answerMs)) {
      // A write that is under way is worth its answer, unless the user's timeout forbids that.
      if (call.mayHaveRun && this.users.timeoutMs === undefined) return;
      call.withdraw({ cause: `no turn within ${totalMs} ms`, scope: "busy", busyIndex: call.busyIndex });
      call.unwatch();
      return;
    }
    const cause = `no answer within ${call.unansweredMs < answerMs ? totalMs : answerMs} ms`;
    if (!call.withdrawn && !this.#lateSince.has(shard)) this.#lateSince.set(shard, this.#watchdog.elapsedMs);
    call.withdraw({ cause, scope: "call" });

    const lateMs = this.#watchdog.elapsedMs - (this.#lateSince.get(shard) ?? Infinity);
    const connecting = this.#timeouts.isConnecting(shard);
    const failed = connecting
      ? Math.max(call.totalMs, lateMs) >= this.users.connectTimeoutMs
      : lateMs >= LATE_SHARE * answerMs;
    if (this.breaker.stateOf(shard) === "open") call.unwatch();
    else if (failed)
      this.#trip(shard, { cause, scope: "server" }, connecting ? undefined : answerMs + lateMs);
    else if (call.totalMs > LOST_TIMEOUTS * Math.max(answerMs, this.#timeouts.usualMs)) call.unwatch();
  }

  /** Whether the call's time has gone on other calls, of this instance or another, while the store answered. */
  #isBusy({ shard, busyIndex, unansweredMs, totalMs }: ShardCall, answerMs: number): boolean {
    if (unansweredMs >= answerMs || this.#lateSince.has(shard) || busyIndex === NOT_BUSY) return false;
    return (
      busyIndex !== undefined || (totalMs > 2 * answerMs && performance.now() - this.lastReply.at < answerMs)
    );
  }

  /** The calls are withdrawn in the order in which they were made, so that they are written back in that order. */
  #trip(failed: Shard, failure: Failure, silentMs?: number): void {
    const opened = this.breaker.trip(failed, failure, silentMs);
    this.#timeouts.noteFailure();
    for (const shard of opened) {
      this.#lateSince.delete(shard);
      this.continuity.suspect(shard);
    }
    if (opened.length === 0) return;
    for (const call of this.#watchdog.calls()) {
      if (!opened.includes(call.shard)) continue;
      call.withdraw(failure);
      call.unwatch();
    }
  }

  /** The shard is back. Its calls in doubt are asked about, and are under way again meanwhile. */
  #awaitOutcomes(shard: Shard): void {
    this.#lateSince.delete(shard);
    for (const call of this.doubts.on(shard)) {
      call.totalMs = (LOST_TIMEOUTS - OUTCOME_TIMEOUTS) * this.#timeouts.usualMs;
      if (!call.watched) this.#watchdog.watch(call);
    }
    shard.inquire();
  }

  /** A health check must be answered in time: a store that is slow stays down. */
  async #checkHealth(shard: Shard): Promise<Failure | undefined> {
    const answers = await Promise.all(healthChecksOf(this.driver).map((group) => this.request(shard, group)));
    return answers.find((answer): answer is Failure => !Array.isArray(answer));
  }

  #reportUnreadable({ cause }: Failure): void {
    if (this.#reportedUnreadable) return;
    this.#reportedUnreadable = true;
    const hint = "Upgrade Headgate if a later release wrote it, or give this store a prefix of its own.";
    this.users.report({
      type: "store-unreadable",
      message: `${cause}, so its checks follow onStoreError. ${hint}`,
    });
  }
}
