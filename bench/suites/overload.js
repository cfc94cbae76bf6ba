import { once } from "node:events";
import { Agent, createServer, get } from "node:http";
import { isMainThread, parentPort, Worker, workerData } from "node:worker_threads";

const WORK_MS = 5;
const CAPACITY = 1000 / WORK_MS;
const SECONDS = 15;
/** Figures leave out the first seconds, in which the limit has yet to come down. */
const SETTLING_SECONDS = 5;

/** Offers twice the capacity at a steady rate, whatever the answers do, as real clients would. */
async function offerLoad(port) {
  const agent = new Agent({ keepAlive: true, maxSockets: 500 });
  const startedAt = performance.now();
  const answers = [];
  for (let sent = 0; sent < 2 * CAPACITY * SECONDS; sent++) {
    const dueAt = startedAt + (sent * 1000) / (2 * CAPACITY);
    if (dueAt > performance.now())
      await new Promise((resolve) => setTimeout(resolve, dueAt - performance.now()));
    const answer = once(get({ host: "127.0.0.1", port, agent }), "response");
    answers.push(
      answer.then(([response]) => ({
        ok: response.resume().statusCode === 200,
        dueAt,
        doneAt: performance.now(),
      })),
    );
  }
  const served = (await Promise.all(answers)).filter(({ ok }) => ok);
  const [from, to] = [SETTLING_SECONDS, SECONDS].map((seconds) => startedAt + seconds * 1000);
  const latencies = served.filter(({ dueAt }) => dueAt >= from).map(({ dueAt, doneAt }) => doneAt - dueAt);
  return {
    goodput:
      served.filter(({ doneAt }) => doneAt >= from && doneAt < to).length / (SECONDS - SETTLING_SECONDS),
    p99: latencies.sort((a, b) => a - b)[Math.floor(latencies.length * 0.99)],
  };
}

if (!isMainThread) parentPort.postMessage(await offerLoad(workerData));

export async function prepare(name) {
  const { rateLimit } = await import("headgate/node");
  return async () => {
    // A limit that was set too high, as limits are when load takes their owner by surprise.
    const limits = { algorithm: "token-bucket", limit: 3 * CAPACITY, per: "1s", burst: 20 };
    const limit = rateLimit({ by: "global", limits, adaptive: name === "adaptive", onEvent() {} });
    const server = createServer((request, response) =>
      limit(request, response, () => {
        for (const until = performance.now() + WORK_MS; performance.now() < until; );
        response.end("ok");
      }),
    );
    server.keepAliveTimeout = 60_000;
    await once(server.listen({ port: 0, host: "127.0.0.1", backlog: 4096 }), "listening");
    const [figures] = await once(
      new Worker(new URL(import.meta.url), { workerData: server.address().port, execArgv: [] }),
      "message",
    );
    await limit.close();
    return figures;
  };
}

const ratio = (figure, over, under) => (typical) => typical((of) => of(over)[figure] / of(under)[figure]);

export const scenarios = [
  {
    title: "Overload, a CPU-heavy endpoint offered twice its capacity",
    unit: "answers a second, and their p99 in ms",
    contenders: ["adaptive", "fixed"],
    generations: 1,
    rounds: 1,
    warmUpRounds: 0,
    goals: [
      { label: "times lower p99", value: ratio("p99", "fixed", "adaptive"), atLeast: 5 },
      { label: "share of the goodput", value: ratio("goodput", "adaptive", "fixed"), atLeast: 0.8 },
    ],
  },
];
