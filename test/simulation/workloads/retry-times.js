// With no other traffic on a key, `remaining` passes, a retry after `retryAfterMs` passes, and one before it does not.
import { clock, sleep } from "../clock.js";
import { between, chance, pick } from "../random.js";
import { optionsOf } from "../spans.js";
import { clockDoubtMs, lostData, mayBeBusy, readClockLate, serverClockStepped } from "../tolerances.js";

const ALGORITHMS = [
  "sliding-window",
  "sliding-log",
  "sliding-counter",
  "fixed-window",
  "token-bucket",
  "leaky-bucket",
];
/** Time for a sound link's answer. */
const ROUND_TRIP_MS = 10;
const DAY_MS = 86_400_000;

/** Whether the store alone decided these calls, with its data and its clock intact. */
const isClean = (sim, key, calls) =>
  calls.every((call) => call.confirmed && !(call.value.reason === "unavailable" && mayBeBusy(call))) &&
  !lostData(sim, key) &&
  !serverClockStepped(sim, calls[0].from, calls.at(-1).to);

/** A denial's retry time is short only if a refund of all that is pending would let the request pass. */
function pendingUnits(sim) {
  const app = sim.limiter("pending", { limits: "100/month" });
  sim.audit(async (auditor) => {
    await sim.ask(auditor, app, "spend", "pending", 90);
    await sim.ask(auditor, app, "reserve", "pending", { cost: 1 });
    for (const [cost, isTrue] of [
      [10, (ms) => ms > 0 && ms <= 1000],
      [30, (ms) => ms > DAY_MS],
    ]) {
      const { retryAfterMs } = (await sim.anywhere(app, "check", "pending", { cost })).value;
      if (!isTrue(retryAfterMs))
        sim.fail(
          "a retry time ignores how much is pending",
          `90 of 100 spent, 1 pending, a cost of ${cost}: ${retryAfterMs} ms`,
        );
    }
  });
}

export function retryTimes(sim) {
  const limitOf = (name, perMs) => {
    const algorithm = pick(ALGORITHMS);
    const burst = algorithm.endsWith("bucket") ? between(3, 6) : undefined;
    return optionsOf({ name, algorithm, limit: between(3, 6), perMs, burst });
  };
  const limits = [limitOf("short", 700), ...(chance(0.3) ? [limitOf("long", 1500)] : [])];
  const app = sim.limiter("retry", { limits });
  let rounds = 0;

  async function round() {
    const [key, cost, calls] = [`retry-${rounds++}-key`, between(1, 3), []];
    async function ask(verb, units) {
      calls.push(await sim.anywhere(app, verb, key, { cost: units }));
      return calls.at(-1);
    }
    const expect = (holds, kind, message) => {
      if (!isClean(sim, key, calls)) return;
      sim.count("figures that were put to the test");
      if (!holds) sim.fail(kind, `${key}: ${message}`);
    };

    const remaining = (await ask("check", 1)).value?.remaining ?? 0;
    await sleep(between(0, 200));
    expect(
      (await ask("check", remaining)).value?.allowed,
      "remaining is untrue",
      `${remaining} did not pass`,
    );
    const { value, from, to } = await ask("check", cost);
    if (value?.reason !== "limit") return;
    const earliest = from + value.retryAfterMs - clockDoubtMs(sim);
    await sleep(Math.max(0, earliest - ROUND_TRIP_MS - clock.now));
    const early = await ask("peek", cost);
    if (early.to < earliest)
      expect(!early.value?.allowed, "a retry time is too long", `it passes at ${early.to}`);
    await sleep(Math.max(0, to + value.retryAfterMs - clock.now));
    const due = await ask("check", cost);
    expect(
      due.value?.allowed || readClockLate(due),
      "a retry time is too short",
      `it is denied at ${due.from}`,
    );
  }

  for (let clients = 0; clients < 3; clients++) sim.client(200, round);
  if (chance(0.25)) pendingUnits(sim);
}
