import { Cluster, Redis } from "ioredis";
import { requireInstalled } from "../../test/support/programs.js";
import { startCluster } from "../../test/support/redis-groups.js";
import { startRedis } from "../../test/support/redis-server.js";
import { freePort } from "../../test/support/server-process.js";
import { timesFastest } from "../support/compare.js";
import { addresses, throughput } from "../support/load.js";

export const LIMIT = 1e9;

const PEERS = {
  async "rate-limiter-flexible"(client, keyPrefix) {
    const { RateLimiterRedis } = await import("rate-limiter-flexible");
    const limiter = new RateLimiterRedis({ storeClient: client, points: LIMIT, duration: 60, keyPrefix });
    return (key) => limiter.consume(key);
  },
  async "rate-limit-redis"(client, prefix) {
    const { RedisStore } = await import("rate-limit-redis");
    // `call` would bypass auto-pipelining, and the named methods do not.
    const sendCommand = (command, ...args) => client[command.toLowerCase()](...args);
    const store = new RedisStore({ sendCommand, prefix });
    await store.init({ windowMs: 60_000 });
    return (key) => store.increment(key);
  },
};
const IN_MEMORY = "headgate in memory";
const PIPELINED = ", auto-pipelining";
const peers = Object.keys(PEERS).flatMap((peer) => [peer, peer + PIPELINED]);

/** Headgate's `check`. The timeout is long, and an outage ends the run: degraded checks must not pass for the store's. */
export async function checkOn(store, options) {
  const { createLimiter } = await import("headgate");
  const onEvent = ({ message }) => process.exit(console.error(message) ?? 1);
  return createLimiter({ name: "api", store, limits: `${LIMIT}/minute`, timeout: "10s", onEvent, ...options })
    .check;
}

async function checkOf(name, { url, cluster, down }) {
  if (name === IN_MEMORY) return checkOn(undefined);
  if (name === "headgate") {
    const { redisStore } = await import("headgate/redis");
    return checkOn(redisStore({ url, cluster }), down && { onEvent() {} });
  }
  const options = { enableAutoPipelining: name.endsWith(PIPELINED) };
  const client = cluster ? new Cluster(cluster, options) : new Redis(url, options);
  return PEERS[name.replace(PIPELINED, "")](client, `peer${peers.indexOf(name)}`);
}

export async function prepare(name, settings) {
  const check = await checkOf(name, settings);
  const keys = addresses(settings.keyCount);
  return () => throughput(check, keys, settings.inFlight);
}

export async function startServer() {
  requireInstalled("redis-server");
  const { url, stop } = await startRedis();
  return { settings: { url }, stop };
}

const scenario = (title, settings, atLeast) => ({
  title: `Redis, ${title}`,
  unit: "checks a second",
  contenders: ["headgate", ...peers],
  start: startServer,
  settings,
  goals: [timesFastest("the fastest peer", peers, atLeast)],
});

export const scenarios = [
  scenario("256 in flight, 10,000 keys", { inFlight: 256, keyCount: 10_000 }, 3),
  scenario("256 in flight, one hot key", { inFlight: 256, keyCount: 1 }, 8),
  scenario("one check at a time, 10,000 keys", { inFlight: 1, keyCount: 10_000 }, 0.9),
  {
    ...scenario("three-master cluster, 256 in flight, 10,000 keys", { inFlight: 256, keyCount: 10_000 }),
    contenders: ["headgate", ...peers.slice(0, 2)],
    async start() {
      const { urls, stop } = await startCluster();
      return { settings: { cluster: urls }, stop };
    },
    goals: [timesFastest("rate-limiter-flexible", peers.slice(0, 2), 2)],
  },
  {
    ...scenario("down, with the breaker open, 10,000 keys", { inFlight: 1, keyCount: 10_000, down: true }),
    contenders: ["headgate", IN_MEMORY],
    runMs: 100,
    start: async () => ({ settings: { url: `redis://127.0.0.1:${await freePort()}` } }),
    goals: [timesFastest("a memory check", [IN_MEMORY], 0.5)],
  },
];
