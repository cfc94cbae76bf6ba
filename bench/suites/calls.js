// What each of a limiter's calls costs on each store, under a monthly quota.
import { hasMongodb, startMongodb } from "../../test/support/mongodb-server.js";
import { startMysql } from "../../test/support/mysql-server.js";
import { STORE_SERVERS } from "../../test/support/store-servers.js";
import { LIMIT, limiterOn } from "../support/limiters.js";
import { keysOf, throughput } from "../support/load.js";

const IN_FLIGHT = 64;
const byUrl = (start) => ({ start, optionsOf: ({ url }) => ({ url }) });
const STORES = {
  memory: undefined,
  ...STORE_SERVERS,
  mysql: byUrl(() => startMysql("MariaDB")),
  ...(hasMongodb && { mongodb: byUrl(startMongodb) }),
};

async function callsOf(limiter) {
  const { limitCall } = await import("headgate/client");
  return {
    check: limiter.check,
    peek: limiter.peek,
    "reserve and settle": async (key) => (await limiter.reserve(key, { cost: 5 })).settle(2),
    "wait, with a priority": (key) => limiter.wait(key, { priority: 1 }),
    limitCall: (key) => limitCall(limiter, { key }, async () => {}),
    spend: (key) => limiter.spend(key, 3),
    grant: (key) => limiter.grant(key, 3),
    usage: limiter.usage,
    "block and unblock": (key) => limiter.block(key, "1m").then(() => limiter.unblock(key)),
    reset: limiter.reset,
  };
}

export async function prepare(_name, { kind, keyCount }) {
  const options = STORES[kind]?.optionsOf(await STORES[kind].start());
  const store = options && (await import(`headgate/${kind}`))[`${kind}Store`](options);
  const calls = await callsOf(await limiterOn(store, { limits: `${LIMIT}/month` }));
  const next = keysOf({ keyCount });
  return async () => {
    const rates = {};
    for (const [name, call] of Object.entries(calls))
      rates[name] = (await throughput(call, next, IN_FLIGHT)).perSecond;
    return rates;
  };
}

export const scenarios = Object.keys(STORES).flatMap((kind) =>
  [1, 100_000].map((keyCount) => ({
    title: `Each call, ${kind}, ${keyCount === 1 ? "one key" : "100,000 keys"}`,
    unit: `calls a second, with ${IN_FLIGHT} in flight`,
    contenders: ["headgate"],
    settings: { kind, keyCount },
    runMs: 120,
    generations: 1,
    rounds: 3,
    warmUpRounds: 1,
    goals: [],
  })),
);
