import { badValue } from "../../options/option-error.js";
import { readName, readRecord, readWhole } from "../../options/read.js";
import { SharedStore } from "../../pipeline/shared-store.js";
import type { StoreNeedingName } from "../contract/store.js";
import { exactly } from "../optimistic/attempt.js";
import type { Backend } from "../optimistic/backend.js";
import type { StoreConnection, StoreOptions } from "../optimistic/contract.js";
import { optimisticDriver } from "../optimistic/driver.js";
import { ServerTime } from "./server-time.js";
import { KeySweeper } from "./sweeper.js";

export type {
  StoreConnection,
  StoredItem,
  StoreOptions,
  StoreWrite,
  Written,
} from "../optimistic/contract.js";

function backendOf(connection: StoreConnection, server: string, maxTransactions: number): Backend {
  if (typeof connection?.read !== "function")
    throw badValue(
      ["connect()"],
      connection,
      "Return { read, write, close } at once, and connect at the first call.",
    );
  const sweeper = connection.sweep && new KeySweeper(connection.sweep.bind(connection));
  const serverTime = new ServerTime();
  return {
    server,
    keysPerTransaction: 256,
    maxTransactions,
    async read(keys) {
      const sentAt = performance.now();
      const { items, nowMs } = await connection.read(keys);
      if (items?.length !== keys.length || !Number.isFinite(nowMs))
        throw new Error("read() must resolve to { items, nowMs }, with an item or undefined for each key");
      serverTime.note(nowMs, sentAt);
      return { items, time: exactly(Math.floor(nowMs)) };
    },
    estimateTime(keyCount) {
      const now = keyCount > (connection.maxUnreadKeys ?? Infinity) ? undefined : serverTime.estimate();
      return now === undefined ? undefined : exactly(now);
    },
    async write(writes, nowMs, estimated) {
      const written = await connection.write(
        writes,
        nowMs,
        estimated ? serverTime.latestFor(nowMs) : undefined,
      );
      // To take any other answer for a conflict would make the writes again and again.
      if (typeof written !== "boolean" && written?.versions?.length !== writes.length)
        throw new Error("write() must resolve to true or false, or to { versions } with one for each write");
      if (written) sweeper?.noteWritten(writes, nowMs);
      return written;
    },
    ...(connection.list && { list: connection.list.bind(connection) }),
    drops: () => connection.drops,
    reconnect: () => connection.reconnect?.(),
    diagnose: () => connection.diagnose?.(),
    close: () => connection.close(),
  };
}

/**
 * Makes a store of anything that can read several keys, and write them back if none has changed.
 * Headgate brings the algorithms, batching, and the handling of failure.
 *
 * @example
 * const store = createStore({ label: "My database", connect: () => ({ read, write, close }) });
 */
export function createStore<Version>(options: StoreOptions<Version>): StoreNeedingName {
  readRecord(
    options,
    [],
    ["label", "server", "address", "concurrency", "connect", "maxValueBytes", "prefix"],
  );
  readName(options.label, ["label"]);
  if (typeof options.connect !== "function")
    throw badValue(["connect"], options.connect, "Give a function that returns { read, write, close }.");
  const concurrency = readWhole(options.concurrency ?? 4, ["concurrency"], 1, 1000);
  const connect = (): Backend[] => [
    backendOf(options.connect(), options.server ?? "its address", concurrency),
  ];
  return new SharedStore({
    ...optimisticDriver(options, connect),
    address: options.address,
    healthCheckIds: ["$probe0"],
    shardOf: () => 0,
    groupOf: undefined,
  });
}
