import { createServer } from "node:http";
import { Redis } from "ioredis";
import { connect } from "../support/http-load.js";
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
  set("X-RateLimit-Limit", "1000000000");
  set("X-RateLimit-Remaining", "999999999");
  set("X-RateLimit-Reset", "1800000000");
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

/** Requests are spread over all the rules, so that the larger policy gets no help from the processor's cache. */
async function serverWithRules(name) {
  const count = Number.parseInt(name, 10) || 1000;
  const ids = Array.from({ length: count }, (_, index) => `r${index}`);
  const rules = ids.map((id) => ({ name: id, match: `GET /api/${id}/:id`, limits: `${LIMIT}/minute` }));
  const limit = (await import("headgate/node")).rateLimit({ rules });
  const server = createServer((req, res) =>
    name === "bare" ? res.end("ok") : limit(req, res, () => res.end("ok")),
  );
  return connect(
    server,
    ids.map((id) => `/api/${id}/42`),
  );
}

export async function prepare(name, settings) {
  return settings.framework
    ? connect(await SERVERS[settings.framework](name, settings), ["/"])
    : serverWithRules(name);
}

const addedShare = (ours, other) => (of) => (of(ours) - of("bare")) / (of(other) - of("bare"));
const common = { unit: "CPU microseconds a request", runMs: 60, rounds: 81, warmUpRounds: 25 };

function scenario(framework, peer, onRedis) {
  const peers = onRedis ? [peer, peer + PIPELINED] : [peer];
  const shareOfBest = (ours) => (typical) => Math.max(...peers.map((one) => typical(addedShare(ours, one))));
  return {
    ...common,
    title: `HTTP, ${framework}, ${onRedis ? "on Redis" : "in memory"}`,
    contenders: ["bare", HEADERS_ALONE, "headgate", ...peers],
    start: onRedis ? startServer : undefined,
    settings: { framework },
    goals: [
      { label: `added CPU, as a share of what ${peer} adds`, value: shareOfBest("headgate"), atMost: 0.5 },
      { label: "the same for the headers alone", value: shareOfBest(HEADERS_ALONE) },
    ],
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
    contenders: ["bare", "10 rules", "1000 rules"],
    goals: [
      {
        label: "added CPU, 1,000 rules over 10",
        value: (typical) => typical(addedShare("1000 rules", "10 rules")),
        atMost: 1.5,
      },
    ],
  },
];
