import type { Algorithm, Rate } from "./algorithm.js";
import { quotient } from "./arithmetic.js";
import { bucket } from "./bucket.js";
import { fixedWindow } from "./fixed-window.js";
import { log } from "./log.js";
import { slidingCounter } from "./sliding-counter.js";

/** `tag` stands for the algorithm in stored keys, so it never changes. */
export const ALGORITHMS = {
  "sliding-window": { tag: "sw", arithmetic: log },
  "sliding-log": { tag: "sl", arithmetic: log },
  "sliding-counter": { tag: "sc", arithmetic: slidingCounter },
  "fixed-window": { tag: "fw", arithmetic: fixedWindow },
  "token-bucket": { tag: "tb", arithmetic: bucket },
  "leaky-bucket": { tag: "lb", arithmetic: bucket },
  // A slot is an entry in an exact log: it lapses after the period, unless it is renewed or refunded first.
  concurrency: { tag: "cc", arithmetic: log },
} as const satisfies Record<string, { tag: string; arithmetic: Algorithm }>;

export type AlgorithmName = keyof typeof ALGORITHMS;

/** Those that limit a rate, and so can stand in for each other. */
export const RATE_ALGORITHMS = (Object.keys(ALGORITHMS) as AlgorithmName[]).filter(
  (name) => name !== "concurrency",
);

/** A limit that has been read and checked. */
export interface Limit {
  readonly name: string;
  readonly algorithm: AlgorithmName;
  readonly limit: number;
  readonly perMs: number;
  readonly burst: number | undefined;
  readonly maxHoldMs?: number;
}

const WINDOW_SLICES = 100;
const DEFAULT_QUEUE_MS = 5000;

function capacityOf({ algorithm, limit, perMs, burst }: Limit): number {
  if (limit === 0) return 0;
  // The request that is leaving comes on top of those that wait.
  if (algorithm === "leaky-bucket") return 1 + (burst ?? quotient(limit, DEFAULT_QUEUE_MS, 0, perMs));
  return burst ?? limit;
}

export function toRate(limit: Limit): Rate {
  const merges = limit.algorithm === "sliding-window" && limit.limit > WINDOW_SLICES;
  return {
    name: limit.name,
    algorithm: ALGORITHMS[limit.algorithm].arithmetic,
    limit: limit.limit,
    perMs: limit.perMs,
    capacity: capacityOf(limit),
    // Two charges in one slice are at most `sliceMs - 1` apart: 1% of the period.
    sliceMs: merges ? Math.floor(limit.perMs / WINDOW_SLICES) + 1 : 1,
    queues: limit.algorithm === "leaky-bucket",
    maxHoldMs: limit.maxHoldMs ?? 0,
  };
}
