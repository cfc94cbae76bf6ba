// A client that is denied on several instances at once, again after each ban. Each round takes one step, and no more.
import { sleep } from "../clock.js";
import { lostData, wasInTrouble } from "../tolerances.js";

const BANS_MS = [1500, 2000, 2500];
/** Longer than the store's answers take, and than a denial is cached. */
const GAP_MS = 1200;

export function growingBans(sim) {
  /** By key: the length of each ban that has been announced since the round began. */
  const announced = new Map();
  const rule = { name: "repeats", limits: "1/hour", ban: BANS_MS.map((ms) => `${ms}ms`) };
  const onEvent = ({ type, key, durationMs }) => type === "banned" && announced.get(key).add(durationMs);

  function open(shared) {
    const limit = sim.checkout.rateLimit({ ...shared, rules: [rule] });
    return { ...limit.rule(rule.name), close: limit.close };
  }
  const app = sim.app("growing bans", open, { onEvent });

  sim.client(500, async () => {
    const key = `repeater-${announced.size}`;
    // A denial may take four calls: the charge, a second look, the ban and its mark.
    const checkOn = (instance) =>
      sim.using(instance, () =>
        sim.call(instance, app, `check ${key}`, ({ check }) => check(key), { trips: 4 }),
      );
    announced.set(key, new Set());
    const calls = [await checkOn(sim.running[0])];
    const rounds = [];
    for (const ms of BANS_MS) {
      calls.push(...(await Promise.all(sim.running.map(checkOn))));
      rounds.push([...announced.get(key)]);
      announced.get(key).clear();
      await sleep(ms + GAP_MS);
    }
    sim.audit(() => {
      const troubled = ({ instance }) =>
        instance.crashed || wasInTrouble(instance, calls[0].from, calls.at(-1).to);
      // A ban ends by the store's clock, so a step of that clock moves it into another round.
      if (sim.plan.faults.includes("server's clock step")) return;
      if (calls.some(troubled) || lostData(sim, key)) return;
      if (rounds.join(" ") !== BANS_MS.join(" "))
        sim.fail("bans did not grow by one step", `${key} got ${rounds.join(" ")}`);
    });
  });
}
