import { type EventEmitter, setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import autocannon from "autocannon";
import { retryAfterSeconds, type Target } from "./target.js";

/** One answer, or a failure with a status of 0. */
export interface Answer {
  /** On the clock of `performance.now`. */
  readonly at: number;
  readonly status: number;
  readonly latencyMs: number;
  readonly retryAfter: number | undefined;
}

export interface Load {
  /** Requests a second. */
  readonly rate: number;
  readonly seconds: number;
  /** What the latency is expected to be at most, from which follows how many connections the rate needs. */
  readonly latencyMs: number;
  /** Ends the step early if it returns true. */
  readonly until?: (answer: Answer) => boolean;
}

/** autocannon sends a second's requests at that second's start, so this many of it take turns to spread them. */
const MAX_GUNS = 50;
const MAX_CONNECTIONS = 500;
const TIMEOUT_SECONDS = 10;

/** Sends at most `rate` times `seconds` requests, and resolves to their answers in the order in which they came. */
export async function runLoad(target: Target, { rate, seconds, latencyMs, until }: Load): Promise<Answer[]> {
  const guns = Math.min(rate, MAX_GUNS);
  const connections = Math.min(MAX_CONNECTIONS / MAX_GUNS, Math.ceil((2 * rate * latencyMs) / 1000 / guns));
  const startedAt = performance.now();
  const answers: Answer[] = [];
  /** For each connection, when it sent the request that it is waiting for. */
  const unanswered = new Map<EventEmitter, number>();
  let lastCall: ReturnType<typeof setTimeout> | undefined;
  const stopping = new AbortController();
  const { signal } = stopping;

  const take = (status: number, latency: number, retryAfter?: number): void => {
    const answer = { at: performance.now(), status, latencyMs: latency, retryAfter };
    if (answers.push(answer) >= rate * seconds) stopping.abort();
    // Requests that were let in just before must have time to be answered.
    else if (until?.(answer)) lastCall ??= setTimeout(() => stopping.abort(), 2 * latencyMs);
  };

  /** autocannon reconnects in silence when a connection is closed, so a request then shows only as unanswered. */
  function watch(client: EventEmitter): void {
    let retryAfter: number | undefined;
    client.on("request", () => {
      if (unanswered.has(client)) take(0, 0);
      unanswered.set(client, performance.now());
    });
    client.on("headers", ({ headers }: { headers: string[] }) => {
      const at = headers.findIndex((name, index) => index % 2 === 0 && /^retry-after$/i.test(name));
      retryAfter = at < 0 ? undefined : retryAfterSeconds(headers[at + 1]);
    });
    client.on("response", (status: number, _bytes: number, latency: number) => {
      if (unanswered.delete(client)) take(status, latency, retryAfter);
    });
  }

  const patienceMs = Math.max(1000, 4 * latencyMs);

  async function fire(gun: number): Promise<void> {
    await sleep(startedAt + (gun * 1000) / guns - performance.now());
    if (signal.aborted) return;
    const share = Math.floor((rate * (gun + 1)) / guns) - Math.floor((rate * gun) / guns);
    const settings = {
      ...target,
      url: target.url.href,
      setupClient: watch,
      timeout: TIMEOUT_SECONDS,
      sampleInt: 50,
      skipAggregateResult: true,
    };
    const size = { connections: Math.min(connections, share), overallRate: share, amount: share * seconds };
    await new Promise<void>((resolve, reject) => {
      const instance = autocannon({ ...settings, ...size } as autocannon.Options, (error) =>
        error ? reject(error) : resolve(),
      );
      signal.addEventListener("abort", () => instance.stop());
    });
  }

  setMaxListeners(guns, signal);
  const deadline = setTimeout(() => stopping.abort(), seconds * 1000 + latencyMs);
  await Promise.all(Array.from({ length: guns }, (_, gun) => fire(gun))).finally(() =>
    clearTimeout(deadline),
  );
  clearTimeout(lastCall);
  // What has waited this long counts as failed, as of when it was sent.
  const lost = [...unanswered.values()].filter((at) => performance.now() - at > patienceMs);
  return [...answers, ...lost.map((at) => ({ at, status: 0, latencyMs: 0, retryAfter: undefined }))].sort(
    (a, b) => a.at - b.at,
  );
}
