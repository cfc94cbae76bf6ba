import type { Answer } from "./load-step.js";
import { isGood } from "./ramp.js";

export interface ObservedLimit {
  requests: number;
  /** `null` if nothing came back while the probe ran, and the server did not say when it would. */
  perMs: number | null;
  /** It is the mean of a few seconds, from a server that gave no Retry-After: the limit may have a longer window. */
  rough?: boolean;
}

const PERIODS_MS = [1, 2, 3, 4, 5, 6, 10, 15, 20, 30, 60, 120, 300, 600, 900, 1800, 3600, 86_400].map(
  (seconds) => seconds * 1000,
);
/** The times here are the client's, so counts at the edge of a span can be off by this share. */
const AGREEMENT = 0.9;

/** How many of the sorted times are in the span of `perMs` that ends at each of the sorted ends. */
function countsBefore(ends: number[], times: number[], perMs: number): number[] {
  let [from, to] = [0, 0];
  return ends.map((end) => {
    while (times[to] <= end) to++;
    while (times[from] <= end - perMs) from++;
    return to - from;
  });
}

/** The sliding window that explains the answers: about the same count stands before each denial, and never more. */
function slidingWindow(all: Answer[]): ObservedLimit | undefined {
  const passes = all.filter(isGood).map(({ at }) => at);
  const denials = all.filter(({ status }) => status === 429).map(({ at }) => at);
  // No window asks for a wait longer than itself.
  const leastMs = 1000 * all.reduce((most, { retryAfter = 0 }) => Math.max(most, retryAfter), 0);
  for (const perMs of PERIODS_MS.filter(
    (period) => period >= leastMs && period < (passes.at(-1) ?? 0) - passes[0],
  )) {
    const counts = Uint32Array.from(countsBefore(denials, passes, perMs)).sort();
    const most = countsBefore(passes, passes, perMs).reduce((a, b) => Math.max(a, b));
    const [low, usual] = [counts[Math.floor(counts.length / 50)], counts[counts.length >> 1]];
    if (low > 0 && low >= Math.floor(most * AGREEMENT)) return { requests: usual, perMs };
  }
  return undefined;
}

/** Retry-After is rounded up, so a span that ends with one is up to a second too long. */
function likelyPeriod(ms: number): number {
  return (
    PERIODS_MS.find((period) => period > ms * 0.98 - 1200 && period < ms + 200) ??
    Math.max(1, Math.floor(ms / 1000)) * 1000
  );
}

/** What passed from `answers[0]` until the first denial, and the time until more was to pass. */
function firstWindow(answers: Answer[]): ObservedLimit {
  const denial = answers.find(({ status }) => status === 429) as Answer;
  const requests = answers.filter(
    (answer) => isGood(answer) && answer.at - answer.latencyMs < denial.at + 100,
  ).length;
  const { retryAfter } = denial;
  return {
    requests,
    perMs:
      retryAfter === undefined
        ? null
        : likelyPeriod(denial.at - answers[0].at + answers[0].latencyMs + retryAfter * 1000),
  };
}

/** Works out a limit from all of a probe's answers. `pressed` are the last of them, under more load than it allows. */
export function inferLimit(all: Answer[], pressed: Answer[]): ObservedLimit {
  const denials = pressed.filter(({ status }) => status === 429);
  if (denials.length === 0 || !pressed.some(isGood)) return firstWindow(all);
  const sliding = slidingWindow(all);
  if (sliding) return sliding;
  if ((denials[0].retryAfter ?? 0) > 2) return firstWindow(pressed);
  // A bucket, or a short fixed window: count whole seconds, from when its burst was spent.
  const seconds = Math.max(1, 2 * Math.floor(((pressed.at(-1) as Answer).at - denials[0].at) / 2000));
  const passes = pressed.filter(
    (answer) => isGood(answer) && answer.at > denials[0].at && answer.at <= denials[0].at + seconds * 1000,
  );
  if (passes.length === 0) return firstWindow(pressed);
  const rough = denials[0].retryAfter === undefined;
  return passes.length < seconds
    ? { requests: passes.length, perMs: seconds * 1000, rough }
    : { requests: Math.round(passes.length / seconds), perMs: 1000, rough };
}
