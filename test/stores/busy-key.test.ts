import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { Kind, Operation } from "../../src/algorithms/operation.js";
import { toRate } from "../../src/algorithms/rate.js";
import { runOperation } from "../../src/algorithms/run-operation.js";
import { decodeState, encodeState } from "../../src/algorithms/state-format.js";
import { atOnce, countAllowed } from "../../src/testing/case.js";
import { watchedLimiter } from "../support/outage.js";
import { RAW_STORES, storedKey } from "../support/raw-stores.js";
import { until } from "../support/until.js";

/** Makes the calls in steps a millisecond or more apart, so that each step is an entry of the key's log. */
async function spreadOut(count, perStep, call) {
  const results = [];
  while (results.length < count) {
    results.push(...(await atOnce(perStep, call)));
    await sleep(1);
  }
  return results;
}

/** An hourly log with this many entries, the last of them a few seconds old. To make them by calls takes too long. */
function longLog(limit, entries) {
  const rate = toRate({ name: "1h", algorithm: "sliding-log", limit, perMs: 3_600_000, burst: undefined });
  const [page, now] = [decodeState(Buffer.alloc(0)), Date.now()];
  const charge = new Operation(Kind.Charge, { id: "log" }, rate, "a", 1);
  for (let left = entries; left > 0; left--) runOperation(page, 0, charge, now - 5000 - left, true);
  return encodeState(page, now + rate.perMs);
}

describe.each(RAW_STORES)("one busy key on %s, with default settings", (label, present, start) => {
  const it = test.skipIf(!present);
  let server;
  beforeAll(async () => {
    if (present) server = await start();
  });
  afterAll(() => server?.stop());

  /** What another instance sees. On a busy machine a late reply is written back a moment afterwards. */
  async function expectRemaining(options, remaining) {
    const { peek } = watchedLimiter(server.store(), { ...options, timeout: "10s" });
    await until(async () => (await peek("a")).remaining >= remaining);
    expect(await peek("a")).toMatchObject({ remaining, degraded: false });
  }

  it.each([
    [2000, "oldest"],
    [2000, "newest"],
    [10_000, "newest"],
  ])("%d holders are freed together, the %s first", async (holders, first) => {
    const options = {
      name: `${first}${holders}`,
      limits: { algorithm: "concurrency", limit: 20_000, per: "10m" },
    };
    const { reserve, events } = watchedLimiter(server.store(), options);
    // On Memcached each step reads and writes the whole log.
    const held = await spreadOut(holders, label === "Redis" ? 1 : holders / 1000, () => reserve("a"));
    expect(countAllowed(held)).toBe(holders);
    await expectRemaining(options, 20_000 - holders);
    await Promise.all((first === "oldest" ? held : held.reverse()).map((one) => one.settle()));
    await expectRemaining(options, 20_000);
    expect(events).toEqual([]);
  });

  it("60 reservations in a sliding-log of 20,000 are settled together", async () => {
    const options = { name: "log", limits: { algorithm: "sliding-log", limit: 20_000, per: "1h" } };
    await server.set(storedKey("log", "sliding-log", "a"), longLog(20_000, 19_600));
    const { check, reserve, events } = watchedLimiter(server.store(), options);
    const held = await spreadOut(60, 1, () => reserve("a", { cost: 5 }));
    await spreadOut(100, 1, () => check("a"));
    await Promise.all(held.map((one, index) => one.settle(index % 2 ? 2 : 0)));
    await expectRemaining(options, 20_000 - 19_700 - 30 * 2);
    expect(events).toEqual([]);
  });

  it("a bucket of 10^10 in 30 days, half spent, is back in 15 days", async () => {
    const { check } = watchedLimiter(server.store(), {
      limits: { algorithm: "token-bucket", limit: 1e10, per: "30d" },
    });
    const { resetMs, degraded } = await check("a", { cost: 5e9 });
    expect([Math.round(resetMs / 60_000), degraded]).toEqual([15 * 24 * 60, false]);
  });
});
