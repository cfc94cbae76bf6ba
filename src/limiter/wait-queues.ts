import { combine, type LimitDecision } from "../decision.js";
import type { Charge } from "../engine/charge.js";
import type { Engine } from "../engine/engine.js";
import { andThen, type MaybeAsync } from "../maybe-async.js";
import { ON_WORKERS } from "../platform.js";
import { unlessAborted } from "./abort.js";
import { PolledQueues } from "./polled-queues.js";
import { outlookOf, plus, sureCostsOf } from "./wait-outlook.js";
import { WaitQueue } from "./wait-queue.js";
import { type Patience, queueIdOf, type ReadCharges, WaitingCall, type WaitResult } from "./waiting-call.js";

export const DEFAULT_MAX_QUEUE = 10_000;

/** The charges that a call ended with, and the decision on each. */
export interface Waited {
  readonly charges: readonly Charge[];
  readonly decisions: LimitDecision[];
}

/** The same under any of the key's limits. */
const keyIdOf = (charges: readonly Charge[]): string =>
  JSON.stringify([charges[0].of.rule.name, ...new Set(charges.map(({ key }) => key))]);

/** Lets callers go when their limits have room, first come first served for each key. */
export class WaitQueues {
  /** By `keyIdOf`, and then by `queueIdOf`. */
  readonly #queues = new Map<string, Map<string, WaitQueue>>();
  readonly #total = { waiting: 0 };
  readonly #polled: PolledQueues | undefined;

  constructor(
    private readonly engine: Engine,
    private readonly maxQueue: number,
  ) {
    if (ON_WORKERS) this.#polled = new PolledQueues(maxQueue);
  }

  /** Makes the charges when they fit, or denies them. */
  wait(read: ReadCharges, { maxWaitMs, signal }: Patience): MaybeAsync<Waited> {
    const deadline = maxWaitMs === Infinity ? Infinity : performance.now() + maxWaitMs;
    const begin = (): MaybeAsync<Waited> => {
      signal?.throwIfAborted();
      return andThen(unlessAborted(read(), signal), (charges) =>
        andThen(this.#enter(new WaitingCall(this.engine, charges, read, deadline, signal)), (decisions) =>
          decisions ? { charges, decisions } : begin(),
        ),
      );
    };
    return begin();
  }

  /** Call it when the key of these charges has been settled or edited, which may have made room. */
  wake(charges: readonly Charge[]): void {
    for (const queue of this.#queuesOn(charges)?.values() ?? []) queue.wake();
  }

  /** Rejects every waiter. Resolves once the charges that were on their way have been refunded. */
  close(): Promise<unknown> {
    const queues = [...this.#queues.values()].flatMap((onKey) => [...onKey.values()]);
    return Promise.all(queues.map((queue) => queue.close()));
  }

  #queuesOn(charges: readonly Charge[]): Map<string, WaitQueue> | undefined {
    return this.#queues.size > 0 ? this.#queues.get(keyIdOf(charges)) : undefined;
  }

  #enter(call: WaitingCall): MaybeAsync<WaitResult> {
    if (call.charges.every(({ amount, rate }) => amount <= rate.capacity)) return this.#join(call);
    // Only credit can hold such a cost, and only the store knows of credit.
    return andThen(call.peek(), (seen) =>
      combine(seen).retryAfterMs === Infinity ? seen : this.#join(call),
    );
  }

  #join(call: WaitingCall): MaybeAsync<WaitResult> {
    call.assertWanted();
    const { charges } = call;
    if (this.#polled) return this.#polled.join(call, call.leftMs);
    const queue = this.#queuesOn(charges)?.get(queueIdOf(charges));
    // In memory the answer is here before anyone else can come, so a caller who may go needs no queue.
    if (!queue && !this.engine.store.shared && !call.signal && !call.mayBeDelayed) {
      const decisions = call.charge() as LimitDecision[];
      if (decisions.every(({ allowed }) => allowed)) return decisions;
    }
    const full = this.#total.waiting >= this.maxQueue;
    if (full && !queue?.size) return call.passWithoutWaiting();
    if (!queue) return this.#open(charges).join(call);
    const { leastMs, deny } = outlookOf(
      charges,
      plus(queue.costs, sureCostsOf(charges)),
      queue.holdup,
      performance.now(),
    );
    return full || leastMs > call.leftMs ? deny() : queue.join(call);
  }

  #open(charges: readonly Charge[]): WaitQueue {
    const [keyId, queueId] = [keyIdOf(charges), queueIdOf(charges)];
    const onKey = this.#queues.get(keyId) ?? new Map<string, WaitQueue>();
    const queue = new WaitQueue(charges.length, this.#total, () => {
      onKey.delete(queueId);
      if (onKey.size === 0) this.#queues.delete(keyId);
    });
    this.#queues.set(keyId, onKey.set(queueId, queue));
    return queue;
  }
}
