// What each of a rule's features costs through each interface, on a small and a large input.
import { once } from "node:events";
import { createServer } from "node:http";
import { SignJWT } from "jose";
import { requireInstalled } from "../../test/support/programs.js";
import { LIMIT } from "../support/limiters.js";
import { addresses } from "../support/load.js";
import { startService } from "../support/start-service.js";
import { wrkOn } from "../support/wrk.js";
import { newFolder, nginx } from "./service.js";

const SECRET = "a secret of well over thirty-two bytes";
const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const filler = (count, separator) =>
  times(count, (index) => `name${index}=${"v".repeat(40)}`).join(separator);
const bearer = (length) => (id) => ({ headers: `Authorization: Bearer ${id.padStart(length, "k")}\r\n` });
const cookie = (others) => (id) => ({ headers: `Cookie: ${filler(others, "; ")}; session=${id}\r\n` });
const query = (others) => (id) => ({ query: `?${filler(others, "&")}&key=${id}` });
const json = (items) => (id) => ({
  body: JSON.stringify({ items: times(items, (at) => ({ at, text: "word ".repeat(15) })), email: id }),
});
const signed = (roles) => async (sub) => {
  const token = new SignJWT({ sub, roles: times(roles, (at) => `role-${at}`) }).setProtectedHeader({
    alg: "HS256",
  });
  return { headers: `Authorization: Bearer ${await token.sign(Buffer.from(SECRET))}\r\n` };
};
const sizes = (count) => Object.fromEntries(addresses(count).map((key) => [key, { month: LIMIT + 1 }]));
const MONTH = { name: "month", limit: LIMIT, per: "month", timeZone: "Europe/Berlin" };
const tiers = (count) => Object.fromEntries(times(count, (at) => [`tier${at}`, { month: LIMIT + at }]));
const tier = () => ({ headers: "X-Tier: tier1\r\n" });
const patterns = (count) => times(count, (at) => `/*/public${at}`);

/** Each is a rule's options, the parts of one client's request, and what the interface must have for it. */
const FEATURES = {
  bearer: [{ by: "bearer" }, bearer(40)],
  "bearer of 2,000 characters": [{ by: "bearer" }, bearer(2000)],
  cookie: [{ by: "cookie:session" }, cookie(1)],
  "cookie among 80": [{ by: "cookie:session" }, cookie(80)],
  query: [{ by: "query:key" }, query(1)],
  "query among 80": [{ by: "query:key" }, query(80)],
  "a key of three parts": [
    { by: ["bearer", "ip", "query:key"] },
    (id) => ({ ...bearer(40)(id), ...query(1)(id) }),
  ],
  body: [{ by: "body:email" }, json(0), "bodies"],
  "body of 32 kB": [{ by: "body:email" }, json(330), "bodies"],
  jwt: [{ by: "jwt:sub" }, signed(0), "jwts"],
  "jwt of 3 kB": [{ by: "jwt:sub" }, signed(200), "jwts"],
  "a month, with warnAt": [{ limits: MONTH, warnAt: [0.8] }],
  "3 tiers": [{ limits: MONTH, tiers: tiers(3) }, tier],
  "500 tiers": [{ limits: MONTH, tiers: tiers(500) }, tier],
  "sizes for 20,000 keys": [{ limits: MONTH, overrides: sizes(20_000) }],
  unlimited: [{ tiers: { tier1: "unlimited" } }, tier],
  except: [{ except: patterns(1) }],
  "except 500 patterns": [{ except: patterns(500) }],
  "20 limits": [{ limits: times(20, (at) => `${LIMIT}/${at + 1}h`) }],
  "refundOn and growing bans": [{ refundOn: ["2xx"], ban: ["1m", "1h"] }, undefined, "responses"],
  concurrency: [{ limits: { algorithm: "concurrency", limit: 1000 } }, undefined, "responses"],
  shadow: [{ shadow: true }],
};

async function listening(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return server.address().port;
}
const onFetch = async (fetch) =>
  listening((await import("@hono/node-server")).createAdaptorServer({ fetch }));
/** An app whose rule counts by a field reads the body too. */
const answer = (request) =>
  request.method === "POST" ? request.json().then(() => new Response("ok")) : new Response("ok");
const limitOf = async (name, policy) => (await import(`headgate/${name}`)).rateLimit(policy);
const withJwt = (policy) => ({ ...policy, jwt: { secret: SECRET } });

/** Each has what it gives features, and a function that serves a policy and resolves to the port. */
const INTERFACES = {
  Express: [
    "bodies responses",
    async (policy) => {
      const express = (await import("express")).default;
      const app = express().use(express.json(), await limitOf("express", policy), (_req, res) =>
        res.end("ok"),
      );
      return listening(createServer(app));
    },
  ],
  Fastify: [
    "bodies responses",
    async (policy) => {
      const app = await (await import("fastify")).default().register(import("headgate/fastify"), policy);
      await app.all("/*", (_request, reply) => void reply.send("ok")).ready();
      return listening(app.server);
    },
  ],
  Koa: [
    "responses",
    async (policy) => {
      const app = new (await import("koa")).default().use(await limitOf("koa", policy));
      return listening(createServer(app.use((context) => (context.body = "ok")).callback()));
    },
  ],
  Hono: [
    "bodies responses",
    async (policy) => {
      const app = new (await import("hono")).Hono().use(await limitOf("hono", policy));
      return onFetch(app.all("*", (context) => answer(context.req.raw)).fetch);
    },
  ],
  h3: [
    "bodies responses",
    async (policy) => {
      const { H3, toNodeHandler } = await import("h3/node");
      return listening(
        createServer(
          toNodeHandler(new H3().use(await limitOf("h3", policy)).all("/**", ({ req }) => answer(req))),
        ),
      );
    },
  ],
  fetch: ["bodies responses", async (policy) => onFetch((await limitOf("fetch", policy))(answer))],
  "/auth": ["jwts", async (policy) => (await startService(withJwt(policy))).port],
  "the proxy": [
    "bodies jwts responses",
    async (policy) =>
      (await startService(withJwt(policy), (await nginx(newFolder(), "return 200;")).port)).port,
  ],
};

function requestOf(through, path, address, { headers = "", query = "", body } = {}) {
  const [method, target] = [body ? "POST" : "GET", `${path}/items${query}`];
  const start =
    through === "/auth"
      ? `GET /auth HTTP/1.1\r\nX-Forwarded-Method: ${method}\r\nX-Forwarded-Uri: ${target}`
      : `${method} ${target} HTTP/1.1`;
  const about = body ? `Content-Type: application/json\r\nContent-Length: ${body.length}\r\n` : "";
  return `${start}\r\nHost: localhost\r\nX-Forwarded-For: ${address}\r\n${headers}${about}\r\n${body ?? ""}`;
}

/** One policy has a rule for each feature, and a plain one. A feature's requests go to both in turn. */
export async function prepare(_name, { through }) {
  const [gives, serve] = INTERFACES[through];
  const features = Object.entries(FEATURES).filter(([, [, , needs = ""]]) => gives.includes(needs));
  const rule = (name, options) => ({ name, match: `/${name}/**`, limits: `${LIMIT}/minute`, ...options });
  const rules = [rule("plain"), ...features.map(([, [options]], index) => rule(`f${index}`, options))];
  const port = await serve({ trustProxy: 1, identity: { tier: "header:x-tier" }, rules });
  const runs = [];
  for (const [index, [title, [, partsOf, needs]]] of features.entries()) {
    const clients = addresses(needs === "bodies" ? 50 : 500);
    const parts = await Promise.all(clients.map((address) => partsOf?.(address)));
    const on = (path) =>
      wrkOn(
        port,
        clients.map((address, at) => requestOf(through, path, address, parts[at])),
      );
    runs.push([title, on(`/f${index}`), on("/plain")]);
  }
  return async () => {
    const shares = {};
    for (const [title, feature, plain] of runs) shares[title] = (await feature()) / (await plain());
    return shares;
  };
}

export const scenarios = Object.keys(INTERFACES).map((through) => ({
  title: `Features, through ${through}`,
  unit: "share of the requests a second under a rule by address",
  contenders: ["headgate"],
  settings: { through },
  start: () => requireInstalled("nginx"),
  runMs: 120,
  generations: 1,
  rounds: 3,
  warmUpRounds: 1,
  goals: [],
}));
