/// <reference lib="esnext.disposable" preserve="true" />
import { type Decision, JointVerdict, type Verdict } from "../decision.js";
import type { Step } from "../stores/store.js";
import { type Cost, readActualCost } from "./arguments.js";
import { Hold } from "./hold.js";
import type { Ledger } from "./ledger.js";

/** A decision whose charge can be put right afterwards. Only the first `settle` or `cancel` counts. */
export interface Reservation extends Decision {
  /**
   * Gives back what the estimate was over, or takes what it was under, into debt if need be, and frees the
   * slot. A cost left out stays as estimated.
   */
  settle(actualCost?: Cost): Promise<void>;
  /** Gives everything back. */
  cancel(): Promise<void>;
  /** `await using` settles at the estimate. */
  [Symbol.asyncDispose](): Promise<void>;
}

export function reservationOf(ledger: Ledger, steps: readonly Step[], verdicts: Verdict[]): Reservation {
  const decision = new JointVerdict(verdicts);
  const hold = new Hold(ledger, decision.allowed ? steps : []);
  const settle = async (actualCost?: Cost): Promise<void> => {
    const actualOf = readActualCost(actualCost, steps);
    await hold.settle((step) => actualOf(step) ?? step.amount);
  };
  return Object.assign(decision, { settle, cancel: () => settle(0), [Symbol.asyncDispose]: () => settle() });
}
