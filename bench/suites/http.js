import { createServer } from "node:http";
import { Redis } from "ioredis";
import { addedCpu } from "../support/http-load.js";
import { startServer } from "./redis.js";

const LIMIT = 1e9;
const PIPELINED = ", auto-pipelining";
const HEADERS_ALONE = "the three headers alone";

async function policyFor({ url }) {
  const { redisStore } = await import("headgate/redis");
  return { name: "api", store: url && redisStore({ url }), limits: `${LIMIT}/minute` };
}

const clientFor = (name, { url }) =>
  url && new Redis(url, { enableAutoPipelining: name.endsWith(PIPELINED) });

function setHeaders(set) {
  set("x-ratelimit-limit", "1000000000");
  set("x-ratelimit-remaining", "999999999");
  set("x-ratelimit-reset", "1800000000");
}

const SERVERS = {
  async Express(name, settings) {
    const app = (await import("express")).default();
    if (name === "headgate") app.use((await import("headgate/express")).rateLimit(await policyFor(settings)));
    if (name === HEADERS_ALONE)
      app.use((_req, res, next) => setHeaders((key, value) => res.setHeader(key, value)) ?? next());
    if (name.startsWith("express-rate-limit")) {
      const { rateLimit } = await import("express-rate-limit");
      const { RedisStore } = await import("rate-limit-redis");
      const client = clientFor(name, settings);
      const store =
        client &&
        new RedisStore({ sendCommand: (command, ...args) => client[command.toLowerCase()](...args) });
      app.use(rateLimit({ limit: LIMIT, windowMs: 60_000, store, validate: false }));
    }
    return createServer(app.get("/", (_req, res) => res.end("ok")));
  },

  async Fastify(name, settings) {
    const app = (await import("fastify")).default();
    if (name === "headgate") await app.register(import("headgate/fastify"), await policyFor(settings));
    if (name === HEADERS_ALONE) {
      app.addHook(
        "onRequest",
        (_request, reply, done) => setHeaders((key, value) => reply.header(key, value)) ?? done(),
      );
    }
    if (name.startsWith("@fastify/rate-limit")) {
      await app.register(import("@fastify/rate-limit"), {
        max: LIMIT,
        timeWindow: 60_000,
        redis: clientFor(name, settings),
      });
    }
    await app.get("/", (_request, reply) => void reply.send("ok")).ready();
    return app.server;
  },
};

/** `name` starts with the number of rules. Requests go to ten of them, or with "spread" to all. */
async function withRules(name) {
  const ids = Array.from({ length: Number.parseInt(name, 10) }, (_, index) => `r${index}`);
  const rules = ids.map((id) => ({ name: id, match: `GET /api/${id}/:id`, limits: `${LIMIT}/minute` }));
  const limit = (await import("headgate/node")).rateLimit({ rules });
  const requested = ids.filter((_, index) => name.includes("spread") || index % (ids.length / 10) === 0);
  return addedCpu(
    createServer((_req, res) => res.end("ok")),
    createServer((req, res) => limit(req, res, () => res.end("ok"))),
    requested.map((id) => `/api/${id}/42`),
  );
}

export async function prepare(name, settings) {
  const serverFor = SERVERS[settings.framework];
  return serverFor
    ? addedCpu(await serverFor("bare", settings), await serverFor(name, settings))
    : withRules(name);
}

const common = { unit: "CPU microseconds added to a request", runMs: 15, rounds: 25, warmUpRounds: 15 };

// A difference is too noisy to divide by round by round, so these goals divide medians.
const share = (ours, others) => (typical) =>
  typical((of) => of(ours)) / Math.min(...others.map((other) => typical((of) => of(other))));

function scenario(framework, peer, onRedis) {
  const peers = onRedis ? [peer, peer + PIPELINED] : [peer];
  return {
    ...common,
    // Express makes so much garbage that a run must be long enough to hold its share of collections.
    ...(framework === "Express" && { runMs: 150, rounds: 8, warmUpRounds: 3 }),
    title: `HTTP, ${framework}, ${onRedis ? "on Redis" : "in memory"}`,
    contenders: ["headgate", ...peers, ...(onRedis ? [] : [HEADERS_ALONE])],
    start: onRedis ? startServer : undefined,
    settings: { framework },
    goals: [{ label: `share of what ${peer} adds`, value: share("headgate", peers), atMost: 0.5 }],
  };
}

export const scenarios = [
  ...[false, true].flatMap((onRedis) => [
    scenario("Express", "express-rate-limit", onRedis),
    scenario("Fastify", "@fastify/rate-limit", onRedis),
  ]),
  {
    ...common,
    title: "HTTP, node:http, policies of 10 and 1,000 rules",
    contenders: ["10 rules", "1000 rules", "1000 rules, requests spread over all"],
    goals: [{ label: "1,000 rules over 10", value: share("1000 rules", ["10 rules"]), atMost: 1.5 }],
  },
];
