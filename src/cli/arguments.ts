import { InvalidArgumentError } from "commander";
import { formatDuration, parseDuration } from "../options/duration.js";

// Parsers of option values. Commander puts the option and the value before each message.

export function whole(min: number, max: number): (text: string) => number {
  return (text) => {
    const value = /^\d[\d,_]*$/.test(text) ? Number(text.replace(/[,_]/g, "")) : Number.NaN;
    if (value >= min && value <= max) return value;
    throw new InvalidArgumentError(`Give a whole number from ${min} to ${max.toLocaleString("en-US")}.`);
  };
}

export const port = whole(0, 65_535);

export function durationMs(maxMs: number, leastMs = 1): (text: string) => number {
  return (text) => {
    const ms = parseDuration(text, leastMs);
    if (typeof ms === "string") throw new InvalidArgumentError(ms);
    if (ms > maxMs) throw new InvalidArgumentError(`The most is ${formatDuration(maxMs)}.`);
    return ms;
  };
}

export function httpUrl(text: string): URL {
  const url = URL.parse(text);
  if (url && /^https?:$/.test(url.protocol)) return url;
  throw new InvalidArgumentError("Give a URL that starts with http:// or https://.");
}

export function origin(text: string): URL {
  const url = httpUrl(text);
  if (url.href === `${url.origin}/`) return url;
  throw new InvalidArgumentError(
    "Give only the scheme, the host and the port: each request keeps its own path.",
  );
}
