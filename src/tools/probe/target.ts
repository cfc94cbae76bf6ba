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
export async function sendOnce({ url, ...options }: Target): Promise<Answer> {
  const sentAt = performance.now();
  try {
    const { statusCode, headers, body } = await request(url, {
      ...options,
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    await body.dump();
    const at = performance.now();
    return {
      at,
      status: statusCode,
      latencyMs: at - sentAt,
      retryAfter: retryAfterSeconds(headers["retry-after"]?.toString()),
    };
  } catch (error) {
    const { message, code } = error as NodeJS.ErrnoException;
    throw new Error(`${url.origin} does not answer: ${message || code}.`);
  }
}
