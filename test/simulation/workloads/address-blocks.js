// An operator blocks addresses and ranges through the admin API, and every instance must follow.
import { Readable } from "node:stream";
import { clock } from "../clock.js";
import { chance, pick } from "../random.js";
import { lostData, mayBeBusy, wasInTrouble } from "../tolerances.js";
import { statusOf } from "./bans.js";

const TOKEN = "a-token-for-the-simulation";
/** The docs say "about two seconds". */
const FOLLOWS_MS = 2500;
/** It may wait for an update of the block list that is under way, and for its own. */
const EDITING = { trips: 8, waitMs: 4000 };
const ORDERED_MS = 1000;
const TARGETS = [
  { key: "192.0.2.7", address: "192.0.2.7" },
  { key: "198.51.100.0/24", address: "198.51.100.9" },
  { key: "2001:db8::1", address: "2001:db8::2" },
];

/** Resolves to the admin handler's answer. */
function post(admin, path, body) {
  const request = Object.assign(Readable.from([Buffer.from(JSON.stringify(body))]), {
    method: "POST",
    url: path,
    headers: { authorization: `Bearer ${TOKEN}` },
  });
  return new Promise((resolve, reject) => {
    const writeHead = (status) => ({
      end: (text) => (status === 200 ? resolve(JSON.parse(text)) : reject(new Error(`${status} ${text}`))),
    });
    admin(request, { writeHead });
  });
}

export function addressBlocks(sim) {
  const app = sim.app("addresses", (shared) => {
    const monitor = sim.checkout.createMonitor({ instance: clock.running.name });
    const limit = sim.checkout.rateLimit({ ...shared, limits: "100000/hour", monitor });
    return { limit, admin: monitor.admin({ token: TOKEN }), close: limit.close };
  });
  const targets = TARGETS.map((target) => ({ ...target, edits: [], requests: [] }));

  async function request(instance, target) {
    const send = ({ limit }) => statusOf(limit, target.address, () => new Response(null));
    const call = await sim.call(instance, app, `request from ${target.address}`, send, { trips: 2 });
    if (call.value) target.requests.push(call);
  }

  for (const target of targets)
    sim.client(5000, async () => {
      // Edits that come closer together than their instances know the store's time may be taken in either order.
      const last = target.edits.findLast(({ confirmed }) => !confirmed);
      if (last && (clock.now < last.to + ORDERED_MS || sim.serverSteps.length > 0)) return;
      const blocks = chance(target.edits.at(-1)?.blocks ? 0.2 : 0.9);
      const [action, more] = blocks ? ["block", { duration: "1h" }] : ["unblock", {}];
      const send = ({ admin }) => post(admin, `/api/${action}`, { key: target.key, ...more });
      const edit = (one) => sim.call(one, app, `admin-${action} ${target.key}`, send, EDITING);
      target.edits.push(Object.assign(await sim.using(pick(sim.running), edit), { blocks }));
    });
  sim.traffic(200, (instance) => request(instance, pick(targets)));

  /** Whether the instance has had time to hear of the edit. It then follows it, in an outage too. */
  function hasHeard({ instance, from, to }, edit, requests) {
    const dueAt = edit.to + FOLLOWS_MS;
    if (from < dueAt) return false;
    const heard = requests.find((one) => one.instance === instance && one.from >= dueAt && one.to <= to);
    const sent =
      edit.confirmed && !wasInTrouble(edit.instance, edit.from, dueAt) && edit.instance.endedAt > dueAt;
    return sent && !wasInTrouble(instance, heard.from, heard.to);
  }

  sim.audit(async (auditor) => {
    const endedAt = clock.now;
    for (const target of targets)
      for (const instance of [auditor, ...sim.running]) await request(instance, target);
    for (const { key, edits, requests } of targets)
      for (const call of requests) {
        const edit = edits.findLast(({ from }) => from <= call.to);
        const settled = call.from >= endedAt && !edit?.instance.abandoned;
        if (edit && (lostData(sim, undefined) || !(settled || hasHeard(call, edit, requests)))) continue;
        sim.count("requests after an address's edits");
        const isBusy = call.value === 503 && mayBeBusy(call);
        if ((isBusy ? 200 : call.value) !== (edit?.blocks ? 429 : 200))
          sim.fail(
            "an address block is not followed",
            `${key} got ${call.value} on ${call.instance.name} at ${call.from}`,
          );
      }
  });
}
