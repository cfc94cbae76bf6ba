// The instructions that Redis runs for each call, counted by callgrind. Unlike times, they hardly vary.
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Redis } from "ioredis";
import { requireInstalled } from "../../test/support/programs.js";
import { startRedis } from "../../test/support/redis-server.js";
import { temporaryFolder } from "../../test/support/server-process.js";
import { callOf, PIPELINED } from "../support/limiters.js";
import { keysOf } from "../support/load.js";

const PEER = "rate-limit-redis";
const BARE = "a bare script: time, read and write";
const BARE_SCRIPT = `
  local time = redis.call("TIME")
  local value = redis.call("GET", KEYS[1])
  redis.call("SETRANGE", KEYS[1], "0", value or ARGV[1])
  return time[1]`;

/** Callgrind writes a file of the counts since the last one each time that Redis is sent ECHO. */
async function startCountedRedis() {
  const file = temporaryFolder((remove) => process.on("exit", remove))("counts");
  const options = ["--tool=callgrind", "--dump-before=echoCommand", `--callgrind-out-file=${file}`];
  const { url, admin } = await startRedis({ under: ["valgrind", ...options], args: ["--hz", "1"] });
  let dumps = 0;
  async function instructionsSinceLast() {
    await admin.echo("");
    return Number(/^totals: (\d+)/m.exec(readFileSync(`${file}.${++dumps}`, "utf8"))[1]);
  }
  return { url, instructionsSinceLast };
}

async function bareCall(url) {
  const client = new Redis(url);
  const hash = await client.script("LOAD", BARE_SCRIPT);
  return (key) => client.evalsha(hash, 1, key, "x".repeat(65));
}

export async function prepare(name, settings) {
  const { url, instructionsSinceLast } = await startCountedRedis();
  const call = name === BARE ? await bareCall(url) : await callOf(name, { ...settings, url });
  const { inFlight, calls, keyCount, fills = 0, revisitMs } = settings;
  const next = keysOf(settings);
  const nextKeys = (count) => Array.from({ length: count }, next);
  async function run(method, keys, atOnce) {
    for (let made = 0; made < keys.length; made += atOnce)
      await Promise.all(keys.slice(made, made + atOnce).map((key) => method(key)));
  }
  const check = settings.method === "peek" ? await callOf(name, { ...settings, url, method: "check" }) : call;
  // Checks that are a millisecond apart get an entry each.
  for (let fill = 0; fill < fills; fill++)
    await run(check, nextKeys(keyCount), keyCount).then(() => sleep(1));
  return async () => {
    const keys = nextKeys(calls);
    if (revisitMs) await run(check, keys, calls).then(() => sleep(revisitMs));
    await instructionsSinceLast();
    await run(call, keys, inFlight);
    return (await instructionsSinceLast()) / calls;
  };
}

function scenario(title, settings, peers = [], atMost = undefined) {
  const value = (typical) => typical((of) => of("headgate"));
  return {
    title: `Instructions, ${title}`,
    unit: "Redis's instructions for each call",
    contenders: ["headgate", ...peers],
    // With a period of an hour, what a key holds does not depend on how fast the machine is.
    settings: { keyCount: 256, calls: 1024, seconds: settings.limits ? undefined : 3600, ...settings },
    start: () => ["redis-server", "valgrind"].forEach(requireInstalled),
    goals: atMost ? [{ label: "instructions", value, atMost }] : [],
    generations: 1,
    warmUpRounds: 1,
    rounds: 3,
  };
}

const BATCH = { inFlight: 256 };
const LONE = { inFlight: 1, keyCount: 64, calls: 256 };
/**
 * As in the Redis suite, where lone checks come back to a key just after its slice of 601 ms has ended. A key's first
 * two checks also set its expiry, so they are cases of their own.
 */
const UNREACHED = { seconds: 60, keyCount: 10_000, fills: 1, revisitMs: 610 };
const CASES = [
  ["three limits", { limits: 3 }],
  ["a monthly quota", { per: "month" }],
  ["new keys", { keyCount: 10_000 }],
  ["keys' second checks", { keyCount: 5000, fills: 1 }],
  ["peek", { method: "peek" }],
  ["reserve and settle", { method: "reserve and settle" }],
  ["peeks at full windows of 100", { method: "peek", fills: 100, limit: 100, keyCount: 64 }],
  // How many entries expire at each check depends on the machine, so these figures vary by a tenth.
  ["windows of 10,000 that slide", { fills: 150, limit: 10_000, keyCount: 64, seconds: 2 }],
  ...["sliding-log", "sliding-counter", "fixed-window", "token-bucket", "leaky-bucket"].map((algorithm) => [
    algorithm,
    { algorithm },
  ]),
];

export const scenarios = [
  scenario("a limit that is never reached, in batches", { ...BATCH, ...UNREACHED }, [], 32_000),
  scenario("a limit that is never reached, alone", { ...LONE, ...UNREACHED }, [], 60_000),
  scenario(
    "100 an hour, so a new entry each time, in batches",
    { ...BATCH, limit: 100 },
    [PEER + PIPELINED],
    32_000,
  ),
  scenario("100 an hour, so a new entry each time, alone", { ...LONE, limit: 100 }, [PEER, BARE], 60_000),
  scenario("one hot key", { ...BATCH, keyCount: 1 }),
  scenario("full windows of 100 that slide, in batches", {
    ...BATCH,
    fills: 100,
    limit: 100,
    keyCount: 64,
    seconds: 2,
  }),
  ...CASES.flatMap(([title, settings]) => [
    scenario(`${title}, in batches`, { ...BATCH, ...settings }),
    scenario(`${title}, alone`, { ...LONE, ...settings }),
  ]),
];
