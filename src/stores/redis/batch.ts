import { BLOCKED } from "../../algorithms/judge.lua.js";
import { type Reason, Verdict } from "../../decision.js";
import { show } from "../../options/option-error.js";
import type { CachedCounter, DenyCache } from "../deny-cache.js";
import { digest } from "../digest.js";
import type { Step } from "../store.js";
import { ACTION_FACTOR, SNAPSHOT, UNREADABLE, VERDICT } from "./wire.js";

export interface RedisCounter extends CachedCounter {
  /** What goes before a key to make its Redis key. */
  readonly keyPrefix: string;
  /** The counter's part of an action. */
  readonly rateText: string;
  /** Whether a key's log can be too long to read whole. */
  readonly long: boolean;
}

/** One call of `apply`, waiting for its answer. */
export interface Task {
  readonly steps: readonly Step<RedisCounter>[];
  resolve(verdicts: Verdict[]): void;
  reject(error: unknown): void;
}

/** What steps have in common but for their keys. It is sent once for all of them. */
interface Action {
  readonly step: Step<RedisCounter>;
  readonly following: number;
  /** The number of each key of this counter id in the batch. */
  readonly keyNumbers: Map<string, number>;
}

// Several batches of this size in flight beat one large one: Node and Redis then work at once.
const FULL_AT_KEYS = 64;
const FULL_AT_STEPS = 128;

/** The tasks that go to Redis in one script call, and the packing of that call. */
export class Batch {
  readonly keys: string[] = [];
  /** The first step that named each key. */
  readonly #keySteps: Step<RedisCounter>[] = [];
  readonly #actions: Action[] = [];
  readonly #tasks: Task[] = [];
  readonly #steps: number[] = [];

  get lone(): boolean {
    return this.#tasks.length === 1;
  }

  get full(): boolean {
    return this.keys.length >= FULL_AT_KEYS || this.#steps.length >= FULL_AT_STEPS;
  }

  add(task: Task): void {
    this.#tasks.push(task);
    let following = task.steps.length;
    for (const step of task.steps) {
      const { counter, key } = step;
      const actionIndex = this.#actionIndex(step, --following);
      const { keyNumbers } = this.#actions[actionIndex];
      let keyNumber = keyNumbers.get(key);
      if (keyNumber === undefined) {
        // UTF-8 would turn every lone surrogate into the same bytes.
        keyNumber = this.keys.push(counter.keyPrefix + (key.isWellFormed() ? key : digest(key)));
        keyNumbers.set(key, keyNumber);
        this.#keySteps.push(step);
      }
      this.#steps.push((actionIndex + 1) * ACTION_FACTOR + keyNumber);
    }
  }

  #actionIndex(step: Step<RedisCounter>, following: number): number {
    let keyNumbers: Map<string, number> | undefined;
    for (let index = 0; index < this.#actions.length; index++) {
      const action = this.#actions[index];
      const { verb, counter, amount } = action.step;
      if (counter.snapshots !== step.counter.snapshots) continue;
      const alike = counter === step.counter && verb === step.verb && amount === step.amount;
      if (alike && action.following === following) return index;
      keyNumbers = action.keyNumbers;
    }
    return this.#actions.push({ step, following, keyNumbers: keyNumbers ?? new Map() }) - 1;
  }

  /** The script's argument. */
  encode(): string {
    let long = 0;
    const actions = this.#actions.map(({ step: { verb, counter, amount }, following }) => {
      if (counter.long) long = 1;
      return `[${verb},${following},${counter.rateText},${amount}]`;
    });
    return `[${long},[${actions.join()}],[${this.#steps.join()}]]`;
  }

  /** Answers each task from the script's reply, and brings the deny cache up to date with it. */
  settle(reply: Buffer, denyCache: DenyCache, sentAt: number): void {
    const view = new DataView(reply.buffer, reply.byteOffset, reply.length);
    denyCache.forget(this.#keySteps);
    for (let at = this.#steps.length * VERDICT.bytes; at < reply.length; ) {
      const end = at + SNAPSHOT.bytes + view.getUint16(at + 10, true);
      const step = this.#keySteps[view.getUint16(at, true) - 1];
      denyCache.remember(
        step,
        reply.subarray(at + SNAPSHOT.bytes, end),
        view.getFloat64(at + 2, true),
        sentAt,
      );
      at = end;
    }
    let at = 0;
    for (const task of this.#tasks) {
      settleTask(task, view, at);
      at += task.steps.length * VERDICT.bytes;
    }
  }

  fail(error: unknown): void {
    for (const task of this.#tasks) task.reject(error);
  }
}

function reasonOf(left: number, wait: number): Reason {
  if (wait >= 0) return "ok";
  if (left === BLOCKED) return "blocked";
  return wait === -Infinity ? "too-costly" : "limit";
}

function settleTask({ steps, resolve, reject }: Task, reply: DataView, start: number): void {
  const verdicts = new Array<Verdict>(steps.length);
  for (let index = 0, at = start; index < steps.length; index++, at += VERDICT.bytes) {
    const { counter } = steps[index];
    const left = reply.getFloat64(at, true);
    if (left === UNREADABLE) {
      const mend = "Upgrade Headgate if a later release wrote it, or give this store a prefix of its own.";
      reject(new Error(`headgate: a key under ${show(counter.keyPrefix)} holds an unknown format. ${mend}`));
      return;
    }
    const resetMs = reply.getFloat64(at + 8, true);
    const wait = reply.getFloat64(at + 16, true);
    verdicts[index] = new Verdict(counter, reasonOf(left, wait), Math.max(0, left), resetMs, Math.abs(wait));
  }
  resolve(verdicts);
}
