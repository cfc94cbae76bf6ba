import { Kind, newReceipt, Operation, withKind } from "../algorithms/operation.js";
import { type AlgorithmName, toRate } from "../algorithms/rate.js";
import { inBackground, ON_WORKERS } from "../platform.js";
import type { Driver, RecordChange, Shard } from "../stores/driver.js";
import type { FleetAccess } from "../stores/fleet-access.js";
import { after, type Timer } from "../timers.js";
import { BlockList } from "./block-list.js";
import type { Connection } from "./connection.js";

const HEARTBEAT_MS = 1000;
/** While instances are still joining, and before a change to the block list is published. */
const SOON_MS = 150;
/** An instance counts for this long after its last renewal. */
const MEMBERSHIP_MS = 60_000;
const RENEW_AFTER_MS = 15_000;
/** The list is read when its version changes. This covers a publisher that died between the two writes. */
const REREAD_AFTER_MS = 30_000;
/** A list update that takes longer is taken as lost. */
const UPDATE_PATIENCE_MS = 2000;
/** After so many updates in a row have failed, the changes wait for the next heartbeat. */
const MAX_PUBLISH_RETRIES = 10;
const MOST = 1e9;

interface FleetListeners {
  /** `undefined` while no limiter uses the store. */
  connection(): Connection | undefined;
  /** For other work that should go with traffic. */
  onHeartbeat(connection: Connection): void;
  /** Another instance has lifted this block. */
  onLifted(id: string, key: string): void;
}

/** Resolves to `undefined` if the work takes longer. */
function within<T>(ms: number, work: Promise<T>): Promise<T | undefined> {
  return new Promise((resolve) => {
    const timer = after(ms, () => resolve(undefined)).hold();
    void work.then(resolve).then(() => timer.cancel());
  });
}

function counterOperation(id: string, algorithm: AlgorithmName, perMs: number, name: string): Operation {
  const rate = toRate({ name: id, algorithm, limit: MOST, perMs, burst: undefined });
  return new Operation(Kind.Peek, { id }, rate, name, 0);
}

/**
 * The instances that share one limiter's name on a store, as they learn of each other through it: how many they
 * are, and what they have blocked. Heartbeats go with traffic, so an idle limiter sends nothing.
 */
export class Fleet implements FleetAccess {
  /** As of the latest heartbeat, this instance included. 0 before the first. */
  size = 0;
  readonly blocks: BlockList;
  #catchingUp: Promise<void> | undefined;
  /** Each instance keeps one unit spent on this counter. */
  readonly #members: Operation;
  #membership = newReceipt(1);
  /** Each change to the block list adds one to this counter. */
  readonly #listVersion: Operation;
  readonly #list: Operation;
  #connection: Connection | undefined;
  #hadTraffic = false;
  #heartbeatTimer: Timer | undefined;
  /** By the wall clock, which runs on in any freeze. */
  #heartbeatDueAt = 0;
  #publishTimer: Timer | undefined;
  #renewedAt = -Infinity;
  #known = { version: -1, readAt: -Infinity };
  #publishedAt = -Infinity;
  #updating: Promise<void> | undefined;

  constructor(
    name: string,
    private readonly driver: Pick<Driver, "maxValueBytes" | "heartbeatMs">,
    private readonly listeners: FleetListeners,
  ) {
    this.#members = counterOperation("$fleet", "sliding-window", MEMBERSHIP_MS, name);
    this.#listVersion = counterOperation("$blocks-version", "fixed-window", 86_400_000, name);
    this.#list = { ...this.#listVersion, counter: { id: "$blocks" } };
    this.blocks = new BlockList(driver.maxValueBytes, () => this.#publishSoon(), listeners.onLifted);
  }

  /** Call it before each call to the store. The first after a pause sends a heartbeat ahead of itself. */
  noteTraffic(connection: Connection): void {
    if (this.#hadTraffic) return;
    this.#connection = connection;
    // The traffic that has set off a heartbeat needs no second one.
    if (this.#heartbeatTimer !== undefined) this.#hadTraffic = this.#catchingUp === undefined;
    else {
      const reading = this.#heartbeat();
      // On Workers no request may wait for another's promise.
      if (ON_WORKERS) return;
      const catchingUp = within(connection.timeoutMs, reading).then(() => {
        if (this.#catchingUp === catchingUp) this.#catchingUp = undefined;
      });
      this.#catchingUp = catchingUp;
    }
  }

  stayInTouch(): Promise<void> | undefined {
    const connection = this.listeners.connection();
    this.#idleIfOverdue();
    if (connection) this.noteTraffic(connection);
    return this.#catchingUp;
  }

  async updateRecord(id: string, key: string, change: RecordChange): Promise<boolean> {
    const at = { ...this.#list, counter: { id }, key: `${this.#list.key}:${key}` };
    const updating = this.#workingShard(at)
      ?.updateRecord(at, change)
      .then(
        () => true,
        () => false,
      );
    return (updating && (await within(4 * (this.#connection as Connection).timeoutMs, updating))) === true;
  }

  /** Call it when the store is back. */
  catchUp(): void {
    if (this.blocks.hasChanges) this.#publishSoon();
  }

  /** Publishes this instance's changes to the block list, if it has any. */
  async publish(): Promise<void> {
    if (this.blocks.hasChanges) await this.#updating;
    if (this.blocks.hasChanges) await this.#updateList();
  }

  /** Stops counting as an instance. */
  leave(): void {
    if (this.#membership.at > 0) void this.#used(withKind(this.#members, Kind.Refund, 1, this.#membership));
    for (const timer of [this.#heartbeatTimer, this.#publishTimer]) timer?.cancel();
    this.#connection = this.#heartbeatTimer = this.#publishTimer = this.#updating = undefined;
    this.#hadTraffic = false;
    this.#renewedAt = -Infinity;
    this.#membership = newReceipt(1);
  }

  /** Resolves when the block list is up to date, or cannot be. */
  #heartbeat(): Promise<unknown> {
    const connection = this.#connection as Connection;
    const now = performance.now();
    this.#hadTraffic = false;
    this.#scheduleHeartbeat(this.driver.heartbeatMs ?? HEARTBEAT_MS);
    void this.#countInstances(now);
    const due = now - this.#known.readAt > REREAD_AFTER_MS || this.blocks.hasChanges;
    const version = this.#used(this.#listVersion);
    // A read that went out on a socket which died in a freeze is made again.
    const reading = Promise.all([version, due && this.#updateList(version)]).then(([found]) =>
      found === undefined || found === this.#known.version ? undefined : this.#updateList(version),
    );
    this.listeners.onHeartbeat(connection);
    return reading;
  }

  #scheduleHeartbeat(inMs: number, regardless = false): void {
    this.#heartbeatTimer?.cancel();
    this.#heartbeatDueAt = Date.now() + inMs;
    this.#heartbeatTimer = after(inMs, () => {
      if (this.#idleIfOverdue()) return;
      this.#heartbeatTimer = undefined;
      if (this.#hadTraffic || regardless) this.#heartbeat();
    });
  }

  /** A process that was frozen has heard no more than an idle one, so its next traffic must catch up too. */
  #idleIfOverdue(): boolean {
    if (!this.#heartbeatTimer || Date.now() - this.#heartbeatDueAt < HEARTBEAT_MS) return false;
    this.#heartbeatTimer.cancel();
    this.#heartbeatTimer = undefined;
    this.#hadTraffic = false;
    return true;
  }

  async #countInstances(now: number): Promise<void> {
    const renews = now - this.#renewedAt > RENEW_AFTER_MS;
    const earlier = this.#renewedAt;
    if (renews) this.#renewedAt = now;
    const size = await this.#used(
      renews ? withKind(this.#members, Kind.Renew, 1, this.#membership) : this.#members,
    );
    if (size === undefined) this.#renewedAt = earlier;
    // A store that has lost its keys has forgotten this instance too.
    else if (size < this.size / 2 || size === 0) this.#renewedAt = -Infinity;
    if (size === undefined || size === this.size || !this.#connection) return;
    if (size > this.size && !this.driver.heartbeatMs) this.#scheduleHeartbeat(SOON_MS, true);
    // The count falls by halves at most, so that the others have time to renew.
    this.size = Math.max(size, Math.ceil(this.size / 2));
  }

  /** The units that count under one of the fleet's counters after the operation. `undefined` if the store fails. */
  async #used(operation: Operation): Promise<number | undefined> {
    const shard = this.#workingShard(operation);
    if (!shard) return undefined;
    const answer = await this.#connection?.request(shard, [operation]);
    return Array.isArray(answer) ? answer[0].used : undefined;
  }

  #workingShard(operation: Operation): Shard | undefined {
    const shard = this.#connection?.shardOf(operation);
    return shard && this.#connection?.breaker.stateOf(shard) !== "open" ? shard : undefined;
  }

  /** The first try holds the process, so that a script which blocks a key and ends still publishes that. */
  #publishSoon(retries = 0): void {
    if (retries === 0) this.#publishTimer?.hold();
    if (this.#publishTimer || !this.#workingShard(this.#list)) return;
    const inMs = Math.max(SOON_MS, this.#publishedAt + HEARTBEAT_MS - performance.now());
    this.#publishTimer = after(inMs, async () => {
      this.#publishedAt = performance.now();
      this.#publishTimer = undefined;
      await this.publish();
      if (this.blocks.hasChanges && retries < MAX_PUBLISH_RETRIES) this.#publishSoon(retries + 1);
    });
    if (retries === 0) this.#publishTimer.hold();
  }

  /** Reads the list and writes this instance's changes to it. `version` is its version, asked for before this. */
  #updateList(version?: Promise<number | undefined>): Promise<void> {
    const shard = this.#workingShard(this.#list);
    if (this.#updating || !shard) return this.#updating ?? Promise.resolve();
    const { change, done } = this.blocks.update();
    const update = async (): Promise<void> => {
      await shard.updateRecord(this.#list, change);
      if (done()) await this.#used(withKind(this.#listVersion, Kind.Spend, 1));
      const found = await version;
      if (found !== undefined) this.#known = { version: found, readAt: performance.now() };
    };
    let timer: Timer;
    const lost = new Promise<void>((resolve) => {
      timer = after(UPDATE_PATIENCE_MS, resolve);
      if (this.blocks.hasChanges) timer.hold();
    });
    // A store that fails is reported through its checks. Changes are kept, and go with a later update.
    this.#updating = Promise.race([update().catch(() => {}), lost]).finally(() => {
      timer.cancel();
      this.#updating = undefined;
    });
    return inBackground(this.#updating);
  }
}
