import { REASONS } from "../../algorithms/judge.lua.js";
import { Verdict } from "../../decision.js";
import { show } from "../../options/option-error.js";
import type { DenyCache } from "../deny-cache.js";
import type { Counter, Step } from "../store.js";
import { HEAD, RATE, SNAPSHOT, STEP, UNREADABLE, VERDICT } from "./wire.js";

export interface RedisCounter extends Counter {
  /** What goes before a key to make its Redis key. */
  readonly keyPrefix: string;
  /** Whether a key's log can be too long to read whole. */
  readonly long: boolean;
}

/** One call of `apply`, waiting for its answer. */
export interface Task {
  readonly steps: readonly Step<RedisCounter>[];
  /** The Redis key of each step. */
  readonly keys: string[];
  resolve(verdicts: Verdict[]): void;
  reject(error: unknown): void;
}

// Several batches of this size in flight beat one large one: Node and Redis then work at once.
const MAX_KEYS = 32;
const MAX_STEPS = 128;

/** The tasks that go to Redis in one script call. */
export class Batch {
  readonly keys: string[] = [];
  readonly #keyNumbers = new Map<string, number>();
  readonly #counters: RedisCounter[] = [];
  readonly #tasks: Task[] = [];
  /** The key number of each step of each task. */
  readonly #stepKeys: number[] = [];

  get full(): boolean {
    return this.keys.length >= MAX_KEYS || this.#stepKeys.length >= MAX_STEPS;
  }

  add(task: Task): void {
    this.#tasks.push(task);
    for (const key of task.keys) {
      let keyNumber = this.#keyNumbers.get(key);
      if (keyNumber === undefined) {
        keyNumber = this.keys.push(key);
        this.#keyNumbers.set(key, keyNumber);
      }
      this.#stepKeys.push(keyNumber);
    }
    for (const { counter } of task.steps) {
      if (!this.#counters.includes(counter)) this.#counters.push(counter);
    }
  }

  /** The script's argument. */
  encode(): Buffer {
    const counters = this.#counters;
    const input = Buffer.allocUnsafe(
      HEAD.bytes + counters.length * RATE.bytes + this.#stepKeys.length * STEP.bytes,
    );
    let at = input.writeUInt16LE(counters.length, 0);
    at = input.writeUInt8(counters.some((counter) => counter.long) ? 1 : 0, at);
    for (const counter of counters) {
      at = input.writeUInt8(counter.algorithm.code, at);
      at = input.writeUInt8(counter.queues ? 1 : 0, at);
      at = input.writeDoubleLE(counter.limit, at);
      at = input.writeDoubleLE(counter.perMs, at);
      at = input.writeDoubleLE(counter.capacity, at);
      at = input.writeDoubleLE(counter.sliceMs, at);
    }
    let stepIndex = 0;
    for (const { steps } of this.#tasks) {
      let following = steps.length;
      for (const { verb, counter, amount } of steps) {
        at = input.writeUInt8(verb, at);
        at = input.writeUInt16LE(--following, at);
        at = input.writeUInt16LE(counters.indexOf(counter) + 1, at);
        at = input.writeUInt16LE(this.#stepKeys[stepIndex++], at);
        at = input.writeDoubleLE(amount, at);
      }
    }
    return input;
  }

  /** Answers each task from the script's reply, and brings the deny cache up to date with it. */
  settle(reply: Buffer, denyCache: DenyCache, sentAt: number): void {
    denyCache.forget(this.keys);
    for (let at = this.#stepKeys.length * VERDICT.bytes; at < reply.length; ) {
      const end = at + SNAPSHOT.bytes + reply.readUInt16LE(at + 10);
      const key = this.keys[reply.readUInt16LE(at) - 1];
      denyCache.remember(key, reply.subarray(at + SNAPSHOT.bytes, end), reply.readDoubleLE(at + 2), sentAt);
      at = end;
    }
    let at = 0;
    for (const task of this.#tasks) {
      settleTask(task, reply, at);
      at += task.steps.length * VERDICT.bytes;
    }
  }

  fail(error: unknown): void {
    for (const task of this.#tasks) task.reject(error);
  }
}

function settleTask({ steps, resolve, reject }: Task, reply: Buffer, start: number): void {
  const verdicts = new Array<Verdict>(steps.length);
  for (let index = 0, at = start; index < steps.length; index++, at += VERDICT.bytes) {
    const { counter } = steps[index];
    if (reply[at] === UNREADABLE) {
      const mend = "Upgrade Headgate if a later release wrote it, or give this store a prefix of its own.";
      reject(new Error(`headgate: a key under ${show(counter.keyPrefix)} holds an unknown format. ${mend}`));
      return;
    }
    const remaining = reply.readDoubleLE(at + 1);
    const resetMs = reply.readDoubleLE(at + 9);
    verdicts[index] = new Verdict(
      counter,
      REASONS[reply[at]],
      remaining,
      resetMs,
      reply.readDoubleLE(at + 17),
    );
  }
  resolve(verdicts);
}
