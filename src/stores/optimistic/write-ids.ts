import type { WriteId } from "../../algorithms/state-format.js";

// Each write leaves its id in one of its values, and other instances' writes keep it there. So a writer whose answer
// was lost can read whether it went through. An id stays until its writer writes that key again, or its time is up.

/** The stored format has one byte for their number. */
export const MAX_WRITE_IDS = 255;
/** An id is kept for as long as its write has any effect, up to this. A lone unit is not worth the room for long. */
export const KEEP_MS = { most: 3_600_000, loneUnit: 30_000 };

/** For how long the id is still to be kept. Its time has only 32 bits, so one that seems far off has passed. */
export function leftMs([until]: WriteId, now: number): number {
  const ms = (until - Math.floor(now)) >>> 0;
  return ms > 2 * KEEP_MS.most ? 0 : ms;
}

export const includesId = (ids: readonly WriteId[], [until, writer]: WriteId): boolean =>
  ids.some((id) => id[0] === until && id[1] === writer);

/** The ids of one shard's writes. An id is only ever looked for in one key, so those of different keys may be alike. */
export class WriteIds {
  readonly #writer = Math.floor(Math.random() * 2 ** 32);

  constructor(private readonly open: { hasId(key: string, until: number): boolean }) {}

  /** The key's stored ids that its new value must keep, the longest-lived first. */
  toKeep(key: string, stored: readonly WriteId[], now: number): WriteId[] {
    return stored
      .filter((id) => leftMs(id, now) > 0 && (id[1] !== this.#writer || this.open.hasId(key, id[0])))
      .sort((a, b) => leftMs(b, now) - leftMs(a, now));
  }

  /** A new id, which differs from the key's stored ones and from those of its open writes. */
  next(key: string, stored: readonly WriteId[], keptUntil: number): WriteId {
    let until = Math.ceil(keptUntil) >>> 0;
    while (this.open.hasId(key, until) || includesId(stored, [until, this.#writer]))
      until = (until + 1) >>> 0;
    return [until, this.#writer];
  }
}
