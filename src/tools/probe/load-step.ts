import { setMaxListeners } from "node:events";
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
  const stopping = new AbortController();
  const { signal } = stopping;

  const take = (status: number, latency: number, retryAfter?: number): void => {
    const answer = { at: performance.now(), status, latencyMs: latency, retryAfter };
    if (answers.push(answer) >= rate * seconds || until?.(answer)) stopping.abort();
  };

  async function fire(gun: number): Promise<void> {
    await sleep(startedAt + (gun * 1000) / guns - performance.now());
    if (signal.aborted) return;
    const share = Math.floor((rate * (gun + 1)) / guns) - Math.floor((rate * gun) / guns);
    let retryAfter: number | undefined;
    const setupClient = (client: autocannon.Client): void =>
      void client.on("headers", (head) => {
        const { statusCode, headers } = head as unknown as { statusCode: number; headers: string[] };
        const at =
          statusCode === 429
            ? headers.findIndex((name, index) => index % 2 === 0 && /^retry-after$/i.test(name))
            : -1;
        retryAfter = at < 0 ? undefined : retryAfterSeconds(headers[at + 1]);
      });
    const settings = {
      ...target,
      url: target.url.href,
      setupClient,
      timeout: TIMEOUT_SECONDS,
      sampleInt: 50,
      skipAggregateResult: true,
    };
    const size = { connections: Math.min(connections, share), overallRate: share, amount: share * seconds };
    await new Promise<void>((resolve, reject) => {
      const instance = autocannon({ ...settings, ...size } as autocannon.Options, (error) =>
        error ? reject(error) : resolve(),
      );
      instance.on("response", (_client, status, _bytes, latency) => take(status, latency, retryAfter));
      instance.on("reqError", () => take(0, 0));
      signal.addEventListener("abort", () => instance.stop());
    });
  }

  setMaxListeners(guns, signal);
  const deadline = setTimeout(() => stopping.abort(), seconds * 1000 + latencyMs);
  await Promise.all(Array.from({ length: guns }, (_, gun) => fire(gun))).finally(() =>
    clearTimeout(deadline),
  );
  return answers;
}
