import type { Limit } from "../algorithms/rate.js";
import type { Verdict } from "../decision.js";
import { type Counter, isEdit, type Step, stepOf } from "../stores/store.js";

interface Variant {
  readonly limit: Limit;
  readonly open: (limit: Limit) => Counter;
  factor: number;
  counter: Counter;
}

const RETRY_MS = 1000;

/** Stands smaller counters in for those that follow load. They have the same ids, and so the same counts. */
export class LoweredLimits {
  readonly #variants = new WeakMap<Counter, Variant>();

  add(counter: Counter, limit: Limit, open: (limit: Limit) => Counter): void {
    this.#variants.set(counter, { limit, open, factor: 1, counter });
  }

  lower(step: Step, factor: number): Step {
    const variant = this.#variants.get(step.counter);
    if (!variant || isEdit(step.verb)) return step;
    if (variant.factor !== factor) {
      const { limit, burst } = variant.limit;
      const part = (whole: number): number => Math.min(whole, Math.max(1, Math.round(whole * factor)));
      variant.counter = variant.open({ ...variant.limit, limit: part(limit), burst: burst && part(burst) });
      variant.factor = factor;
    }
    return stepOf(step.verb, variant.counter, step.key, step.amount, step.ticket);
  }

  /** A cost that only the lowered limit cannot hold will pass again, so it is not `too-costly`. */
  static excuse(steps: readonly Step[], verdicts: Verdict[]): Verdict[] {
    for (const [index, verdict] of verdicts.entries()) {
      if (verdict.reason !== "too-costly" || steps[index].amount > steps[index].counter.capacity) continue;
      verdict.reason = "limit";
      verdict.retryAfterMs = RETRY_MS;
    }
    return verdicts;
  }
}
