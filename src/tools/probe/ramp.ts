import { setTimeout as sleep } from "node:timers/promises";
import { formatNumber } from "../../view/text.js";
import type { Progress } from "../progress.js";
import type { Answer } from "./load-step.js";
import type { Sender } from "./sender.js";

export interface RampOptions {
  readonly startRate: number;
  readonly maxRate: number;
  /** How long each step is measured, after a second to settle. */
  readonly stepSeconds: number;
  /** The target for the 99th percentile. */
  readonly latencyMs: number;
  /** The target for failures and answers other than 2xx, in percent. */
  readonly errors: number;
}

export interface Step {
  rate: number;
  /** Good answers a second. */
  served: number;
  p50Ms: number;
  p99Ms: number;
  errors: number;
  /** What it broke. `probe` means that this process could not send faster. */
  broke: "latency" | "errors" | "throughput" | "limit" | "probe" | null;
}

export interface Ramp {
  steps: Step[];
  /** `found` if it closed in on the highest rate that holds. */
  ended: "found" | "down" | "limit" | "probe" | "rate" | "time" | "requests";
}

/** A step holds if this share of its rate was served. */
const SERVED_SHARE = 0.96;
/** The search ends when the rates that held and broke are this close. */
const PRECISION = 1.07;
const SATURATED = 0.9;
/** For the server to work off what a broken step left it. */
const REST_MS = 500;

export const isGood = ({ status }: Answer): boolean => status >= 200 && status < 300;

function judge(rate: number, answers: Answer[], from: number, busy: boolean, options: RampOptions): Step {
  const seconds = options.stepSeconds;
  const measured = answers.filter(({ at }) => at >= from && at < from + seconds * 1000);
  const good = measured.filter(isGood);
  // A step that a limit or failures cut short has only its first answers to show.
  const shown = measured.length > 0 ? measured : answers;
  const latencies = Float64Array.from(shown.filter(isGood), ({ latencyMs }) => latencyMs).sort();
  const percentile = (share: number): number =>
    Math.round((latencies[Math.floor((latencies.length - 1) * share)] ?? 0) * 10) / 10;
  const errors =
    (100 * shown.filter((answer) => !isGood(answer) && answer.status !== 429).length) /
    Math.max(1, shown.length);
  const step = {
    rate,
    served: good.length / seconds,
    p50Ms: percentile(0.5),
    p99Ms: percentile(0.99),
    errors,
  };
  // One answer may fall just outside the measured time.
  const fellBehind = good.length === 0 || measured.length + 1 < rate * seconds * SERVED_SHARE;
  const slow = step.p99Ms > options.latencyMs;
  if (answers.some(({ status }) => status === 429)) return { ...step, broke: "limit" };
  if (errors > options.errors) return { ...step, broke: "errors" };
  if (busy && (slow || fellBehind)) return { ...step, broke: "probe" };
  return { ...step, broke: slow ? "latency" : fellBehind ? "throughput" : null };
}

async function isDown(sender: Sender): Promise<boolean> {
  for (let tries = 0; tries < 3 && !sender.exceeds(1, REST_MS); tries++) {
    await sleep(REST_MS);
    if (await sender.once().catch(() => undefined)) return false;
  }
  return !sender.exceeds(1, REST_MS);
}

/** Doubles the rate until a target breaks, then halves the gap. A rate must break twice to end the search. */
export async function ramp(
  sender: Sender,
  idleLatencyMs: number,
  options: RampOptions,
  progress: Progress,
): Promise<Ramp> {
  const steps: Step[] = [];
  let held = 0;
  let latencyMs = idleLatencyMs;
  for (let rate = Math.min(options.startRate, options.maxRate); ; ) {
    const settleSeconds = 1 + Math.floor(latencyMs / 500);
    const seconds = settleSeconds + options.stepSeconds;
    const bound = sender.exceeds(rate * seconds, seconds * 1000 + latencyMs + REST_MS);
    if (bound) return { steps, ended: bound };
    progress(() => `Trying ${formatNumber(rate)} requests a second`);
    const [from, loop] = [performance.now() + settleSeconds * 1000, performance.eventLoopUtilization()];
    const answers = await sender.load({ rate, seconds, latencyMs, until: ({ status }) => status === 429 });
    const busy = performance.eventLoopUtilization(loop).utilization > SATURATED;
    const step = judge(rate, answers, from, busy, options);
    steps.push(step);
    if (step.broke === "limit" || step.broke === "probe") return { steps, ended: step.broke };
    if (step.broke && (await isDown(sender))) return { steps, ended: "down" };
    if (!step.broke) [held, latencyMs] = [rate, Math.max(1, step.p50Ms)];
    if (held === options.maxRate) return { steps, ended: "rate" };

    const breaks = steps.filter((one) => one.broke && one.rate > held).map((one) => one.rate);
    const broken = Math.min(...breaks);
    const isClose = broken <= Math.max(held * PRECISION, held + 1);
    if (isClose && breaks.filter((one) => one === broken).length > 1) return { steps, ended: "found" };
    if (broken === Infinity) rate = Math.min(2 * held, options.maxRate);
    else rate = isClose ? broken : Math.round((held + broken) / 2);
  }
}
