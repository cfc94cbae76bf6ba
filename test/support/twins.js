import { expect } from "vitest";
import { expiresAt, fits } from "../../src/algorithms/evaluate.js";
import { isCharge, Kind, withKind } from "../../src/algorithms/operation.js";
import { runOperation } from "../../src/algorithms/run-operation.js";
import { decodeState, encodeState } from "../../src/algorithms/state-format.js";
import { Batch } from "../../src/stores/redis/batch.js";
import { ScriptCaller } from "../../src/stores/redis/script-caller.js";
import { ioredisConnection } from "../../src/stores/redis/user-client.js";

let senders = 0;

/** The reservation or renewal with the receipt that its decision has, in a list. An empty list if it was not made. */
export const asMade = (operation, decision) =>
  decision.receipt ? [withKind(operation, Kind.Reserve, operation.amount, decision.receipt)] : [];

/** Sends calls to a clocked server, under a prefix of their own. Every other sender's client may resend. */
export function senderTo(server) {
  const prefix = `run${senders++}:`;
  const caller = new ScriptCaller(
    { ...ioredisConnection(server.client), resends: senders % 2 === 0, drops: () => 0 },
    prefix,
  );
  const longLogs = new Set();
  return {
    keyOf: ({ counter, key }) => `${prefix}${counter.id}:${key}`,
    /** Sends the lists as one batch. Each gets its decisions and snapshots, or a failure. */
    async send(...lists) {
      const batch = new Batch(prefix, longLogs);
      const answers = [];
      for (const [index, operations] of lists.entries()) {
        const resolve = (decisions, _storeNow, snapshots) => (answers[index] = { decisions, snapshots });
        batch.add({ operations, sentAt: 0, resolve, reject: (failure) => (answers[index] = { failure }) });
      }
      if (!caller.knowsTime) await caller.warmUp();
      // The server's clock jumps, so a first try can miss its deadline.
      const run = () => caller.send(caller.prepare(batch, 20_000));
      batch.answerCalls((await run()) ?? (await run()));
      return answers;
    },
  };
}

/** Runs operations in Lua and in TypeScript, and expects the same decisions, receipts and states. */
export function twinsOn(server) {
  const { keyOf, send } = senderTo(server);
  const models = new Map();

  function pageOf(operation) {
    const key = keyOf(operation);
    if (!models.has(key)) models.set(key, { page: decodeState(Buffer.alloc(0)), rate: operation.rate });
    return models.get(key).page;
  }

  function inTypeScript(operations) {
    const { now } = server.clock;
    const commit = operations.every(
      (one) => !isCharge(one.kind) || fits(pageOf(one), 0, one.rate, now, one.amount),
    );
    const decisions = operations.map((one) => runOperation(pageOf(one), 0, one, now, commit));
    return { decisions, receipts: decisions.map(({ receipt }) => receipt) };
  }

  async function compareStates() {
    for (const [key, { page, rate }] of models) {
      const [bytes, expiry] = await Promise.all([server.get(key), server.expiryOf(key)]);
      const mattersUntil = expiresAt(page, 0, rate);
      if (bytes.length === 0) {
        expect(mattersUntil).toBeLessThanOrEqual(server.clock.now);
        models.delete(key);
        continue;
      }
      expect(encodeState(decodeState(bytes), 0).toString("hex")).toBe(encodeState(page, 0).toString("hex"));
      expect(expiry).toBeGreaterThanOrEqual(mattersUntil);
      expect(expiry).toBeLessThanOrEqual(mattersUntil + rate.perMs / 10);
      models.get(key).expiry = expiry;
    }
  }

  return {
    keyOf,
    /** Moves the clock, and drops the keys that Redis would. */
    async advance(ms) {
      server.clock.now += ms;
      for (const [key, { expiry }] of models) {
        if (expiry >= server.clock.now) continue;
        await server.delete(key);
        models.delete(key);
      }
    },
    /** Lists that are given together are sent together. */
    async agree(lists) {
      if (lists.length === 0) return [];
      const expected = lists.map(inTypeScript);
      const answers = await send(...lists);
      const actual = answers.map(({ decisions, failure }) => ({
        decisions: decisions ?? failure,
        receipts: decisions?.map(({ receipt }) => receipt),
      }));
      expect(actual).toStrictEqual(expected);
      for (const [index, { snapshots = [] }] of answers.entries()) {
        for (const [position, snapshot] of snapshots.entries())
          if (snapshot)
            expect(snapshot.bytes.equals(await server.get(keyOf(lists[index][position])))).toBe(true);
      }
      await compareStates();
      return answers;
    },
  };
}
