import type { Operation } from "../algorithms/operation.js";
import type { RecordChange } from "./driver.js";

/** What asked for a block. `address` is a block of an address or a range under a whole policy. */
export type BlockCause = "ban" | "code" | "admin" | "address";

/** `copy` is the block of an address, repeated on one of its counts. */
export type ListedCause = BlockCause | "copy";

export interface ListedBlock {
  /** The counter's. */
  readonly id: string;
  readonly key: string;
  readonly cause: ListedCause;
  /** By `performance.now()`. */
  readonly until: number;
}

export interface Blocks {
  /** Changes whenever a block of an address may have. */
  readonly addressVersion: number;
  /** Those that are running, under one counter or all. */
  list(id?: string): ListedBlock[];
  /** Call it with each block, unblock and reset that is asked for here. */
  noteEdit(operation: Operation & { readonly cause?: ListedCause }): void;
}

/** What the instances with one name share besides their counts. None of its promises rejects. */
export interface FleetAccess {
  /** How many instances there are. 0 until that is known. */
  readonly size: number;
  readonly blocks: Blocks;
  /**
   * Keeps the heartbeat going without a check. That is also how a store that fails is noticed. It returns a promise
   * while an instance that has been idle reads the block list, for one timeout at most.
   */
  stayInTouch(): Promise<void> | undefined;
  /** Writes this instance's changes to the block list now. */
  publish(): Promise<void>;
  /** Reads a record of the fleet's, and perhaps changes it. Resolves to whether the store answered in time. */
  updateRecord(id: string, key: string, change: RecordChange): Promise<boolean>;
}
