import { PerformanceObserver } from "node:perf_hooks";
import { setTimeout as sleep } from "node:timers/promises";
import { addresses } from "../support/load.js";

const KEYS = 1_000_000;

/** Runs `work`, which reports spans of time, and gives the longest: whole, and without the garbage collector's part. */
async function longestPause(work) {
  const collections = [];
  const observer = new PerformanceObserver((list) => collections.push(...list.getEntries()));
  observer.observe({ entryTypes: ["gc"] });
  const spans = [];
  await work((start, end) => end - start > 0.2 && spans.push([start, end]));
  await sleep(50);
  observer.disconnect();
  const collecting = (start, end) =>
    collections.reduce(
      (sum, { startTime, duration }) =>
        sum + Math.max(0, Math.min(end, startTime + duration) - Math.max(start, startTime)),
      0,
    );
  const most = (of) => spans.reduce((longest, [start, end]) => Math.max(longest, of(start, end)), 0);
  return {
    own: most((start, end) => end - start - collecting(start, end)),
    "with collections": most((start, end) => end - start),
  };
}

export async function prepare(name) {
  const { createLimiter, memoryStore } = await import("headgate");
  const keys = addresses(name === "evicted" ? 3 * KEYS : KEYS);
  return async () => {
    let skippedMs = 0;
    const store = memoryStore({ clock: () => Date.now() + skippedMs });
    const limiter = createLimiter({ store, limits: "100/hour", onEvent() {} });
    const fill = (report) => {
      for (let index = 0, start = performance.now(); index < keys.length; index++) {
        limiter.checkSync(keys[index]);
        if (index % 100 > 0) continue;
        report(start, performance.now());
        start = performance.now();
      }
    };
    const expire = async (report) => {
      skippedMs = 7_200_000;
      for (let start = performance.now(); store.size > 0; start = performance.now()) {
        await new Promise(setImmediate);
        report(start, performance.now());
      }
    };
    if (name === "expiring") fill(() => {});
    const figures = await longestPause(name === "expiring" ? expire : fill);
    await store.close();
    return figures;
  };
}

const contenders = ["expiring", "evicted"];

export const scenarios = [
  {
    title: "Memory, pauses at 1,000,000 keys",
    unit: "longest, in milliseconds",
    contenders,
    generations: 1,
    rounds: 3,
    warmUpRounds: 0,
    goals: contenders.map((name) => ({
      label: `own pause, ${name}`,
      value: (typical) => typical((of) => of(name).own),
      atMost: 10,
    })),
  },
];
