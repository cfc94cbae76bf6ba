// Listing on real stores, and through the admin API and the command.
import { describe, expect, onTestFinished, test } from "vitest";
import { createLimiter, memoryStore } from "../../src/index.js";
import { scan } from "../../src/stores/redis/listing.js";
import { ioredisConnection } from "../../src/stores/redis/user-client.js";
import { headgate } from "../support/command.js";
import { hasRedis, startRedis } from "../support/redis-server.js";
import { startService } from "../support/service.js";
import { STORE_SERVERS } from "../support/store-servers.js";
import { until } from "../support/until.js";

/** A year that began yesterday does not end during a test. */
const QUOTA = {
  name: "quota",
  limit: 1000,
  per: "year",
  anchor: new Date(Date.now() - 86_400_000).toISOString(),
};
const numbered = (count, start) => Array.from({ length: count }, (_, index) => `${start}${index}`);

async function limiterOn(kind, options) {
  const server = await STORE_SERVERS[kind]?.start();
  const { [`${kind}Store`]: makeStore = memoryStore } = server
    ? await import(`../../src/stores/${kind}/index.ts`)
    : {};
  const store = makeStore(STORE_SERVERS[kind]?.optionsOf(server));
  const limiter = createLimiter({
    name: "a*",
    store,
    limits: ["999/hour", QUOTA],
    timeout: "30s",
    onEvent() {},
    ...options,
  });
  onTestFinished(() => limiter.close().finally(server?.stop));
  return { server, limiter };
}

for (const kind of ["memory", "redis", "postgres", "sqlite"])
  test.runIf(STORE_SERVERS[kind]?.present ?? true)(
    `${kind} lists each key once, while keys are added`,
    async () => {
      const { limiter } = await limiterOn(kind);
      const keys = [...numbered(kind === "memory" ? 16_000 : 2100, "k"), ...numbered(300, "Müller & 子 ")];
      await Promise.all(keys.map((key) => limiter.check(key)));
      const seen = [];
      for await (const { key, spent } of limiter.listUsage()) {
        if (spent === 1 && !key.startsWith("new")) seen.push(key);
        if (spent === 1 && seen.length === 1)
          await Promise.all(numbered(1000, `new${key}`).map((one) => limiter.check(one)));
      }
      expect(seen.sort()).toEqual(keys.sort());
    },
  );

test.runIf(STORE_SERVERS.memcached.present)("a store that cannot list says so", async () => {
  const { limiter } = await limiterOn("memcached");
  await expect(limiter.listUsage().next()).rejects.toThrow(
    /Memcached cannot list its keys\. Call usage\(key\)/,
  );
});

describe.runIf(hasRedis)("on Redis", () => {
  test("a key is listed once though the table shrinks under the scan", async () => {
    const { admin, stop } = await startRedis({ args: ["--enable-debug-command", "yes"] });
    onTestFinished(stop);
    const [kept, dropped] = [numbered(1500, "p:id:"), numbered(40_000, "other")];
    const selection = { prefix: "id:", idIn: () => "id", takes: () => true };
    const tableSize = async () => Number(/table size: (\d+)/.exec(await admin.debug("HTSTATS", 0))[1]);
    await admin.mset([...kept, ...dropped].flatMap((key) => [key, "v"]));
    const seen = [];
    for await (const page of scan({ ...ioredisConnection(admin), drops: () => 0 }, "p:", 0, selection)) {
      if (seen.length === 0 && (await admin.del(dropped)) > 0)
        await until(async () => (await tableSize()) < 8192);
      seen.push(...page.map(({ key }) => `p:${key}`));
    }
    expect(seen.sort()).toEqual(kept.sort());
  });

  test("usage leaves out the units that this instance has prefetched", async () => {
    const { limiter } = await limiterOn("redis", { limits: { ...QUOTA, limit: 1e9 }, prefetch: true });
    let checks = 0;
    await until(async () => {
      checks += (await Promise.all(numbered(50, "").map(() => limiter.check("a")))).length;
      return checks >= 500;
    });
    expect((await limiter.usage("a"))[0].spent).toBe(checks);
  });

  test("a store that is down gives an error, and no figure", async () => {
    const { limiter, server } = await limiterOn("redis", { timeout: "200ms" });
    await limiter.check("a");
    await server.stop();
    await until(async () => (await limiter.check("a")).degraded);
    await expect(limiter.usage("a")).rejects.toThrow(/usage cannot be read from Redis at 127.0.0.1:\d+: /);
    await expect(limiter.listUsage().next()).rejects.toThrow(/usage cannot be read/);
  });
});

test("the admin API and the command give a table, JSON, and CSV in which a key stays text", async () => {
  const rules = ["api", "exports"].map((name) => ({ name, match: false, by: "user", limits: QUOTA }));
  const { check, admin, facts } = await startService({ rules });
  const run = (...args) =>
    headgate(["usage", ...args, "--admin-url", facts.adminUrl, "--admin-token", facts.adminToken]);
  expect((await admin("/api/usage")).json).toEqual([]);
  const keys = ['=HYPERLINK("x")\nb', "+1", "Müller, AG"];
  for (const key of keys) await check({ rule: "api", key, cost: 3 });
  await check({ rule: "exports", key: "+1" });

  const [table, json, csv, bad] = await Promise.all([
    run("+1", "--period", "this"),
    run("--json"),
    run("--csv", "--rule", "api", "--period", "this"),
    run("--rule", "nope"),
  ]);
  expect(table.stdout).toMatch(/Rule +Key.*\n +api +\+1 +quota .* 3 +0\n +exports +\+1 +quota .* 1 +0\n$/);
  expect(json.json).toEqual((await admin("/api/usage")).json);
  expect(json.json).toHaveLength(8);
  const { start, end } = json.json[0];
  const rest = `,quota,${new Date(start).toISOString()},${new Date(end).toISOString()},3,0\r\n`;
  expect(csv.stdout).toBe(
    `\ufeffrule,key,name,start,end,spent,granted\r\napi,"'=HYPERLINK(""x"")\nb"${rest}api,"'+1"${rest}api,"Müller, AG"${rest}`,
  );
  expect((await admin("/api/usage?format=csv&rule=api&period=this")).text).toBe(csv.stdout.slice(1));
  expect([bad.code, bad.stderr]).toEqual([1, expect.stringMatching(/--rule is "nope"/)]);
  expect((await admin("/api/usage?period=last")).json.map(({ end: ended }) => ended)).toEqual(
    Array(4).fill(start),
  );
  expect((await admin("/api/usage?peroid=last")).status).toBe(400);
});
