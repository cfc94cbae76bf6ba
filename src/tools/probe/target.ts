import { request } from "undici";
import type { Answer } from "./load-step.js";

/** The request that a probe repeats. */
export interface Target {
  readonly url: URL;
  readonly method: string;
  readonly headers: Record<string, string>;
  readonly body: string | undefined;
}

const TIMEOUT_MS = 10_000;

/** The header holds seconds or a date. */
export function retryAfterSeconds(value: string | undefined): number | undefined {
  if (value === undefined) return undefined;
  const seconds = /^\s*\d+(\.\d+)?\s*$/.test(value)
    ? Number(value)
    : Math.ceil((Date.parse(value) - Date.now()) / 1000);
  return Number.isNaN(seconds) ? undefined : Math.max(0, seconds);
}

/** Sends it once. Unlike the load, this checks the server's certificate; neither follows a redirect. */
export async function sendOnce({ url, ...options }: Target, timeLeftMs: number): Promise<Answer> {
  const sentAt = performance.now();
  const timeoutMs = Math.max(1, Math.ceil(Math.min(TIMEOUT_MS, timeLeftMs)));
  let interim: number | undefined;
  const onInfo = (info: { statusCode: number }): void => {
    interim = info.statusCode;
  };
  const { statusCode, headers, body } = await request(url, {
    ...options,
    onInfo,
    signal: AbortSignal.timeout(timeoutMs),
  }).catch(({ name, message, code }: NodeJS.ErrnoException) => {
    throw new Error(
      `${url.origin} does not answer${name === "TimeoutError" ? ` within ${timeoutMs} ms` : `: ${message || code}`}.`,
    );
  });
  await body.dump();
  if (interim)
    throw new Error(
      `it sends a ${interim} before its answer, which the load cannot follow. Probe an endpoint without.`,
    );
  const at = performance.now();
  return {
    at,
    status: statusCode,
    latencyMs: at - sentAt,
    retryAfter: retryAfterSeconds(headers["retry-after"]?.toString()),
  };
}
