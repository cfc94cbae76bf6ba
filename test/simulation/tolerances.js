// Every doubt that the model allows, each with its reason. Each is worked out from what the simulated network,
// clocks and instances did in the run. To tighten a promise, delete its case here.
import { isPrompt } from "./instance.js";

const TIMEOUT_MS = { least: 250, most: 2000, connecting: 3000 };
/** The watchdog may see that a call is late by two of its ticks. */
const TICKS_MS = 50;
/** After a fault: a client's wait to reconnect or a silent connection's replacement, a health check, and 1.5 s on shares. */
const RECOVERY_MS = 5000;

/** What `casStore` adds for drift between two readings of its server's clock, on both sides. */
const CLOCK_SLACK_MS = 50;

const longestRoundTripMs = (messages, by = Number.MAX_VALUE) =>
  messages.reduce(
    (ms, { sentAt, answeredAt }) => (answeredAt <= by ? Math.max(ms, answeredAt - sentAt) : ms),
    0,
  );
const has = (keys, key) => key === undefined || keys.some((stored) => stored.endsWith(key));
const overlap = (a, b) => a.keys.some((key) => b.keys.includes(key));
const steppedMs = (steps) => steps.reduce((sum, { ms }) => sum + Math.abs(ms), 0);
const within = (from, to) => (event) => event.at >= from && event.at <= to;

// Time

/** A timeout that is set is a ceiling. The default is four round trips, and a call may queue for eight of those. */
export function longestCallMs({ plan }, { instance, from, to, trips }) {
  if (plan.timeoutMs) return trips * (plan.timeoutMs + TICKS_MS);
  const { least, most, connecting } = TIMEOUT_MS;
  if (to - from <= connecting) return connecting;

  const timeoutMs = Math.min(most, Math.max(least, 4 * longestRoundTripMs(instance.messages, to)));
  return trips * (Math.max(connecting, 8 * timeoutMs) + TICKS_MS);
}

/** Whether the instance may have been without the store in this span, or still recovering. */
export const wasInTrouble = (instance, from, to) =>
  instance.wasDisturbed(from - RECOVERY_MS, to, RECOVERY_MS);

/** A key whose block is being put back into an empty store is decided locally until that call is answered. */
export const mayDegrade = (_sim, { instance, from, to }) =>
  wasInTrouble(instance, from, to) || instance.restorations.some(within(from - TICKS_MS, to));

/** A late reply and then a conflict can use up a check's time, which makes its key count as busy. */
export const mayBeBusy = ({ instance, from, to }) => instance.wasDisturbed(from, to);

/** `casStore` follows its server's clock from afar. It adds that doubt to waits, and may begin a window that late. */
export function clockDoubtMs(sim) {
  if (sim.plan.kind !== "casStore") return 0;
  const readings = sim.instances.flatMap(({ messages }) => messages.filter(({ name }) => name === "time"));
  return CLOCK_SLACK_MS + longestRoundTripMs(readings);
}

/** An instance whose reading of that clock came late has more doubt than the one that gave a retry time. */
export const readClockLate = ({ instance, to }) =>
  instance.messages.some((one) => one.name === "time" && one.answeredAt <= to && !isPrompt(one));

/** On createStore and casStore a call may join a read that is under way, whose time then stands for the call's. */
export function readAgeMs({ instance, from }) {
  const reads = instance.messages.filter(
    ({ name, sentAt, answeredAt }) =>
      name === "read" && sentAt < from && answeredAt >= from && answeredAt < Infinity,
  );
  return Math.max(0, ...reads.map(({ sentAt }) => from - sentAt));
}

/** Periods and waits end on the server's clock. `casStore` is slow to see a step, and holds back a skipped second. */
export const serverClockStepped = (sim, from, to) =>
  sim.serverSteps.some(within(sim.plan.kind === "casStore" ? 0 : from, to));

// A store that forgets

/** A store that restarts empty forgets counts, credit, blocks and reservation ids. With no key, any loss counts. */
export const lostData = (sim, key, from = 0, to = Infinity) =>
  sim.dataLosses.some((loss) => within(from, to)(loss) && has(loss.keys, key));

/**
 * Whether a charge must outlast the store's loss: an instance saw the key with it before, and used the key again after.
 * Which of two instances saw a key later is known only while its count rises.
 */
function isPutBack(sim, { call, units }, entries) {
  const [loss, another] = sim.dataLosses;
  if (another || !call.confirmed || units <= 0 || entries.some((one) => one.units < 0)) return false;
  const answered = entries.map((one) => one.call).filter(({ confirmed, from, to }) => confirmed && to > from);
  const usesAgain = (instance) => answered.some((one) => one.instance === instance && one.from > loss.at);
  return answered.some(
    (seen) =>
      (seen === call || seen.from >= call.to) &&
      seen.to < loss.at &&
      !seen.instance.abandoned &&
      usesAgain(seen.instance),
  );
}

/** A block outlasts the store's loss if the instance that made it has the time to notice, by this time. */
export const mayForgetBlock = (sim, key, { instance }, by) =>
  lostData(sim, key) &&
  (instance.endedAt < Infinity || wasInTrouble(instance, by, by) || lostData(sim, key, by - RECOVERY_MS));

/**
 * An instance that has not heard of a block's lifting puts the block back into an empty store. And a lifting that is
 * written back is ordered by the server's clock, so after a step it can seem older than the block.
 */
export const mayRestoreBlock = (sim) => sim.dataLosses.length > 0 || sim.serverSteps.length > 0;

/** The times at which the store may give a key's units out again: it has lost the key, or its clock has stepped. */
export const freshStarts = (sim, key) => [
  ...sim.dataLosses.filter(({ keys }) => has(keys, key)).map(({ at }) => at),
  ...sim.serverSteps.map(({ at }) => at),
];

// Shares

/** A denial by a share is no denial by the limit, so it asks for this long a wait at most. */
export const SHARE_RETRY_MS = 5000;

/**
 * A share may be smaller than what a client needs, but the store denies no client that is under its limit. Its calls
 * can only bunch up: by reaching the store late, by waiting longer than a period for a first connection and then passing
 * without the store, or by a step of the server's clock.
 */
export function mayDenyUnderLimit(sim, call, key, calls, perMs) {
  if (!call.confirmed) return mayDegrade(sim, call);
  const isRecent = (at) => at >= call.from - perMs && at <= call.to;
  const ranLate = ({ keys, sentAt, ranAt }) =>
    isRecent(ranAt) && !isPrompt({ sentAt, answeredAt: ranAt }) && has(keys, key);
  return (
    calls.some(
      ({ confirmed, from, to }) =>
        isRecent(to) && (confirmed ? !isPrompt({ sentAt: from, answeredAt: to }) : to - from > perMs),
    ) ||
    sim.instances.some(({ messages }) => messages.some(ranLate)) ||
    serverClockStepped(sim, 0, call.to)
  );
}

/**
 * How far an instance's idea of the store's time may be out, when it decides alone. It goes by the replies that it has
 * had, and by its own wall clock until the first.
 */
export function localTimeDoubtMs(sim, { instance, from }, key) {
  const server = sim.serverOf(key);
  const replies = instance.messages.filter((one) => one.server === server && one.answeredAt <= from);
  const serverSkewMs = Math.max(...sim.servers.map(({ machine }) => Math.abs(machine.skewMs)));
  const wallMs = Math.abs(instance.skewMs) + steppedMs(instance.steps) + serverSkewMs;
  const hasHeard =
    replies.some(({ keys }) => has(keys, key)) &&
    (sim.plan.kind !== "casStore" || replies.some(({ name }) => name === "time"));
  return (
    clockDoubtMs(sim) + steppedMs(sim.serverSteps) + longestRoundTripMs(replies) + (hasHeard ? 0 : wallMs)
  );
}

/** The latest time at which the store may have run the call. Its request may arrive after the instance has given up. */
export const ranBy = ({ instance, from, to }) =>
  instance.messages.reduce(
    (at, { sentAt, ranAt }) =>
      sentAt >= from && sentAt <= to && ranAt < Infinity ? Math.max(at, ranAt) : at,
    to,
  );

// Calls in doubt

/** The call that tells the instance what became of a write whose answer was lost: a read, or on Redis the write again. */
function inquiryOf(write, later) {
  const asked = later.filter(
    ({ sentAt, keys }) => sentAt >= write.failedAt && write.keys.every((key) => keys.includes(key)),
  );
  return asked.find(({ answeredAt }) => answeredAt < Infinity);
}

/** `isLone` is for a charge of one unit, whose write carries no id. */
function isUnknowable(sim, instance, write, isLone) {
  const later = instance.messages.filter(
    (one) => one !== write && one.link === write.link && one.sentAt >= write.sentAt,
  );
  let told = write.answeredAt < Infinity ? write : inquiryOf(write, later);
  if (!told) return true;
  // A write that has not run may still be on its way, so it takes another write to stop it.
  if (told.name === "read" && !(write.result && write.ranAt <= told.ranAt))
    told =
      later.find(
        (one) =>
          one.name === "write" &&
          one.sentAt >= told.answeredAt &&
          overlap(one, write) &&
          one.answeredAt < Infinity,
      ) ?? told;

  if (told === write) return false;

  // The marker, or the value that would have shown it, is gone.
  if (lostData(sim, undefined, write.sentAt - TICKS_MS, told.answeredAt)) return true;

  // On createStore and casStore, another write has replaced the value that would have shown it.
  if (!isLone) return false;
  const readAt = instance.messages.findLast(
    (one) => one.name === "read" && one.answeredAt <= write.sentAt && overlap(one, write),
  )?.ranAt;
  const replaces = (one) =>
    one !== write &&
    one !== told &&
    one.name === "write" &&
    one.result &&
    one.ranAt >= readAt &&
    one.ranAt <= told.ranAt &&
    overlap(one, write);
  return sim.instances.some(({ messages }) => messages.some(replaces));
}

const unknowable = { lone: new WeakMap(), other: new WeakMap() };

/** The instance's writes in this span whose outcome it could not learn. With no key, those of any key. */
export function writesInDoubt(sim, instance, key, from = 0, to = Infinity, isLone = false) {
  const known = unknowable[isLone ? "lone" : "other"];
  if (!known.has(instance)) {
    const suspects = instance.messages.filter((one) => one.name === "write" && !isPrompt(one));
    known.set(
      instance,
      suspects.filter((write) => isUnknowable(sim, instance, write, isLone)),
    );
  }
  return known.get(instance).filter(({ sentAt, keys }) => sentAt >= from && sentAt <= to && has(keys, key));
}

/** A check that costs one unit may count twice, if its own write is in doubt. */
export const mayCountTwice = (sim, key, { call, asked }) =>
  asked === 1 &&
  !call.confirmed &&
  writesInDoubt(sim, call.instance, key, call.from, call.to, true).length > 0;

/** Whether a write for the key may have been lost or doubled, by a call in doubt or an instance's end. */
export const keyInDoubt = (sim, key, from) =>
  sim.instances.some(
    (one) => writesInDoubt(sim, one, key, from).length > 0 || (one.abandoned && one.endedAt >= (from ?? 0)),
  );

// Charges

/** How far below and above its `units` one entry of a ledger may count. `writtenBy` is when the store surely had it. */
export function slackOf(sim, key, entry, writtenBy, entries) {
  const { call, units, asked, since } = entry;
  const { instance, confirmed, interrupted, from } = call;
  const slack = { below: 0, above: 0 };
  const mayBeMissing = () => Object.assign(slack, { below: Math.max(0, units), above: Math.max(0, -units) });

  // What an instance has not written back is lost when it ends. That may be the refund of a charge that it denied.
  const unwritten = !confirmed && instance.abandoned && writtenBy === Infinity;
  if (unwritten || (lostData(sim, key, since) && !isPutBack(sim, entry, entries))) mayBeMissing();
  if (unwritten && units === 0 && (interrupted || call.to > from)) slack.above += asked;
  // A client that resends runs a charge again if its marker has been lost, and the first run may have been put back.
  if (lostData(sim, key, from, call.to)) slack.above += asked;
  if (confirmed) return slack;

  // A charge that the store took and this instance denied is given back by its time alone. That misses if the
  // server's clock has stepped back, and takes from other charges if the key has been lost meanwhile.
  if (units === 0 && call.to > from) {
    if (sim.serverSteps.some((step) => step.ms < 0 && step.at <= writtenBy)) slack.above += asked;
    if (lostData(sim, key, from, writtenBy)) slack.below += asked;
    // Another instance may have seen the key before the refund, and put that back.
    if (lostData(sim, key, call.to)) slack.above += asked;
  }

  // A refund or a reset names a time that was estimated without the store, and misses if that clock has stepped since.
  const isStep = ({ at, ms }) => Math.abs(ms) > 1000 && at >= since && at <= writtenBy;
  if (units < 0 && sim.serverSteps.some(isStep) && wasInTrouble(instance, since, call.to))
    slack.above = -units;

  // Headgate errs toward denying: a charge may count again for each such write, and a refund or a grant is dropped.
  const doubts = writesInDoubt(sim, instance, key, from, writtenBy).length;
  if (doubts > 0) slack.above = Math.max(slack.above, -units) + doubts * asked;
  else if (mayCountTwice(sim, key, entry)) slack.above += 1;
  return slack;
}

/** The refund of a charge that the store took and its instance denied can take a key back below a threshold that it had crossed. */
export const mayCrossAgain = (entries) =>
  entries.some(({ call, units }) => units === 0 && !call.confirmed && call.to > call.from);

/**
 * A bucket refunds a charge less its refill, and what is left of a unit reads as a whole one. That holds in the store,
 * and on each instance that refunds without it and writes back whole units.
 */
export function roundingOf({ algorithm }, entries) {
  if (algorithm !== "token-bucket") return 0;
  const refunds = entries.filter(
    ({ call, units }) => units < 0 && wasInTrouble(call.instance, call.from, call.to),
  );
  return 1 + new Set(refunds.map(({ call }) => call.instance)).size;
}

/**
 * A budget stays charged if its instance ends, or if the call that took it or gave it back is in doubt. Another
 * instance may also put it back into an empty store, having seen the key before the budget was given back.
 */
export const mayKeepBudget = (sim, key) => keyInDoubt(sim, key) || lostData(sim, key);

/** Tells whether a ledger's entry may count on either side of a period's end. What is written back keeps its time. */
export const straddling =
  (sim, key, endAt) =>
  ({ call }) => {
    const doubtMs = call.confirmed
      ? clockDoubtMs(sim) + steppedMs(sim.serverSteps)
      : localTimeDoubtMs(sim, call, key);
    return call.from - readAgeMs(call) <= endAt + doubtMs && ranBy(call) >= endAt - doubtMs;
  };

// Waiting

/** Callers that fit ask together. One may be denied and the next not, if a reply is late or another instance competes. */
export const mayOvertake = ({ instance, to }, overtaken, passed) =>
  instance.wasDisturbed(overtaken.from, overtaken.to) ||
  passed.some((other) => other.instance !== instance && Math.abs(other.to - to) < TICKS_MS);

// Reservation ids

/** An id that was issued without the store names its charge by the time. If that was a second out, it finds nothing. */
export const mayNotRefund = (sim, issue, key) => !issue.confirmed && localTimeDoubtMs(sim, issue, key) > 1000;

/** The instance that issued an id without the store's answer honours it in an outage, though the store may have it too. */
export const mayHonourTwice = (issue, honours) =>
  wasInTrouble(issue.instance, issue.from, issue.to) &&
  honours.some(({ instance, from, to }) => instance === issue.instance && wasInTrouble(instance, from, to));

/** An id is of no use if the store has lost it, or if the write that issued or claimed it is in doubt or never made. */
export const mayLoseId = (sim, calls) =>
  lostData(sim, undefined, calls[0].from) ||
  calls.some(
    ({ instance, from }) => instance.abandoned || writesInDoubt(sim, instance, undefined, from).length > 0,
  );
