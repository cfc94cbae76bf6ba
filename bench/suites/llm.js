// What it costs the proxy to read the usage of an LLM API's streams.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect } from "node:net";
import { fileURLToPath } from "node:url";
import { startProcess } from "../../test/support/server-process.js";
import { median, timesFastest } from "../support/compare.js";
import { startService } from "../support/start-service.js";

const PLAIN = "the plain proxy";
const READING = "reading the usage";
const HIDING = "reading it, for a client that has not asked for it";
const CONTENDERS = [PLAIN, READING, HIDING];
const [EVENTS, AT_ONCE, OPEN_STREAMS] = [2000, 8, 2000];
const [PACED_STREAMS, PACED_EVENTS] = [20, 1000];

async function start() {
  const program = fileURLToPath(new URL("../support/event-server.js", import.meta.url));
  const { match, stop } = await startProcess(process.execPath, [program], /port (\d+)\n/);
  return { settings: { upstream: match[1] }, stop };
}

/** A prompt of 4 KiB. */
function requestFor(name, events) {
  const body = JSON.stringify({
    model: "small",
    messages: Array(8).fill({ role: "user", content: "word ".repeat(96) }),
    max_tokens: 100,
    stream: true,
    stream_options: name === HIDING ? undefined : { include_usage: true },
  });
  const head = `POST /${events}/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json`;
  return `${head}\r\nContent-Length: ${body.length}\r\n\r\n${body}`;
}

/** Sends a request, and resolves to the time that its first event took: at its end, or at once if it `staysOpen`. */
function exchange(socket, request, staysOpen = false) {
  return new Promise((resolve, reject) => {
    const from = performance.now();
    let firstMs;
    let tail = "";
    const onData = (chunk) => {
      if (tail === "" && !chunk.includes("HTTP/1.1 200")) reject(new Error(`${chunk}`));
      if (firstMs === undefined && chunk.includes("data: ")) firstMs = performance.now() - from;
      tail = (tail + chunk.toString("latin1", Math.max(0, chunk.length - 7))).slice(-7);
      if (staysOpen ? firstMs === undefined : tail !== "\r\n0\r\n\r\n") return;
      socket.off("data", onData);
      resolve(firstMs);
    };
    socket.on("data", onData).write(request);
  });
}

const inParallel = (count, work) => Promise.all(Array.from({ length: count }, work));

export async function prepare(name, { upstream, measure }) {
  const limits = { limit: 1e12, per: "1m" };
  const { port, pid } = await startService(
    { limits, costFrom: name === PLAIN ? undefined : "llm:total" },
    upstream,
  );
  const open = async () => {
    const socket = connect({ port, host: "127.0.0.1", noDelay: true });
    await once(socket, "connect");
    return socket;
  };
  if (measure === "memory")
    return async () => {
      for (let opened = 0; opened < OPEN_STREAMS; opened += 50)
        await inParallel(50, async () => exchange(await open(), requestFor(name, 0), true));
      return (/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1] * 1024) / 1e6;
    };
  if (measure === "paced") {
    const sockets = await inParallel(PACED_STREAMS, open);
    // These few long streams would leave the code that runs once a request uncompiled.
    for (let sent = 0; sent < 100; sent++)
      await Promise.all(sockets.map((socket) => exchange(socket, requestFor(name, 1))));
    const cpuSeconds = () => readFileSync(`/proc/${pid}/schedstat`, "utf8").split(" ")[0] / 1e9;
    return async () => {
      const from = cpuSeconds();
      await Promise.all(sockets.map((socket) => exchange(socket, requestFor(name, `${PACED_EVENTS}/paced`))));
      return (PACED_STREAMS * PACED_EVENTS) / (cpuSeconds() - from);
    };
  }
  const sockets = await inParallel(AT_ONCE, open);
  const request = requestFor(name, measure === "events" ? EVENTS : 1);
  if (measure === "events")
    return async () => {
      const from = performance.now();
      let streams = 0;
      await inParallel(AT_ONCE, async (_, index) => {
        for (; performance.now() - from < process.env.RUN_MS; streams++)
          await exchange(sockets[index], request);
      });
      return (streams * EVENTS * 1000) / (performance.now() - from);
    };
  return async () => {
    const times = [];
    while (times.length < 300) times.push(await exchange(sockets[0], request));
    return median(times);
  };
}

const forEach = (goalOf) => [READING, HIDING].map(goalOf);
const keepsUp = forEach((name) => timesFastest(`the plain proxy, ${name}`, [PLAIN], 0.85, name));

export const scenarios = [
  {
    title: "LLM streams, events that come in bursts",
    unit: "events a second",
    contenders: CONTENDERS,
    settings: { measure: "events" },
    start,
    goals: keepsUp,
  },
  {
    title: "LLM streams, events that come one at a time",
    unit: "events a second of the proxy's main thread",
    contenders: CONTENDERS,
    settings: { measure: "paced" },
    rounds: 3,
    warmUpRounds: 1,
    generations: 2,
    start,
    goals: keepsUp,
  },
  {
    title: "LLM streams, time to the first event",
    unit: "ms",
    contenders: CONTENDERS,
    settings: { measure: "first" },
    rounds: 3,
    start,
    goals: forEach((name) => ({
      label: `ms added by ${name}`,
      value: (typical) => typical((of) => of(name) - of(PLAIN)),
      atMost: 1,
    })),
  },
  {
    title: "LLM streams, peak memory with 2,000 open",
    unit: "MB",
    contenders: [PLAIN, HIDING],
    settings: { measure: "memory" },
    rounds: 1,
    warmUpRounds: 0,
    generations: 1,
    start,
    goals: [
      { label: "MB while reading the usage", value: (typical) => typical((of) => of(HIDING)), atMost: 300 },
    ],
  },
];
