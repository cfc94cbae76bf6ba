// The model of one key under limits that outlast the run: what it was charged, to the unit.
import { keyInDoubt, roundingOf, SHARE_RETRY_MS, slackOf } from "./tolerances.js";

/** One limit of each algorithm, under which nothing expires or refills within a run. */
export const lastingLimits = (limit) => [
  { name: "window", limit, per: "1h" },
  { name: "log", algorithm: "sliding-log", limit: limit + 10, per: "1h" },
  { name: "fixed", algorithm: "fixed-window", limit: limit - 10, per: "1d" },
  { name: "counter", algorithm: "sliding-counter", limit, per: "1d" },
  { name: "bucket", algorithm: "token-bucket", limit: 1, burst: limit, per: "1d" },
  { name: "month", limit: limit + 5, per: "month" },
];

export class Ledger {
  /** Each has its `call`, the `units` that it adds, those that it `asked` the store for, and `since` when it needs the key. */
  entries = [];

  /** No key of a run may end with another's name. */
  constructor(sim, key) {
    this.sim = sim;
    this.key = key;
  }

  get total() {
    return this.entries.reduce((sum, { units }) => sum + units, 0);
  }

  /** A call that charges if it is allowed. Returns whether it was. The store may have been charged `since` earlier. */
  charge(call, cost, since = call.from) {
    const allowed = call.value?.allowed === true;
    this.entries.push({ call, units: allowed ? cost : 0, asked: cost, since });
    return allowed;
  }

  /** A call that always counts: spending, or below 0 a grant or a refund. `since` is when its reservation was made. */
  change(call, units, since = call.from) {
    const entry = { call, units, asked: Math.max(0, units), since };
    this.entries.push(entry);
    return entry;
  }

  /** The least and the most that the store may hold of these entries. `isOptional` says of one that it need not count. */
  range(isOptional = (entry) => entry.optional, entries = this.entries) {
    const { sim, key } = this;
    // A check goes to the store behind all that its instance owes for the key.
    const answered = entries.filter(({ call, units }) => call.confirmed && call.to > call.from && units > 0);
    let [least, most] = [0, 0];
    for (const entry of entries) {
      const { call, units } = entry;
      const next = call.confirmed
        ? entry
        : answered.find((one) => one.call.instance === call.instance && one.call.from > call.to);
      const { below, above } = slackOf(sim, key, entry, next?.call.to ?? Infinity, entries);
      const optional = isOptional(entry);
      least += Math.min(units - below, optional ? 0 : Infinity);
      most += Math.max(units + above, optional ? 0 : -Infinity);
    }
    return [least, most];
  }

  /** While all that has been asked for fits a limit, the store cannot have said that the key is spent. */
  #verifyRetryTimes(limits) {
    const { sim, key, entries } = this;
    // Units that have counted twice may fill it too.
    if (keyInDoubt(sim, key)) return;
    for (const { call } of entries.filter(
      ({ call }) => call.value?.degraded && call.value.reason === "limit",
    )) {
      const asked = entries.reduce((sum, one) => sum + (one.call.from <= call.to ? one.asked : 0), 0);
      for (const { name, limit, burst } of limits) {
        const { allowed, retryAfterMs } = call.value.limits.find((one) => one.name === name);
        if (allowed || asked > (burst ?? limit)) continue;
        sim.count("denials by a share");
        if (retryAfterMs > SHARE_RETRY_MS)
          sim.fail("a share's denial has a long retry time", `${key} at ${call.from}: ${retryAfterMs} ms`);
      }
    }
  }

  /** Compares what the store holds under each of the limits, whose options are given, with the range. */
  async verify(auditor, app, limits, [least, most] = this.range()) {
    const { sim, key } = this;
    const { value } = await sim.ask(auditor, app, "peek", key, { cost: 0 });
    sim.count(least === most ? "ledgers that are exact" : "ledgers with a tolerance");
    for (const limit of limits) {
      const { used, remaining, limit: size } = value.limits.find(({ name }) => name === limit.name);
      const held = used > 0 || limit.burst ? used : size - remaining;
      if (held >= least && held <= most + roundingOf(limit, this.entries)) continue;
      const expected = least === most ? least : `${least} to ${most}`;
      sim.fail(
        `${held < least ? "units lost" : "units doubled or not given back"} (${key.split("-")[0]})`,
        `${key} has ${held} under ${limit.name}, and should have ${expected}`,
      );
    }
    this.#verifyRetryTimes(limits);
    // Each instance has had time to recover, which the check of every call holds it to.
    for (const instance of sim.running) await sim.ask(instance, app, "peek", key);
  }
}
