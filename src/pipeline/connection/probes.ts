import { Kind, Operation } from "../../algorithms/operation.js";
import { toRate } from "../../algorithms/rate.js";
import type { Driver } from "../../stores/contract/driver.js";
import { groupsOf } from "../multi-shard.js";

const RATE = toRate({ name: "", algorithm: "fixed-window", limit: 1, perMs: 1, burst: undefined });

/** An operation that only asks for an answer, and with it the store's time. */
export const probeOf = ({ healthCheckIds: [id] }: Driver): Operation =>
  new Operation(Kind.Peek, { id }, RATE, "probe", 0);

/** The calls of a health check. They write, so that a store that is full or read-only stays down. */
export const healthChecksOf = (driver: Driver): Operation[][] =>
  groupsOf(
    driver,
    driver.healthCheckIds.map((id) => new Operation(Kind.Block, { id }, RATE, "probe", 1)),
  );
