import { bytesOf } from "../bytes.js";
import type { StoredRecord } from "../stores/contract/driver.js";

// The two records of the fleet's block list as JSON. A block is a row, which keeps them small.

/** What asked for a block. `address` is a block of an address or a range under a whole policy. */
export type BlockCause = "ban" | "code" | "admin" | "address";

/** A block, or a change of one. In the store its times are on the store's clock. */
export interface Listed {
  /** The counter's. */
  readonly id: string;
  readonly key: string;
  /** In a change, 0 lifts the block. */
  readonly until: number;
  readonly cause: BlockCause;
  /** 0 if it is not known, as in the first format. */
  readonly askedAt: number;
}

export interface Log {
  /** Tells it from an earlier log that has expired or been lost. 0 if there is none. */
  readonly id: number;
  /** How many changes it has ever had. */
  readonly version: number;
  /** It must outlast every block that one of its changes could lift. */
  readonly keptUntil: number;
  readonly changes: (Listed & { readonly loggedAt: number })[];
}

type Row = [id: string, key: string, until: number, cause: BlockCause, askedAt?: number];
type StoredLog = Omit<Log, "changes"> & { changes: [loggedAt: number, ...Row][] };

const CAUSES: unknown[] = ["ban", "code", "admin", "address"];
const NO_LOG: Log = { id: 0, version: 0, keptUntil: 0, changes: [] };

export const nameOf = ({ id, key }: Pick<Listed, "id" | "key">): string => `${id}:${key}`;
export const byName = (blocks: readonly Listed[]): Map<string, Listed> =>
  new Map(blocks.map((one) => [nameOf(one), one]));

const rowOf = ({ id, key, until, cause, askedAt }: Listed): Row => [id, key, until, cause, askedAt];
const listedIn = ([id, key, until, cause, askedAt = 0]: Row): Listed => ({ id, key, until, cause, askedAt });
const isRow = (one: unknown): one is Row =>
  Array.isArray(one) &&
  /^string,string,number,string(,number)?$/.test(one.map((part) => typeof part).join()) &&
  CAUSES.includes(one[3]);

const decode = ({ value }: StoredRecord): unknown => JSON.parse(new TextDecoder().decode(value));

export const encodeList = (blocks: readonly Listed[]): Buffer => bytesOf(JSON.stringify(blocks.map(rowOf)));

export function encodeLog(log: Log): Buffer {
  const stored: StoredLog = { ...log, changes: log.changes.map((one) => [one.loggedAt, ...rowOf(one)]) };
  return bytesOf(JSON.stringify(stored));
}

/** What cannot be read counts as an empty list. */
export function parseList(record: StoredRecord): Map<string, Listed> {
  try {
    return byName((decode(record) as unknown[]).filter(isRow).map(listedIn));
  } catch {
    return new Map();
  }
}

/** What cannot be read counts as no log. */
export function parseLog(record: StoredRecord): Log {
  if (!record.value) return NO_LOG;
  try {
    const { id, version, keptUntil, changes } = decode(record) as StoredLog;
    if (![id, version, keptUntil].every(Number.isFinite) || !changes.every(([, ...row]) => isRow(row)))
      return NO_LOG;
    return {
      id,
      version,
      keptUntil,
      changes: changes.map(([loggedAt, ...row]) => ({ ...listedIn(row), loggedAt })),
    };
  } catch {
    return NO_LOG;
  }
}
