import { isConcurrency } from "../../algorithms/algorithm.js";
import { Kind } from "../../algorithms/operation.js";
import type { Connection } from "../connection/connection.js";
import type { Emptied } from "../connection/continuity.js";
import type { KeyRecord } from "../key-record.js";
import { Edit } from "./journal.js";
import type { Ledger } from "./ledger.js";

/** Under a period no longer than this, what was spent is back about as soon as it could be put back. */
const LEAST_PERIOD_MS = 60_000;

/**
 * The edits that give a store which has lost its data what this instance last saw of a key. They go before all that
 * is owed. Slots need none: their holders renew them.
 */
function restoringEdits(
  { index: { counter }, key, known }: KeyRecord,
  offsetMs: number,
  earlierOffsetMs: number,
  withBlock: boolean,
): Edit[] {
  if (!counter || !known) return [];
  const now = performance.now();
  const on = { counter, rate: known.rate ?? counter.rate, key, onSpent: undefined };
  const edit = (kind: Kind, amount: number, at: number): Edit =>
    new Edit(on, kind, amount, undefined, { at: Math.floor(at), offsetMs, serial: 0 });
  const spent =
    known.rate && on.rate.perMs > LEAST_PERIOD_MS && !isConcurrency(on.rate) ? known.spentAt(now) : 0;
  return [
    ...(spent === 0 ? [] : [edit(Kind.Restore, spent, known.seenAt + earlierOffsetMs)]),
    ...(withBlock && known.blockedUntil > now
      ? [edit(Kind.Pause, Math.ceil(known.blockedUntil - now), now + offsetMs)]
      : []),
  ];
}

/** Owes the server what this instance saw of its keys: with or without their blocks. After a flush it forgets that instead. */
export function restore(
  records: Iterable<KeyRecord>,
  { connection, ledger }: { connection: Connection; ledger: Ledger },
  { server, earlierOffsetMs }: Emptied,
  what: "all" | "spending" | "nothing",
): void {
  const shards = new Set(connection.shards.filter((shard) => shard.server === server));
  for (const record of records) {
    const { counter } = record.index;
    const shard = counter && record.known && connection.shardOf({ counter, key: record.key });
    if (!shard || !shards.has(shard)) continue;
    record.cached = undefined;
    const edits =
      what === "nothing"
        ? []
        : restoringEdits(record, connection.clockOffsetMs(shard), earlierOffsetMs, what === "all");
    if (edits.length > 0) ledger.note(record, { type: "owed", edits });
    if (what === "nothing" && !record.owes) record.known = undefined;
  }
}
