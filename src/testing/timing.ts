import { ok, strictEqual } from "node:assert";
import { setTimeout as sleep } from "node:timers/promises";
import type { Decision } from "../decision.js";
import type { Limiter } from "../limiter/limiter.js";
import { assertHas, atOnce, type Case, forEachAlgorithm } from "./case.js";

// These cases run on the real clock. Each assertion holds however long the machine stalls.

/** Timers and store clocks both round to the millisecond. */
const ROUNDING_MS = 2;

async function spendUntilDenied({ check }: Limiter): Promise<{ denial: Decision; askedAt: number }> {
  for (let tries = 0; tries < 1000; tries++) {
    const askedAt = performance.now();
    const denial = await check("a");
    if (!denial.allowed) return { denial, askedAt };
  }
  throw new Error("1,000 checks in a row were allowed");
}

export const timingCases: Case[] = [
  ...forEachAlgorithm(
    "a retry passes after retryAfterMs and not before",
    async (limiter, sized, clockDoubtMs) => {
      const subject = limiter(sized(2, { per: "200ms" }));
      const { denial, askedAt } = await spendUntilDenied(subject);
      const answeredAt = performance.now();
      await sleep(denial.retryAfterMs / 2);
      const early = await subject.peek("a");
      if (performance.now() + ROUNDING_MS + clockDoubtMs < askedAt + denial.retryAfterMs)
        assertHas(early, { allowed: false });
      await sleep(Math.max(0, answeredAt + denial.retryAfterMs + ROUNDING_MS - performance.now()));
      assertHas(await subject.check("a"), { allowed: true });
    },
  ),

  ...forEachAlgorithm("everything is back after resetMs", async (limiter, sized) => {
    const { check, peek } = limiter(sized(2, { per: "100ms" }));
    await sleep((await check("a", { cost: 2 })).resetMs + ROUNDING_MS);
    assertHas(await peek("a"), { remaining: 2, resetMs: 0 });
  }),

  [
    "a block ends by itself",
    async (limiter) => {
      const { check, block } = limiter("5/h");
      await block("a", "100ms");
      await sleep((await check("a")).retryAfterMs + ROUNDING_MS);
      assertHas(await check("a"), { allowed: true });
    },
  ],

  [
    "a leaky bucket spaces requests evenly",
    async (limiter) => {
      const { check } = limiter({ algorithm: "leaky-bucket", limit: 1, per: "1h", burst: 2 });
      const decisions = await atOnce(4, () => check("a"));
      const delays = decisions.filter(({ allowed }) => allowed).map(({ delayMs }) => delayMs);
      strictEqual(delays.length, 3);
      delays.sort((a, b) => a - b);
      ok(
        delays.every((ms, place) => Math.abs(ms - place * 3_600_000) < 60_000),
        `delays of ${delays} ms`,
      );
    },
  ],
];
