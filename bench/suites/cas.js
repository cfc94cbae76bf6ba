import { fetchHazelcast, startHazelcast } from "../../test/support/hazelcast-server.js";
import { startMemcached } from "../../test/support/memcached-server.js";
import { requireInstalled } from "../../test/support/programs.js";
import { timesFastest } from "../support/compare.js";
import { LIMIT, limiterOn } from "../support/limiters.js";
import { keysOf, throughput } from "../support/load.js";

const PLAIN_SWAP = "a plain get and replaceIfSame";
const POOLS = [1, 10];
const flexibleWith = (poolSize) => `rate-limiter-flexible, pool of ${poolSize}`;

async function flexible(address, poolSize) {
  const { default: Memcached } = await import("memcached");
  const { RateLimiterMemcache } = await import("rate-limiter-flexible");
  const storeClient = new Memcached(address, { poolSize });
  const limiter = new RateLimiterMemcache({
    storeClient,
    points: LIMIT,
    duration: 600,
    keyPrefix: `pool${poolSize}`,
  });
  return (key) => limiter.consume(key);
}

/** A counter with no expiry and no algorithm: the least that a check could cost. */
async function plainSwap(address) {
  const { Client } = await import("hazelcast-client");
  const settings = {
    network: { clusterMembers: [address] },
    properties: { "hazelcast.logging.level": "OFF" },
  };
  const map = await (await Client.newHazelcastClient({ clusterName: "test", ...settings })).getMap("plain");
  return async (key) => {
    for (let done = false; !done; ) {
      const count = await map.get(key);
      done =
        count === null
          ? (await map.putIfAbsent(key, 1)) === null
          : await map.replaceIfSame(key, count, count + 1);
    }
  };
}

async function checkOf(name, { kind, address, prefix }) {
  if (name === PLAIN_SWAP) return plainSwap(address);
  if (name !== "headgate")
    return flexible(
      address,
      POOLS.find((size) => flexibleWith(size) === name),
    );
  const store =
    kind === "Memcached"
      ? (await import("headgate/memcached")).memcachedStore({ servers: [address], prefix })
      : (await import("headgate/hazelcast")).hazelcastStore({ members: [address], clusterName: "test" });
  return (await limiterOn(store)).check;
}

export async function prepare(name, settings) {
  const check = await checkOf(name, settings);
  const next = keysOf(settings);
  await throughput(check, next, 64, 1000);
  return async () => (await throughput(check, next, 256)).perSecond;
}

const KINDS = {
  Memcached: {
    peers: POOLS.map(flexibleWith),
    label: "rate-limiter-flexible",
    start: () => requireInstalled("memcached") ?? startMemcached(),
  },
  Hazelcast: {
    peers: [PLAIN_SWAP],
    label: PLAIN_SWAP,
    start: () => requireInstalled("java") ?? fetchHazelcast() ?? startHazelcast(),
  },
};

export const startOf = (kind) => async () => {
  const { address, stop } = await KINDS[kind].start();
  return { settings: { address }, stop };
};

const scenario = (kind, keyCount, atLeast) => ({
  title: `${kind}, 256 in flight, ${keyCount === 1 ? "one hot key" : "10,000 keys"}`,
  unit: "checks a second",
  contenders: ["headgate", ...KINDS[kind].peers],
  generations: kind === "Hazelcast" ? 1 : undefined,
  rounds: kind === "Hazelcast" ? 5 : 3,
  start: startOf(kind),
  settings: { kind, keyCount },
  goals: [timesFastest(KINDS[kind].label, KINDS[kind].peers, atLeast)],
});

export const scenarios = [
  scenario("Memcached", 1, 2),
  scenario("Memcached", 10_000, 1),
  scenario("Hazelcast", 1),
  scenario("Hazelcast", 10_000),
];
