import type { SentWrite } from "./transaction.js";

/** The writes whose outcome is not known yet, by the key in which each has left its id. */
export class OpenWrites {
  // A Set of writes makes Memcached's checks a third slower. When V8 resizes a Set or Map, the old table keeps its
  // members alive until a full collection. Here it keeps only arrays, which `close` has emptied.
  readonly #byKey = new Map<string, SentWrite[]>();

  all(): SentWrite[] {
    return [...this.#byKey.values()].flat();
  }

  hasId(key: string, until: number): boolean {
    return this.#byKey.get(key)?.some(({ mark }) => mark.id[0] === until) === true;
  }

  add(write: SentWrite): void {
    const writes = this.#byKey.get(write.mark.key);
    if (writes) writes.push(write);
    else this.#byKey.set(write.mark.key, [write]);
  }

  /** Says whether the write was still open. */
  close(write: SentWrite): boolean {
    const writes = this.#byKey.get(write.mark.key);
    if (!writes?.includes(write)) return false;
    writes.splice(writes.indexOf(write), 1);
    if (writes.length === 0) this.#byKey.delete(write.mark.key);
    return true;
  }
}
