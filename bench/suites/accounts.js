import { once } from "node:events";
import { closeSync, openSync, readFileSync, utimesSync, writeFileSync, writeSync } from "node:fs";
import { Agent, get } from "node:http";
import { createServer } from "node:net";
import { Pool } from "undici";
import { COMMAND } from "../../test/support/command.js";
import { startProcess } from "../../test/support/server-process.js";
import { timesFastest } from "../support/compare.js";
import { LIMIT } from "../support/limiters.js";
import { wrkOn } from "../support/wrk.js";
import { newFolder } from "./service.js";

const ACCOUNTS = Number(process.env.ACCOUNTS ?? 1_000_000);
/** How many of them send the measured requests. */
const ACTIVE = Math.min(ACCOUNTS, Number(process.env.ACTIVE ?? 10_000));

const BY_HEADER = "a rule by header";
const FROM_FILE = "accounts in a file";
const FROM_URL = "accounts from a URL";
const WITH_PLANS = "the file, with tiers and overrides";
const LOADING = "headgate";

const secretOf = (n) => `sk_live_${String(n).padStart(32, "0")}`;
const accountOf = (n) => ({
  user: `user-${n}`,
  org: `org-${n >> 1}`,
  plan: n % 4 < 2 ? "pro" : "free",
  limits: n % 200 < 2 ? `${LIMIT + n}/minute` : "",
});

function writeAccounts(path) {
  const file = openSync(path, "w");
  let text = "key,user,org,plan,limits\n";
  for (let n = 0; n < ACCOUNTS; n++) {
    text += `${secretOf(n)},${Object.values(accountOf(n))}\n`;
    if (text.length < 1e6 && n < ACCOUNTS - 1) continue;
    writeSync(file, text);
    text = "";
  }
  closeSync(file);
  return path;
}

/** It speaks just enough HTTP, so that it leaves the processor to the service. */
async function accountsServer() {
  const server = createServer((socket) =>
    socket
      .on("error", () => {})
      .on("data", (bytes) => {
        const [, number] = /(\d+)"}$/.exec(bytes) ?? [];
        const body = number && JSON.stringify(accountOf(Number(number)));
        if (body) socket.write(`HTTP/1.1 200 OK\r\nContent-Length: ${body.length}\r\n\r\n${body}`);
      }),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `http://127.0.0.1:${server.address().port}/`;
}

function policyOf(name, source) {
  const rule = { name: "api", by: "header:x-api-key", limits: `${LIMIT}/minute` };
  if (name === BY_HEADER) return { rules: [rule] };
  const accounts = { key: "header:x-api-key", ...source };
  if (name === FROM_FILE || name === FROM_URL) return { accounts, rules: [{ ...rule, by: "account:org" }] };
  const tiers = { pro: `${2 * LIMIT}/minute` };
  return {
    accounts,
    identity: { user: "account:user", tier: "account:plan" },
    rules: [
      { ...rule, by: "account:org", tiers, overrides: "account:limits" },
      { ...rule, name: "reports", match: "/reports", by: "user" },
    ],
  };
}

async function serve(policy) {
  const path = newFolder()("policy.json");
  writeFileSync(path, JSON.stringify({ trustProxy: 1, ...policy }));
  const args = [COMMAND, "serve", "--policy", path, "--port", "0", "--admin-port", "0"];
  const service = await startProcess(process.execPath, args, /listening at http:\/\/[\d.]+:(\d+)"/);
  return { ...service, port: service.match[1] };
}

const headersOf = (n) => ({
  "x-forwarded-uri": "/api/items/42",
  "x-forwarded-for": "203.0.113.7",
  "x-api-key": secretOf(n),
});

/** Has the service look every account up. A peek leaves no counts behind, which the other contenders would not have. */
async function fillCache(port) {
  const pool = new Pool(`http://127.0.0.1:${port}`);
  let next = 0;
  const peekAtSome = async () => {
    while (next < ACCOUNTS) {
      const checks = Array.from({ length: 50 }, (_, n) => next + n)
        .filter((n) => n < ACCOUNTS)
        .map((n) => ({ rule: n % 2 ? "api" : "fill", account: secretOf(n) }));
      next += 50;
      const { statusCode, body } = await pool.request({
        path: "/v1/peek",
        method: "POST",
        body: JSON.stringify({ checks }),
      });
      const answer = await body.text();
      if (statusCode !== 200) throw new Error(answer);
    }
  };
  await Promise.all(Array.from({ length: 4 }, peekAtSome));
  await pool.close();
}

/** The longest that a request takes until `isDone`, with one request under way at any time. */
async function longestWait(port, isDone) {
  const agent = new Agent({ keepAlive: true });
  let longest = 0;
  for (let n = 0; !isDone(n); n++) {
    const sentAt = performance.now();
    const [response] = await once(
      get({ host: "127.0.0.1", port, path: "/auth", agent, headers: headersOf(n % ACTIVE) }),
      "response",
    );
    await once(response.resume(), "end");
    longest = Math.max(longest, performance.now() - sentAt);
  }
  agent.destroy();
  return longest;
}

const peakMegabytes = (pid) =>
  (Number(/VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1]) * 1024) / 1e6;

async function loadAndReload(file) {
  const startedAt = performance.now();
  const { port, pid, output, stop } = await serve(policyOf(WITH_PLANS, { file }));
  const loaded = {
    "seconds to start": (performance.now() - startedAt) / 1000,
    "peak MB at start": peakMegabytes(pid),
  };
  await longestWait(port, (requests) => requests === 2000);
  const waits = [];
  for (const loads of [2, 3]) {
    utimesSync(file, new Date(), new Date());
    waits.push(await longestWait(port, () => output().split("accounts-loaded").length > loads));
  }
  const reloaded = {
    "longest request in two reloads, ms": Math.max(...waits),
    "peak MB after them": peakMegabytes(pid),
  };
  await stop();
  return { ...loaded, ...reloaded };
}

export async function prepare(name, { file }) {
  if (name === LOADING) return () => loadAndReload(file);
  const policy = policyOf(
    name,
    name === FROM_URL ? { url: await accountsServer(), refresh: "1h", timeout: "1m" } : { file },
  );
  // One call cannot name an organisation twice under one rule.
  if (name === FROM_URL) policy.rules.push({ ...policy.rules[0], name: "fill", match: false });
  const { port } = await serve(policy);
  if (name === FROM_URL) await fillCache(port);
  const requests = Array.from({ length: ACTIVE }, (_, n) => {
    const headers = Object.entries(headersOf(Math.floor((n * ACCOUNTS) / ACTIVE)));
    return `GET /auth HTTP/1.1\r\nHost: localhost\r\n${headers.map(([header, value]) => `${header}: ${value}\r\n`).join("")}\r\n`;
  });
  return wrkOn(port, requests);
}

function start() {
  return { settings: { file: writeAccounts(newFolder()("accounts.csv")) } };
}

const rates = { unit: "requests a second", runMs: 350, rounds: 9, warmUpRounds: 4, start };
const ofHeader = (name, atLeast) => timesFastest(`${BY_HEADER}, ${name}`, [BY_HEADER], atLeast, name);
const atMost = (label, most) => ({
  label,
  value: (typical) => typical((of) => of(LOADING)[label]),
  atMost: most,
});

export const scenarios = [
  {
    ...rates,
    title: "Accounts, /auth with a million in a file",
    contenders: [BY_HEADER, FROM_FILE, WITH_PLANS],
    generations: 2,
    goals: [ofHeader(FROM_FILE, 0.85), ofHeader(WITH_PLANS)],
  },
  {
    ...rates,
    title: "Accounts, /auth with a million cached from a URL",
    contenders: [BY_HEADER, FROM_URL],
    // Filling the cache takes most of the time.
    generations: 1,
    goals: [ofHeader(FROM_URL, 0.85)],
  },
  {
    title: "Accounts, loading and reloading a million",
    unit: "seconds, MB and milliseconds",
    contenders: [LOADING],
    start,
    generations: 1,
    rounds: 1,
    warmUpRounds: 0,
    goals: [
      atMost("seconds to start", 10),
      atMost("peak MB at start", 500),
      atMost("longest request in two reloads, ms", 100),
      atMost("peak MB after them", 500),
    ],
  },
];
