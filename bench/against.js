// Measures this checkout beside an earlier commit, on a short list of workloads.
import { buildCommit, CHECKOUT, hasCommit } from "../test/support/released.js";
import { temporaryFolder } from "../test/support/server-process.js";
import { startOf } from "./suites/cas.js";
import { ON as WITH_PREFETCH } from "./suites/prefetch.js";
import { startNothing, startServer } from "./suites/redis.js";
import { ON_REDIS } from "./suites/service.js";
import { STARTS } from "./suites/sql.js";
import { briefFigures, briefLine, measure, speedOf, typicalOf } from "./support/compare.js";

const inMemory = (title, suite, settings) => ({
  title: `Memory, ${title}`,
  suite,
  settings: { keyCount: 10_000, ...settings },
  runMs: 100,
  rounds: 7,
  warmUpRounds: 4,
});

const onRedis = (title, settings, more) => ({
  title: `Redis, ${title}`,
  suite: "redis",
  start: startServer,
  settings: { inFlight: 256, keyCount: 10_000, ...settings },
  runMs: 150,
  warmUpRounds: 3,
  ...more,
});

/** Each is a scenario, with the suite that prepares it. Every figure is in calls a second. */
const WORKLOADS = [
  inMemory("checkSync", "memory", { limit: 1e9 }),
  inMemory("three limits", "wide", { limits: 3 }),
  inMemory("reserve and settle", "wide", { method: "reserve and settle" }),
  inMemory("wait", "wide", { method: "wait" }),
  inMemory("100,000 customers' own limits", "quotas", { form: "texts" }),
  inMemory("a request through headgate/fetch", "fetch"),
  onRedis("256 in flight, 10,000 keys"),
  onRedis("one hot key", { keyCount: 1 }),
  onRedis("one check at a time", { inFlight: 1 }),
  onRedis("three limits", { limits: 3 }),
  onRedis("a monthly quota", { per: "month" }),
  onRedis("reserve and settle", { method: "reserve and settle" }),
  onRedis("a flood of denials", { keyCount: 1000, limit: 10, spendFirst: true }),
  // Each of its rounds has a long warm-up of its own.
  onRedis(
    "prefetch, 100,000 keys by Zipf's law",
    { keyCount: 100_000 },
    { suite: "prefetch", name: WITH_PREFETCH, runMs: 500, rounds: 2, warmUpRounds: 0 },
  ),
  onRedis("down, with the breaker open", { inFlight: 1, down: true }, { start: startNothing, runMs: 100 }),
  {
    title: "Postgres, 256 in flight, 10,000 keys",
    suite: "sql",
    start: STARTS.Postgres,
    settings: { inFlight: 256, keyCount: 10_000 },
    runMs: 400,
  },
  ...[4, 256].map((inFlight) => ({
    title: `Postgres, four processes, shared keys, ${inFlight} in flight`,
    suite: "sql",
    start: STARTS.Postgres,
    settings: { inFlight, keyCount: 1000, processes: 4 },
    runMs: 500,
    generations: 1,
    // Four processes share two cores with Postgres, so V8 takes this long to compile their code.
    warmUpRounds: 24,
  })),
  {
    title: "Memcached, 256 in flight, 10,000 keys",
    suite: "cas",
    start: startOf("Memcached"),
    settings: { kind: "Memcached", keyCount: 10_000 },
  },
  {
    title: "Service, /auth on Redis",
    suite: "service",
    name: ON_REDIS,
    start: startServer,
    settings: { endpoint: "/auth" },
    runMs: 350,
    warmUpRounds: 4,
  },
  { title: "Service, gRPC", suite: "grpc", allFields: true, runMs: 500, warmUpRounds: 3 },
];

const OURS = "this checkout";

function fail(message) {
  console.error(message);
  process.exitCode = 1;
}

/** A line for each field that a figure has after its speed. */
function printOtherFields(figures, commit) {
  const typical = typicalOf(figures);
  for (const field of Object.keys(figures.get(OURS)[0]).slice(1)) {
    const sides = [OURS, commit].map((label) => typical((of) => of(label)[field]).toFixed(1));
    const ratio = typical((of) => of(OURS)[field] / of(commit)[field]);
    console.log(briefLine(`  ${field}`, ...sides, ratio.toFixed(2)));
  }
}

/** Prints a line for each workload that `isWanted`. One that fails, as on a commit that lacks its store, stops no other. */
export async function against(commit, isWanted) {
  if (!commit || !hasCommit(commit))
    return fail("Name a commit of this repository, as in: npm run bench -- against HEAD~1 redis");
  const workloads = WORKLOADS.filter(isWanted);
  if (workloads.length === 0)
    return fail(`No workload has those words. They are:\n${WORKLOADS.map(({ title }) => title).join("\n")}`);
  const folder = temporaryFolder((remove) => process.on("exit", remove))("commit");
  await buildCommit(commit, folder);

  console.log(
    briefLine("Calls a second; a ratio above 1 is faster", "checkout", commit.slice(0, 11), "ratio"),
  );
  for (const { suite, name = "headgate", ...scenario } of workloads) {
    const sides = [
      { label: OURS, name, settings: { build: CHECKOUT, prefix: "new" } },
      { label: commit, name, settings: { build: folder, prefix: "old" } },
    ];
    try {
      const figures = await measure(suite, scenario, sides);
      const ratio = typicalOf(figures)((of) => speedOf(of(OURS)) / speedOf(of(commit)));
      console.log(briefLine(scenario.title, ...briefFigures(figures), ratio.toFixed(2)));
      if (scenario.allFields) printOtherFields(figures, commit);
    } catch ({ message }) {
      fail(`${scenario.title}: ${message}`);
    }
  }
}
