import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { fileURLToPath } from "node:url";
import { SignJWT } from "jose";
import { COMMAND, commandIn } from "../../test/support/command.js";
import { startNginx } from "../../test/support/gateways.js";
import { requireInstalled } from "../../test/support/programs.js";
import { onFreePort, startProcess, temporaryFolder } from "../../test/support/server-process.js";
import { timesFastest } from "../support/compare.js";
import { LIMIT } from "../support/limiters.js";
import { addresses } from "../support/load.js";
import { wrkOn } from "../support/wrk.js";
import { startServer } from "./redis.js";

const BARE = "bare node:http";
const NO_RULES = "headgate with no rules";
export const ON_REDIS = "headgate on Redis";
const TWO_WORKERS = "two workers on Redis";
const NO_FLEET_VIEW = "the same with no fleet view";
const DENYING = "headgate denying all";
const BY_JWT = "headgate by JWT";
const SECRET = "a secret of well over thirty-two bytes";
const NGINX = "nginx limit_req";
const CLIENTS = 10_000;

/** The command as separate modules, of which one can be patched. */
const UNJOINED = fileURLToPath(new URL("../../build/cli/main.js", import.meta.url));
const WITHOUT_FLEET_VIEW = `data:text/javascript,
  import { FleetView } from "${new URL("../../build/monitor/fleet-view.js", import.meta.url)}";
  FleetView.prototype.tick = () => {};`;

export const newFolder = () => temporaryFolder((remove) => process.once("exit", remove));

async function bareServer(isCheck) {
  const answer = (response) => response.end();
  const server = createServer((request, response) =>
    isCheck ? request.resume().on("end", () => answer(response)) : answer(response),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  return server.address().port;
}

async function headgate(name, path, { url, upstream, prefix = "bench", build, command = COMMAND }) {
  const rule = { name: "api", match: "/api/**", limits: `${name === DENYING ? 0 : LIMIT}/minute` };
  const extras = {
    [NO_RULES]: { rules: [] },
    [ON_REDIS]: { store: url, timeout: "10s", onStoreError: "deny" },
    [TWO_WORKERS]: { store: url, timeout: "10s", onStoreError: "deny" },
    [NO_FLEET_VIEW]: { store: url, timeout: "10s", onStoreError: "deny" },
    [BY_JWT]: { jwt: { secret: SECRET }, identity: { user: "jwt:sub" }, rules: [{ ...rule, by: "user" }] },
  };
  writeFileSync(
    path("policy.json"),
    JSON.stringify({ name: prefix, trustProxy: 1, rules: [rule], ...extras[name] }),
  );
  const args = [
    build ? commandIn(build) : command,
    "serve",
    "--policy",
    path("policy.json"),
    "--port",
    "0",
    "--admin-port",
    "0",
    "--host",
    "127.0.0.1",
  ];
  if (name === NO_FLEET_VIEW) args.unshift("--import", WITHOUT_FLEET_VIEW);
  if (name === TWO_WORKERS) args.push("--workers", "2", "--drain", "0s");
  if (upstream) args.push("--upstream", `http://127.0.0.1:${upstream}`);
  return (await startProcess(process.execPath, args, /listening at http:\/\/[\d.]+:(\d+)"/)).match[1];
}

/** One worker. `limit` is what goes before the answer; `return` would skip it, and `empty_gif` does not. */
export function nginx(path, limit, upstream) {
  const content = upstream
    ? 'proxy_http_version 1.1; proxy_set_header Connection ""; proxy_pass http://api;'
    : "empty_gif;";
  return onFreePort(async (port) => {
    const { stop } = await startNginx(
      path,
      `keepalive_requests 100000000; limit_req_zone $http_x_forwarded_for zone=api:10m rate=100000r/s;
       upstream api { server 127.0.0.1:${upstream ?? 1}; keepalive 64; keepalive_requests 100000000; }
       server { listen 127.0.0.1:${port}; location / { ${limit} ${content} } }`,
    );
    return { port, stop };
  });
}

async function requestsFor(endpoint, signed) {
  const sign = (sub) => new SignJWT({ sub }).setProtectedHeader({ alg: "HS256" }).sign(Buffer.from(SECRET));
  const tokens = signed ? await Promise.all(addresses(CLIENTS / 2).map(sign)) : [];
  return addresses(CLIENTS).map((ip, index) => {
    const body = endpoint === "/v1/check" ? JSON.stringify({ rule: "api", key: ip }) : "";
    const bearer = signed ? `Authorization: Bearer ${tokens[index >> 1]}\r\n` : "";
    const forwarded =
      endpoint === "/auth" ? `${bearer}X-Forwarded-Method: GET\r\nX-Forwarded-Uri: /api/items/42\r\n` : "";
    const about = body ? `Content-Length: ${body.length}` : `${forwarded}X-Forwarded-For: ${ip}`;
    return `${body ? "POST" : "GET"} ${endpoint} HTTP/1.1\r\nHost: localhost\r\n${about}\r\n\r\n${body}`;
  });
}

export async function prepare(name, settings) {
  const path = newFolder();
  const { endpoint, upstream } = settings;
  let port;
  if (name === BARE) port = await bareServer(endpoint === "/v1/check");
  else if (name === NGINX)
    ({ port } = await nginx(path, "limit_req zone=api burst=100000 nodelay;", upstream));
  else port = await headgate(name, path, settings);
  return wrkOn(port, await requestsFor(endpoint, name === BY_JWT), name === DENYING);
}

async function start(proxying) {
  requireInstalled("nginx");
  const redis = await startServer();
  // nginx is the upstream, so that the upstream takes little of the two cores.
  const upstream = proxying ? await nginx(newFolder(), "") : undefined;
  return {
    settings: { ...redis.settings, upstream: upstream?.port },
    stop: () => Promise.all([redis.stop(), upstream?.stop()]),
  };
}

const common = { unit: "requests a second", runMs: 350, rounds: 9, warmUpRounds: 4, start };
const of = (ours, other, atLeast) => timesFastest(`${other}, ${ours}`, [other], atLeast, ours);

export const scenarios = [
  {
    ...common,
    title: "Service, /auth",
    contenders: ["headgate", BARE, ON_REDIS, DENYING, BY_JWT, NGINX],
    settings: { endpoint: "/auth" },
    goals: [
      of("headgate", BARE, 0.8),
      of(ON_REDIS, BARE, 0.75),
      of(DENYING, BARE),
      of(BY_JWT, BARE),
      of("headgate", NGINX),
    ],
  },
  {
    ...common,
    title: "Service, what the fleet view costs /auth",
    contenders: [ON_REDIS, NO_FLEET_VIEW],
    // A report is made every two seconds.
    runMs: 1900,
    rounds: 5,
    warmUpRounds: 1,
    settings: { endpoint: "/auth", command: UNJOINED },
    goals: [of(ON_REDIS, NO_FLEET_VIEW, 0.97)],
  },
  // wrk and Redis need cores too, so two workers can make twice the requests only on four cores or more.
  ...["/auth", "/v1/check", "/api/items/42"].map((endpoint) => ({
    ...common,
    title: `Service, two workers against one process, ${endpoint.startsWith("/api") ? "the proxy" : endpoint}`,
    contenders: [TWO_WORKERS, ON_REDIS],
    rounds: 5,
    start: () => start(endpoint.startsWith("/api")),
    settings: { endpoint },
    goals: [of(TWO_WORKERS, ON_REDIS)],
  })),
  {
    ...common,
    title: "Service, /v1/check",
    contenders: ["headgate", BARE, ON_REDIS],
    settings: { endpoint: "/v1/check" },
    goals: [of("headgate", BARE), of(ON_REDIS, BARE)],
  },
  {
    ...common,
    title: "Service, the proxy",
    contenders: ["headgate", NO_RULES, ON_REDIS, NGINX],
    start: () => start(true),
    settings: { endpoint: "/api/items/42" },
    goals: [of("headgate", NO_RULES, 0.9), of(ON_REDIS, NO_RULES), of("headgate", NGINX)],
  },
];
