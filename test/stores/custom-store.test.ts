import { setImmediate as nextTurn } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { createStore } from "../../src/stores/custom/index.js";
import { atOnce, countAllowed } from "../../src/testing/case.js";
import { conformanceTests } from "../../src/testing/index.js";
import { watchedLimiter } from "../support/outage.js";

/** A database as an outside author would wrap it, from the docs alone. Each call takes a turn of the event loop. */
function database() {
  const rows = new Map();
  const calls = { read: [], write: [], conflicts: 0 };
  let versions = 0;
  const live = (key) => (rows.get(key)?.expiresAt > Date.now() ? rows.get(key) : undefined);
  const connection = {
    async read(keys) {
      calls.read.push(keys);
      const answer = { items: keys.map(live), nowMs: Date.now() };
      await nextTurn();
      return answer;
    },
    async write(writes) {
      await nextTurn();
      calls.write.push(writes.map(({ key }) => key));
      if (writes.some(({ key, version }) => live(key)?.version !== version)) return ++calls.conflicts < 0;
      for (const { key, value, ttlMs } of writes)
        rows.set(key, { value, version: ++versions, expiresAt: Date.now() + ttlMs + 1 });
      return true;
    },
    close() {},
  };
  return { rows, calls, connection, store: () => createStore({ label: "Map", connect: () => connection }) };
}

const TWO = ["user", "org"].map((name, index) => ({ name, limit: 5 + 45 * index, per: "1h" }));

describe("a store made with createStore", () => {
  for (const { name, run } of conformanceTests(database().store)) test.concurrent(name, run);

  test("the checks of one turn share a read and a write, with their keys sorted and each once", async () => {
    const { calls, store } = database();
    const { check, flush } = watchedLimiter(store(), { name: "a", limits: TWO });
    await check({ user: "first", org: "first" });
    // The instance joins its fleet just after its first check.
    while (!calls.write.flat().some((key) => key.includes("$fleet"))) await flush();
    await flush();
    calls.read.length = calls.write.length = 0;
    let user = 20;
    await atOnce(20, () => check({ user: user--, org: "acme" }));
    expect([calls.read.length, calls.write.length]).toEqual([1, 1]);
    expect(calls.write[0]).toEqual([...new Set(calls.write[0])].sort());
    expect(calls.write[0]).toHaveLength(21);
  });

  test("a denial by one of several limits writes nothing", async () => {
    const { calls, store } = database();
    const { check } = watchedLimiter(store(), { limits: TWO });
    await check({ user: "ann", org: "acme" }, { cost: 5 });
    expect(await check({ user: "ann", org: "other" })).toMatchObject({ allowed: false });
    // The instance also writes Headgate's own keys, as it joins its fleet.
    expect(calls.write.filter((keys) => keys.some((key) => !key.includes(":$")))).toHaveLength(1);
  });

  test("four instances with crossing keys admit exactly the limits, through their conflicts", async () => {
    const { calls, store } = database();
    const limiters = [0, 1, 2, 3].map(() =>
      watchedLimiter(store(), { name: "a", limits: TWO, timeout: "10s" }),
    );
    const decisions = await Promise.all(
      limiters.flatMap(({ check }) =>
        Array.from({ length: 1500 }, (_, index) => check({ user: index % 700, org: index % 9 })),
      ),
    );
    expect([countAllowed(decisions), decisions.some(({ degraded }) => degraded)]).toEqual([450, false]);
    const users = await Promise.all(
      Array.from({ length: 700 }, (_, user) => limiters[0].peek({ user, org: 0 })),
    );
    expect(users.reduce((sum, { limits }) => sum + 5 - limits[0].remaining, 0)).toBe(450);
    expect(calls.conflicts).toBeGreaterThan(0);
  });

  test("a value in an unknown format degrades its own key, and no other in the batch", async () => {
    const { rows, store } = database();
    const { check, types } = watchedLimiter(store(), { name: "a", limits: "9/h" });
    rows.set("headgate:a:::sw:1h::junk", { value: Buffer.alloc(81, 1), version: 0, expiresAt: Infinity });
    const decisions = await Promise.all([check("junk"), check("good")]);
    expect([decisions.map(({ degraded }) => degraded), types()]).toEqual([
      [true, false],
      ["store-unreadable"],
    ]);
  });

  test.each([
    [{ read: async () => [] }, /Mine .* read\(\) must resolve to \{ items, nowMs \}/],
    [{ write: async () => {} }, /write\(\) must resolve to true or false/],
    [{ read: () => Promise.reject() }, /is down: undefined/],
  ])("a function that breaks the contract is an outage that says so: %#", async (broken, message) => {
    const store = createStore({ label: "Mine", connect: () => ({ ...database().connection, ...broken }) });
    const { check, events } = watchedLimiter(store, { limits: "9/h" });
    expect(await check("a")).toMatchObject({ degraded: true });
    expect(events[0].message).toMatch(message);
  });

  test("an async connect is refused", () => {
    const store = createStore({ label: "Mine", connect: async () => database().connection });
    expect(() => watchedLimiter(store, { limits: "9/h" })).toThrow(/connect\(\) is a promise/);
  });

  test.each([
    [{ label: "Mine" }, /connect is missing/],
    [{ connect() {} }, /label is missing/],
    [{ label: "Mine", connect() {}, servers: [] }, /servers is not known/],
  ])("bad options fail at creation: %#", (options, message) => {
    expect(() => createStore(options)).toThrow(message);
  });
});
