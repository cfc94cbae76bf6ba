import { expect, test } from "vitest";
import { History } from "../../src/algorithms/history.js";
import { createLimiter, memoryStore } from "../../src/index.js";
import { randomFrom } from "../support/logs.js";
import { runProgram } from "../support/run-program.js";

const PRELUDE = `const { createLimiter, memoryStore } = await import("headgate");
  const inUse = () => { gc(); gc(); const { heapUsed, arrayBuffers } = process.memoryUsage(); return heapUsed + arrayBuffers; };`;
const figureOf = async (source, flags = []) =>
  JSON.parse((await runProgram(PRELUDE + source, { flags: ["--expose-gc", ...flags] })).stdout);

/** Each client comes back in every slice, for two and a half periods. */
const returning = (clients, rounds = 250) => `let now = 1.8e12;
  const store = memoryStore({ clock: () => now });
  const events = [];
  const { checkSync } = createLimiter({ store, limits: "1000/minute", onEvent: ({ message }) => events.push(message) });
  const before = inUse();
  for (let round = 0; round < ${rounds}; round++, now += 601) for (let client = 0; client < ${clients}; client++) checkSync("c" + client);`;

test("a client that keeps coming back takes under 1,200 bytes", async () => {
  // Among fewer clients, the code that V8 compiles meanwhile adds up to 100 bytes to each.
  expect(await figureOf(`${returning(20_000)} console.log((inUse() - before) / store.size);`)).toBeLessThan(
    1200,
  );
});

test("more such clients than the heap holds are evicted, and the process lives", async () => {
  const [size, [message]] = await figureOf(
    `${returning(22_000, 100)} console.log(JSON.stringify([store.size, events]));`,
    ["--max-old-space-size=20", "--max-semi-space-size=2"],
  );
  expect(size).toBeGreaterThan(5000);
  expect(message).toMatch(/full at \d+ MB .* Raise maxBytes/);
});

test("limiters with a store each share the old generation evenly, with keys of two bytes a character", async () => {
  const source = `const stores = [0, 1, 2, 3].map(() => memoryStore());
    for (const store of stores) {
      const { checkSync } = createLimiter({ store, limits: "10/hour", onEvent() {} });
      for (let client = 0; client < 40_000; client++) checkSync(String(client).padStart(120, "語"));
    }
    console.log(JSON.stringify(stores.map(({ size }) => size)));`;
  const sizes = await figureOf(source, ["--max-old-space-size=48", "--max-semi-space-size=32"]);
  expect(Math.min(...sizes)).toBeGreaterThan(13_000);
  expect(Math.max(...sizes)).toBeLessThan(16_000);
});

test("the store's count of its bytes comes back to nothing", async () => {
  let now = 1.8e12;
  const events = [];
  const { checkSync, reset } = createLimiter({
    store: memoryStore({ clock: () => now, maxBytes: 100_000 }),
    limits: "1000/minute",
    onEvent: (event) => events.push(event),
  });
  for (let life = 0; life < 40; life++) {
    for (let round = 0; round < 50; round++, now += 601)
      for (let client = 0; client < 50; client++) checkSync(`${life}-${client}`);
    for (let client = 0; client < 50; client++) await reset(`${life}-${client}`);
  }
  expect(events).toEqual([]);
});

test.each([
  ["in memory", "{}"],
  [
    "in the fallback",
    '{ name: "a", store: (await import("headgate/redis")).redisStore({ url: "redis://127.0.0.1:" + port }), onEvent() {} }',
  ],
])("a key that is sliced from a cookie keeps only itself alive, %s", async (_, options) => {
  const source = `const server = (await import("node:net")).createServer((socket) => socket.destroy()).listen(0, "127.0.0.1").unref();
    await new Promise((resolve) => server.once("listening", resolve));
    const { port } = server.address();
    const { check } = createLimiter({ limits: "10/hour", ...${options} });
    await check("warm");
    const before = inUse();
    for (let client = 0; client < 3000; client++) await check(Buffer.alloc(8192, client + ";").toString().slice(100, 132));
    console.log((inUse() - before) / 3000);
    await check("kept");`;
  expect(await figureOf(source)).toBeLessThan(1500);
});

test("the first request's async context is freed", async () => {
  const source = `const storage = new (await import("node:async_hooks")).AsyncLocalStorage();
    const { checkSync } = createLimiter({ limits: "10/hour" });
    const context = (() => { const request = {}; storage.run(request, () => checkSync("a")); return new WeakRef(request); })();
    await new Promise((resolve) => setTimeout(resolve, 10));
    inUse();
    console.log(JSON.stringify([context.deref() === undefined, checkSync("a").used]));`;
  expect(await figureOf(source)).toEqual([true, 2]);
});

test.each([2047, 2048, 1e15])("a history answers as a list would, with up to %i units an entry", (most) => {
  const random = randomFrom(most % 1000);
  const [history, model] = [new History(), []];
  for (let step = 0; step < 20_000; step++) {
    const [draw, entry] = [random(), Math.floor(random() * model.length)];
    if (model.length === 0 || draw < (step % 4000 < 2000 ? 0.6 : 0.3)) {
      model.push([1.8e12 + step, step > 500 && draw < 0.01 ? most : step % 9]);
      history.push(...model.at(-1));
    } else if (draw < 0.7) model[entry][1] -= history.take(entry, 2);
    else history.dropOldest(model.splice(0, 1).length);
    for (const at of model.length > 0 ? [0, Math.min(entry, model.length - 1), model.length - 1] : [])
      if (history.timeAt(at) !== model[at][0] || history.unitsAt(at) !== model[at][1])
        expect.fail(`step ${step}`);
  }
  expect(history.length).toBe(model.length);
});
