import { setTimeout as sleep } from "node:timers/promises";
import type { Progress } from "../progress.js";
import { inferLimit, type ObservedLimit } from "./infer-limit.js";
import type { Answer } from "./load-step.js";
import type { Sender } from "./sender.js";

export interface Limited {
  observed: ObservedLimit;
  retryAfter: {
    seconds: number | null;
    /** `too-short`: a retry then was denied. `too-long`: one over a second earlier passed. */
    verdict: "true" | "too-short" | "too-long" | "missing" | "unchecked";
  };
}

const PRESS_SECONDS = 6;
const PRESS_FACTOR = 1.5;
/** Retry-After is rounded up to a second, so a request that is earlier than it by more must be denied. */
const EARLY_MS = 1300;
/** For a single request to be answered. */
const SPARE_MS = 2000;
const MAX_DRAIN = 1000;

const until = (time: number): Promise<void> => sleep(Math.max(0, time - performance.now()) + 5);

/** A denial that no other request has followed. */
async function lastDenial(sender: Sender): Promise<Answer> {
  for (let sent = 0; sent < MAX_DRAIN && !sender.exceeds(1, SPARE_MS); sent++) {
    const answer = await sender.once();
    if (answer.status === 429) return answer;
  }
  return sender.answers.findLast(({ status }) => status === 429) as Answer;
}

async function checkRetryAfter(sender: Sender, progress: Progress): Promise<Limited["retryAfter"]> {
  const { at, retryAfter: seconds } = await lastDenial(sender);
  if (seconds === undefined) return { seconds: null, verdict: "missing" };
  const waitMs = seconds * 1000;
  if (sender.exceeds(2, waitMs + SPARE_MS)) return { seconds, verdict: "unchecked" };
  progress(() => `Waiting out a Retry-After of ${seconds} s`);
  if (waitMs > EARLY_MS) {
    await until(at + waitMs - EARLY_MS);
    const early = await sender.once();
    // On a busy machine it may not have been early after all.
    if (early.status !== 429)
      return { seconds, verdict: early.at < at + waitMs - 1000 ? "too-long" : "true" };
  }
  await until(at + waitMs);
  return { seconds, verdict: (await sender.once()).status === 429 ? "too-short" : "true" };
}

/** For an endpoint that has answered 429 at this rate: checks its Retry-After, then presses on its limit. */
export async function studyLimit(
  sender: Sender,
  rate: number,
  maxRate: number,
  latencyMs: number,
  progress: Progress,
): Promise<Limited> {
  const retryAfter = await checkRetryAfter(sender, progress);
  const load = { rate: Math.min(maxRate, Math.ceil(rate * PRESS_FACTOR)), seconds: PRESS_SECONDS, latencyMs };
  if (
    retryAfter.verdict === "unchecked" ||
    sender.exceeds(load.rate * load.seconds, load.seconds * 1000 + latencyMs)
  )
    return { observed: inferLimit(sender.answers, []), retryAfter };
  progress(() => "Measuring the limit");
  // The retry that passed is the first request of the new window.
  const from = sender.answers.length - 1;
  await sender.load(load);
  return {
    observed: inferLimit(
      sender.answers,
      sender.answers.slice(from).filter(({ status }, index) => index > 0 || status !== 429),
    ),
    retryAfter,
  };
}
