// Blocks, pauses, unblocks and resets, which must take effect in the order in which they were asked for.
import { sleep } from "../clock.js";
import { lastingLimits } from "../ledger.js";
import { between, pick, sample } from "../random.js";
import { localTimeDoubtMs, lostData, mayForgetBlock, mayRestoreBlock, ranBy } from "../tolerances.js";

/** A key that is being denied may take a second to show another instance's edit. */
const DENY_CACHE_MS = 1050;
const EDITS = [
  { verb: "block", args: ["1h"], blocks: true },
  { verb: "block", args: ["1h"], blocks: true },
  { verb: "pause", args: ["1h"], blocks: true },
  { verb: "unblock", args: [], blocks: false },
  { verb: "reset", args: [], blocks: false },
];
/** It must not shorten a block. */
const SHORT_PAUSE = { verb: "pause", args: ["10ms"], blocks: true };

export function edits(sim) {
  const app = sim.limiter("edits", { limits: sample(lastingLimits(1000), between(1, 2)) });
  const keys = new Map();

  function stateOf(key) {
    if (!keys.has(key)) keys.set(key, { key, blocked: false, asked: 0, ended: 0, last: undefined });
    return keys.get(key);
  }

  async function edit(instance, state) {
    const chosen = pick(state.blocked ? [...EDITS, SHORT_PAUSE] : EDITS);
    const asked = ++state.asked;
    state.blocked = chosen.blocks;
    const call = await sim.ask(instance, app, chosen.verb, state.key, ...chosen.args);
    if (asked === state.asked) state.last = call;
    if (chosen !== SHORT_PAUSE && chosen.blocks) state.blocker = call;
    state.unwritten ||= call.value !== true;
    state.ended++;
  }

  function compare({ key, blocked, last, blocker = last }, { value, instance, from }) {
    sim.count("checks of a key after its edits");
    if (
      value.limits.some(({ reason }) => (reason === "blocked") !== blocked) &&
      !(last && (blocked ? mayForgetBlock(sim, key, blocker, from) : mayRestoreBlock(sim)))
    )
      sim.fail(
        "edits out of order",
        `${key} is ${value.limits.map(({ reason }) => reason)} on ${instance.name} at ${from}, against its last edit`,
      );
  }

  // Through one instance, where no edit waits for the one before.
  sim.traffic(70, async (instance) => {
    const state = stateOf(`edits-${instance.name}-${between(0, 3)}`);
    if (between(0, 3) > 0) return edit(instance, state);
    const before = { ...state };
    const call = await sim.ask(instance, app, "check", state.key);
    if (call.value && before.asked === before.ended && before.asked === state.asked) compare(before, call);
  });

  // Through any instance, each once the store has the one before.
  let shared = stateOf("edits-shared-0");
  sim.client(100, async () => {
    await sim.using(pick(sim.running), (instance) => edit(instance, shared));
    if (shared.unwritten) shared = stateOf(`edits-shared-${keys.size}`);
    await sleep(DENY_CACHE_MS);
    const call = await sim.anywhere(app, "check", shared.key);
    if (call.confirmed) compare(shared, call);
  });

  sim.audit(async (auditor) => {
    for (const state of keys.values())
      if (!(state.unwritten && state.last.instance.abandoned))
        compare(state, await sim.ask(auditor, app, "peek", state.key));
  });
}

/** A reset or an unblock, and then spending and a block through another instance. However late the first is, the others stand. */
export function lateEdits(sim) {
  const app = sim.limiter("late", { limits: sample(lastingLimits(1000), 1) });
  let rounds = 0;

  async function round() {
    const key = `late-${rounds++}-key`;
    const first = await sim.using(pick(sim.running), async (instance) => {
      await sim.ask(instance, app, "check", key);
      await sleep(between(0, 500));
      return sim.ask(instance, app, pick(["reset", "unblock"]), key);
    });
    await sleep(between(100, 1000));
    const later = [await sim.anywhere(app, "spend", key, 30), await sim.anywhere(app, "block", key, "1h")];
    sim.audit(async (auditor) => {
      const doubtMs = [first, ...later].reduce((ms, call) => ms + localTimeDoubtMs(sim, call, key), 0);
      if (ranBy(first) + doubtMs >= later[0].from) return;
      if (lostData(sim, key) || later.some(({ instance }) => instance.abandoned)) return;
      if (first.value === false) sim.count("edits that were written back late");
      const { reason } = (await sim.ask(auditor, app, "peek", key)).value;
      await sim.ask(auditor, app, "unblock", key);
      const { used } = (await sim.ask(auditor, app, "peek", key)).value;
      if (reason !== "blocked" || used < 30)
        sim.fail("a late edit undid a later one", `${key} is ${reason}, with ${used} used`);
    });
  }

  sim.client(300, () => sim.background(round()));
}
