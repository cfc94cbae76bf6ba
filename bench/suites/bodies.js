// What it costs the proxy to count by a field of the body.
import { send } from "../../test/support/http-client.js";
import { startProcess } from "../../test/support/server-process.js";
import { timesFastest } from "../support/compare.js";
import { LIMIT } from "../support/limiters.js";
import { startService } from "../support/start-service.js";
import { wrkOn } from "../support/wrk.js";

const BY_FIELD = "headgate by body:user.email";
const BY_HEADER = "headgate by header:x-api-key";
const SIZES = { "128 KiB": 2 ** 17, "1 MiB": 2 ** 20, "8 MiB": 2 ** 23 };
const UPSTREAM = `require("node:http")
  .createServer((request, response) => request.resume().on("end", () => response.end()))
  .listen(0, "127.0.0.1", function () { console.log("port", this.address().port); });`;

/** JSON of exactly this size, with a member for each 50 bytes. The field comes last. */
function bodyOf(bytes, email) {
  const items = Array.from({ length: Math.floor(bytes / 100) - 1 }, (_, id) => ({
    id,
    text: "word ".repeat(15),
  }));
  return JSON.stringify({ items, user: { email } }).padEnd(bytes);
}

async function start() {
  const { match, stop } = await startProcess(process.execPath, ["-e", UPSTREAM], /port (\d+)\n/);
  return { settings: { upstream: match[1] }, stop };
}

export async function prepare(name, { upstream }) {
  const by = name === BY_HEADER ? "header:x-api-key" : "body:user.email";
  const { port } = await startService({ by, limits: `${LIMIT}/minute` }, upstream);
  const bytes = SIZES[name];
  if (bytes) {
    const request = {
      method: "POST",
      headers: { "content-type": "application/json" },
      body: Buffer.from(bodyOf(bytes, "ann")),
    };
    async function post() {
      const { status, text } = await send(port, "/", request);
      if (status !== 200) throw new Error(text);
    }
    return async () => {
      const from = performance.now();
      for (let sent = 0; sent < 2 ** 24; sent += bytes) await post();
      return 16_000 / (performance.now() - from);
    };
  }
  const head = "POST / HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: 1024";
  const keys = Array.from({ length: 1000 }, (_, index) => `user${index}@example.com`);
  return wrkOn(
    port,
    keys.map((key) => `${head}\r\nX-Api-Key: ${key}\r\n\r\n${bodyOf(1024, key)}`),
  );
}

export const scenarios = [
  {
    title: "Bodies, a key from 1 KiB of JSON through the proxy",
    unit: "requests a second",
    contenders: [BY_FIELD, BY_HEADER],
    runMs: 350,
    rounds: 9,
    warmUpRounds: 4,
    start,
    goals: [timesFastest("a rule on a header", [BY_HEADER], 0.8, BY_FIELD)],
  },
  {
    title: "Bodies, time by size up to maxBody",
    unit: "MiB a second",
    contenders: Object.keys(SIZES),
    rounds: 3,
    warmUpRounds: 1,
    start,
    goals: [timesFastest("1 MiB bodies, at 8 MiB", ["1 MiB"], 0.5, "8 MiB")],
  },
];
