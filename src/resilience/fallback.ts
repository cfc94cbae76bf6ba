import type { Rate, Receipt } from "../algorithms/algorithm.js";
import { type Counter, isCharge, isEdit, Kind, newReceipt, Operation } from "../algorithms/operation.js";
import { LimitDecision, RETRY_HINT_MS } from "../decision.js";
import { memoryStore } from "../stores/memory/memory-store.js";
import type { Table } from "../stores/memory/slab.js";
import type { FailureOptions } from "../stores/store.js";
import type { Fleet } from "./fleet.js";
import { type Sighting, Sightings } from "./sightings.js";

/** One counter's state in this process. */
interface LocalCounter extends FailureOptions {
  readonly fleet: Fleet;
  readonly seen: Map<string, Sighting>;
  /** The keys that are being decided locally, each counted against this instance's share of its limit. */
  readonly shares: Table;
  /** The latest share that was worked out. */
  latest: { rate: Rate; part: number; share: Rate } | undefined;
}

export interface FallbackCounter extends Counter {
  readonly local: LocalCounter;
}

type FallbackOperation = Operation<FallbackCounter>;

const MAX_KEYS = 250_000;
/** An instance cannot tell that it is alone, or that a client uses no other. So it takes half at most. */
const LEAST_INSTANCES = 2;

const partOf = (whole: number, part: number): number =>
  Math.min(whole, Math.max(1, Math.floor(whole * part + 1e-6)));

/** The part of the key's limit that this instance takes: the part of its spending that came through here, or an even one. */
function partFor({ instances, fleet }: LocalCounter, sighting: Sighting | undefined): number {
  if (sighting && sighting.part > 0) return sighting.part;
  const even = 1 / (instances ?? Math.max(LEAST_INSTANCES, fleet.size));
  if (!sighting) return even;
  const known = sighting.own > 0 && sighting.resetAt > performance.now() && instances !== 1;
  sighting.part = known ? Math.min(1 / LEAST_INSTANCES, sighting.own / sighting.used) : even;
  return sighting.part;
}

function shareOf({ counter: { local }, rate, key }: FallbackOperation): Rate {
  const part = partFor(local, local.seen.get(key));
  if (local.latest?.rate !== rate || local.latest.part !== part) {
    const share = { ...rate, limit: partOf(rate.limit, part), capacity: partOf(rate.capacity, part) };
    local.latest = { rate, part, share };
  }
  return local.latest.share;
}

/** The rate at which what is spent here drains, or `undefined` if it is not held to a share. */
export const drainRateOf = (operation: FallbackOperation): Rate | undefined =>
  operation.counter.local.onStoreError === "degrade" ? shareOf(operation) : undefined;

function degraded(decision: LimitDecision): LimitDecision {
  decision.degraded = true;
  return decision;
}

const unavailable = ({ name, limit }: Rate): LimitDecision =>
  new LimitDecision({ name, limit, capacity: 0 }, "unavailable", 0, RETRY_HINT_MS, RETRY_HINT_MS);

/** Decides in this process what the shared store cannot, keeping each key to this instance's share. */
export class Fallback {
  readonly #memory = memoryStore({ maxKeys: MAX_KEYS });
  readonly #sightings: Sightings;
  readonly #sharesById = new Map<string, Table>();
  /** For what a key had spent when it was last seen. A refund of one of those charges is taken off it. */
  readonly #seenSpending = new WeakMap<Sighting, Receipt>();

  constructor(isStoreInTrouble: () => boolean) {
    this.#sightings = new Sightings(isStoreInTrouble);
  }

  open(id: string, rate: Rate, { onStoreError, instances }: FailureOptions, fleet: Fleet): LocalCounter {
    const [seen, shares] = [this.#sightings.open(id), this.#memory.open(id, rate)];
    this.#sharesById.set(id, shares);
    return { onStoreError, instances, fleet, seen, shares, latest: undefined };
  }

  /**
   * Notes what the store has said. Once the store has all that was decided here (`upToDate`), a key's share is
   * forgotten, and the next outage takes a new one of what is left then. Until then it can only shrink.
   */
  observe(
    operations: readonly FallbackOperation[],
    decisions: LimitDecision[],
    now: number,
    upToDate: boolean,
  ): void {
    const charged = decisions.length === 1 ? decisions[0].allowed : decisions.every(({ allowed }) => allowed);
    for (let index = 0; index < operations.length; index++) {
      const operation = operations[index];
      const { onStoreError, seen, shares } = operation.counter.local;
      if (onStoreError !== "degrade") continue;
      const sighting = this.#sightings.note(seen, operation, decisions[index], charged, now);
      if (upToDate) {
        sighting.part = 0;
        this.#memory.forget(shares, operation.key);
      } else if (this.#memory.has(shares, operation.key)) this.#shrink(operation, decisions[index]);
    }
  }

  /** With `sharesOnly`, the store is asked too, so a counter that does not degrade passes here. */
  decide(operations: readonly FallbackOperation[], sharesOnly = false): LimitDecision[] {
    const memory = this.#memory;
    const { kind, counter, key, amount } = operations[0];
    if (operations.length === 1 && kind === Kind.Charge && memory.has(counter.local.shares, key)) {
      const share = shareOf(operations[0]);
      if (
        amount <= share.capacity &&
        counter.local.onStoreError === "degrade" &&
        !counter.local.fleet.blocks.get(counter.id, key)
      )
        return [degraded(memory.charge(counter.local.shares, share, key, amount))];
    }
    const fixed = operations.map((operation) => uncounted(operation, sharesOnly));
    const vetoed = fixed.some((decision) => decision?.allowed === false);
    const counted = operations
      .filter((_, index) => !fixed[index])
      .map((operation) => this.#onShare(operation, vetoed));
    const decisions = counted.length > 0 ? memory.apply(counted, (found) => found) : [];
    return operations.map(({ rate }, index) => {
      const decision = fixed[index] ?? (decisions.shift() as LimitDecision);
      // Only the store knows whether the key has credit for such a cost.
      if (decision.reason === "too-costly" && rate.algorithm.creditEndsAt) {
        decision.reason = "unavailable";
        decision.retryAfterMs = RETRY_HINT_MS;
      }
      return degraded(decision);
    });
  }

  /** Call it when another instance has lifted the key's block. */
  liftBlock(id: string, key: string): void {
    const shares = this.#sharesById.get(id);
    if (!shares) return;
    const sighting = this.#sightings.open(id).get(key);
    if (sighting) sighting.blockedUntil = 0;
    this.#memory.run(new Operation(Kind.Block, shares, shares.rate, key, 0));
  }

  clear(): void {
    this.#memory.clear();
    this.#sightings.clear();
  }

  /** The same operation on the key's share, which this sets up if need be. */
  #onShare(operation: FallbackOperation, vetoed: boolean): Operation<Table> {
    const { kind, counter, key, amount, receipt } = operation;
    const { shares, seen, fleet } = counter.local;
    const sighting = seen.get(key);
    const share = shareOf(operation);
    const on = (what: Kind, units: number, local?: Receipt) =>
      new Operation(what, shares, share, key, units, local);
    if (sighting && !this.#memory.has(shares, key)) this.#startFrom(sighting, operation, share);
    // What this instance has heard from the store since it read the list is newer.
    const listed = fleet.blocks.get(counter.id, key);
    const blockedUntil =
      listed && listed.knownAt > (sighting?.seenAt ?? -1) ? listed.until : (sighting?.blockedUntil ?? 0);
    const blockMs = Math.ceil(blockedUntil - performance.now());
    if (blockMs > 0) this.#memory.run(on(Kind.Pause, blockMs));
    if (sighting && kind >= Kind.Block) sighting.blockedUntil = 0;
    if (kind === Kind.Reset && sighting) sighting.used = 0;
    if ((kind === Kind.Refund || kind === Kind.Grant) && sighting && !receipt?.local)
      sighting.used = Math.max(0, sighting.used - amount);

    if (!receipt) return on(vetoed && isCharge(kind) ? Kind.Peek : kind, amount);
    if (isCharge(kind)) {
      receipt.local = newReceipt(amount, receipt.pending);
      return vetoed ? on(Kind.Peek, amount) : on(kind, amount, receipt.local);
    }
    const local = receipt.local ?? (sighting && this.#seenSpending.get(sighting)) ?? newReceipt(amount);
    const own = { ...local, pending: local.pending && receipt.pending };
    // A charge that was not counted here may be from an earlier window, so its refund must leave no credit.
    const units =
      kind === Kind.Refund && !receipt.local
        ? Math.min(amount, Math.max(0, this.#memory.spent(shares, share, key)))
        : amount;
    if (kind === Kind.Renew) receipt.local = own;
    return on(kind, units, own);
  }

  /** Spends the share down to this instance's part of what the key had left, as of when the store said so. */
  #startFrom(sighting: Sighting, operation: FallbackOperation, share: Rate): void {
    const { counter, rate, key } = operation;
    const { used, part, seenAt, resetAt } = sighting;
    const now = performance.now();
    const left = Math.max(0, rate.capacity - used);
    const allowed = part >= 1 / LEAST_INSTANCES ? Math.ceil(left * part) : partOf(left, part);
    if (resetAt <= now || allowed >= share.capacity) return;
    const receipt = newReceipt(share.capacity - allowed);
    const agoMs = now - seenAt + (rate.algorithm.lastChargeAge?.(rate, resetAt - seenAt) ?? 0);
    this.#memory.run(
      new Operation(Kind.Renew, counter.local.shares, share, key, receipt.cost, receipt),
      Math.floor(agoMs),
    );
    this.#seenSpending.set(sighting, receipt);
  }

  /** A share is blocked as the key is in the store, and never has more left than the whole limit has there. */
  #shrink(operation: FallbackOperation, { remaining, reason, retryAfterMs, resetMs }: LimitDecision): void {
    const { counter, key } = operation;
    const { shares } = counter.local;
    const share = shareOf(operation);
    const blocked = reason === "blocked";
    const excess = share.capacity - this.#memory.spent(shares, share, key) - remaining;
    if (!blocked && excess > 0) this.#memory.run(new Operation(Kind.Spend, shares, share, key, excess));
    this.#memory.run(
      new Operation(Kind.Block, shares, share, key, blocked ? Math.min(retryAfterMs, resetMs) : 0),
    );
  }
}

/** The decision on an operation that is not counted against a share, if it is one. */
function uncounted(operation: FallbackOperation, sharesOnly: boolean): LimitDecision | undefined {
  const { counter, rate, key, amount, kind } = operation;
  const { onStoreError, fleet } = counter.local;
  if (onStoreError !== "degrade" && sharesOnly) return new LimitDecision(rate, "ok", 0, 0, 0);
  if (onStoreError === "allow") {
    // A listed block needs no count, so it holds.
    const ms = Math.max(0, Math.ceil((fleet.blocks.get(counter.id, key)?.until ?? 0) - performance.now()));
    return new LimitDecision(rate, ms > 0 ? "blocked" : "ok", 0, ms, ms);
  }
  const aboveShareOnly = (): boolean =>
    !isEdit(kind) && amount > shareOf(operation).capacity && amount <= rate.capacity;
  return onStoreError === "degrade" && !aboveShareOnly() ? undefined : unavailable(rate);
}
