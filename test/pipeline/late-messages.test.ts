// Exact orders of late and lost messages, which the simulation meets only in one seed of thousands.
import { expect, test } from "vitest";
import { createLimiter } from "../../src/index.js";
import { STORE_KINDS } from "../simulation/network/stores.js";
import { onFakeClock } from "../support/fake-clock.js";
import { FACTORIES, Link, Server, sleep } from "../support/simulated-store.js";

const RECOVERY_MS = 8000;
const LOG = { algorithm: "sliding-log", limit: 1000, per: "1h" };

/** `start` makes an instance with its `link`. The server's clock is `server.aheadMs` ahead. */
function scene(title, kind, work) {
  test(title, () =>
    onFakeClock(1, async () => {
      const server = Object.assign(new Server(() => Date.now() + server.aheadMs), { aheadMs: 0 });
      const started = [];
      function start(limits = "1000/month") {
        const link = new Link(kind.endsWith("redis"));
        const store = STORE_KINDS[kind](FACTORIES, [{ server, link }]);
        started.push({ ...createLimiter({ name: "late", store, limits, onEvent() {} }), link, store });
        return started.at(-1);
      }
      await work(start, server).finally(() => Promise.all(started.map((one) => one.close())));
    }),
  );
}

/** Delays or loses one message: that way of the link's next call of this name on the key. */
function meddleOnce(link, way, name, key, delay) {
  let chosen;
  link.onCall = (call) => {
    if (call.name === name && call.keys.some((stored) => stored.endsWith(key))) chosen ??= call;
  };
  link.meddle = (itsWay, itsName) => {
    if (!chosen || itsWay !== way || itsName !== name || (way === "reply" && chosen.ranAt === Infinity))
      return 1;
    link.onCall = link.meddle = undefined;
    return delay;
  };
}

scene(
  "a call that its client has resent runs once, though its first copy comes last",
  "ioredis",
  async (start) => {
    const one = start();
    await one.check("ann");
    await sleep(100);
    meddleOnce(one.link, "request", "write", "ann", 200);
    const spending = one.spend("ann", 10);
    await sleep(10);
    one.link.reconnect();
    await spending;
    for (let checks = 0; checks < 10; checks++) await one.check("bob");
    await sleep(RECOVERY_MS);
    expect((await start().peek("ann")).used).toBe(11);
  },
);

scene(
  "asking about a lost charge does not run it, so a reset behind it keeps its time",
  "node-redis",
  async (start) => {
    const one = start();
    // A long timeout gives a call a long deadline.
    const patient = createLimiter({
      name: "late",
      store: one.store,
      limits: LOG,
      timeout: "2s",
      onEvent() {},
    });
    const other = start(LOG);
    await Promise.all([patient.check("ann"), other.check("ann")]);
    await one.close();
    meddleOnce(one.link, "request", "write", "ann", "lost");
    const checking = patient.check("ann");
    await sleep(10);
    Object.assign(one.link, { cut: "reset" }).reconnect();
    await checking;
    await patient.reset("ann");
    await sleep(100);
    await other.spend("ann", 30);
    one.link.mend();
    await sleep(RECOVERY_MS);
    await patient.close();
    expect((await other.peek("ann")).used).toBe(30);
  },
);

scene("an unblock that is owed waits for a block that is still on its way", "createStore", async (start) => {
  const one = start();
  await one.check("ann");
  meddleOnce(one.link, "reply", "write", "ann", 5000);
  const resetting = one.reset("ann");
  await sleep(60);
  const blocking = one.block("ann", "1h");
  await resetting;
  await sleep(50);
  await one.unblock("ann");
  // Other answers keep the circuit breaker closed.
  for (let checks = 0; checks < 20; checks++) await one.check("bob").then(() => sleep(20));
  await blocking;
  await sleep(RECOVERY_MS);
  expect((await start().peek("ann")).reason).toBe("ok");
});

scene(
  "a late read that a write-back has overtaken leaves no denial in the cache",
  "casStore",
  async (start) => {
    const one = start();
    await one.block("ann", "1h");
    await sleep(100);
    meddleOnce(one.link, "reply", "read", "ann", 450);
    const unblocking = one.unblock("ann");
    await sleep(50);
    await Promise.all([one.check("ann"), unblocking]);
    await sleep(50);
    expect((await one.check("ann")).reason).toBe("ok");
  },
);

scene("a lost reading of the clock does not hold up records for good", "casStore", async (start) => {
  const one = start();
  await one.check("ann");
  await sleep(10_000);
  one.link.meddle = (_way, name) => (name === "time" ? "lost" : 1);
  await expect(one.usage("ann")).rejects.toThrow(/cannot be read/);
  one.link.meddle = undefined;
  await sleep(1500);
  expect((await one.usage("ann"))[0].spent).toBe(1);
});

scene(
  "what was seen last is put back, though the store's clock steps meanwhile",
  "node-redis",
  async (start, server) => {
    const [early, late] = [start(), start()];
    await early.spend("ann", 10);
    await sleep(300);
    await late.spend("ann", 5);
    await sleep(300);
    early.link.cut = "reset";
    server.restart();
    for (const { link } of [early, late]) link.reconnect();
    await late.check("bob");
    await sleep(500);
    server.aheadMs = 2000;
    early.link.mend();
    await early.check("bob");
    await sleep(RECOVERY_MS);
    expect((await start().peek("ann")).used).toBe(15);
  },
);

scene(
  "a first reply that has waited for the connection does not move what is written back",
  "ioredis",
  async (start) => {
    const one = start(LOG);
    meddleOnce(one.link, "request", "write", "$fleet:late", "lost");
    await one.reserve("ann");
    const chargedAt = Date.now();
    await sleep(2000);
    one.link.reconnect();
    await sleep(RECOVERY_MS);
    const { used, resetMs } = await start(LOG).peek("ann");
    expect(used).toBe(1);
    expect(Math.abs(Date.now() + resetMs - (chargedAt + 3_600_000))).toBeLessThan(500);
  },
);

const LATE_CALLS = {
  check: (one) => one.check("ann", { cost: 5 }),
  reserve: (one) => one.reserve("ann", { cost: 5 }),
  spend: (one) => one.spend("ann", 5),
  block: (one) => one.block("ann", "1h"),
  grant: (one) => one.grant("ann", 5),
};

// The call times out after 250 ms, and runs after 400. The reset is asked for between the two.
for (const kind of ["node-redis", "createStore"])
  for (const limits of [LOG, "1000/month"])
    for (const [name, call] of Object.entries(LATE_CALLS))
      for (const afterMs of name === "grant" ? [500] : [50, 152, 500])
        scene(
          `a reset undoes a late ${name}, and not what is spent ${afterMs} ms after the reset: ${kind}, ${limits.algorithm ?? limits}`,
          kind,
          async (start) => {
            const [one, other] = [start(limits), start(limits)];
            await one.check("ann", { cost: 7 });
            await other.peek("ann");
            await sleep(2000);
            meddleOnce(one.link, "request", "write", "ann", 400);
            await call(one);
            expect(await one.reset("ann")).toBe(false);
            await sleep(afterMs);
            await other.spend("ann", 30);
            await sleep(RECOVERY_MS);
            expect(await start(limits).peek("ann")).toMatchObject({ reason: "ok", used: 30, remaining: 970 });
          },
        );

for (const kind of ["node-redis", "createStore"])
  scene(`a short block on a spent quota is put back for no longer: ${kind}`, kind, async (start, server) => {
    const one = start();
    await one.spend("ann", 1000);
    await one.block("ann", "20s");
    await sleep(2000);
    expect((await one.check("ann")).reason).toBe("blocked");
    server.restart();
    one.link.reconnect();
    await one.check("bob");
    await sleep(RECOVERY_MS);
    expect((await start().peek("ann")).reason).toBe("blocked");
    await sleep(20_000);
    expect(await start().grant("ann", 10)).toMatchObject({ reason: "ok", remaining: 10 });
  });

scene("and it lasts no longer in an outage", "node-redis", async (start) => {
  const one = start();
  await one.spend("ann", 1000);
  await one.block("ann", "5s");
  await sleep(2000);
  await one.check("ann");
  Object.assign(one.link, { cut: "reset" }).reconnect();
  await sleep(RECOVERY_MS);
  expect(await one.check("ann")).toMatchObject({ reason: "limit", degraded: true });
  one.link.mend();
});
